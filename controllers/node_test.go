package controllers

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/kubetest"
)

var podsStarted atomic.Int32

// A testPod is a real engine run from a Deployment's template. envtest has no kubelet, which
// lets a test decide when the pod's Secrets are refreshed.
type testPod struct {
	kubetest.Namespace
	object *corev1.Pod
	engine *enginetest.Engine
	root   string
}

func startPod(n kubetest.Namespace, crew *v1alpha1.CrewMemory) *testPod {
	ctx, deployment := n.T.Context(), kubetest.Get[appsv1.Deployment](n, crew.Name+"-warm")
	template := deployment.Spec.Template
	p := &testPod{Namespace: n, object: &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, root: n.T.TempDir()}
	p.object.GenerateName = deployment.Name + "-"
	n.Must(n.Client.Create(ctx, p.object)) // under Pod Security "restricted"

	p.refreshMounts()
	var args []string
	for _, arg := range template.Spec.Containers[0].Args {
		args = append(args, strings.Replace(arg, "=/", "="+p.root+"/", 1))
	}
	p.engine = enginetest.Start(n.T, nil, args...)

	p.object.Status.PodIP = fmt.Sprintf("127.1.0.%d", podsStarted.Add(1))
	p.object.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	routes.Store(podAddress(*p.object), p.engine.Address)
	routes.Store(resources.Address(crew), p.engine.Address)
	n.Must(n.Client.Status().Update(ctx, p.object))
	deployment.Status = appsv1.DeploymentStatus{
		ObservedGeneration: deployment.Generation, Replicas: 1, UpdatedReplicas: 1, ReadyReplicas: 1, AvailableReplicas: 1,
	}
	n.Must(n.Client.Status().Update(ctx, deployment))
	return p
}

func (p *testPod) refreshMounts() {
	for i, volume := range p.object.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		directory := filepath.Join(p.root, p.object.Spec.Containers[0].VolumeMounts[i].MountPath)
		p.Must(os.MkdirAll(directory, 0o700))
		for name, content := range kubetest.Get[corev1.Secret](p.Namespace, volume.Secret.SecretName).Data {
			p.Must(os.WriteFile(filepath.Join(directory, name), content, 0o600))
		}
	}
}

// followAnnotation refreshes the mounts whenever the operator asks, as a kubelet does, until done passes.
func (p *testPod) followAnnotation(done func() error) {
	p.T.Helper()
	var seen string
	enginetest.Eventually(p.T, func() error {
		if asked := kubetest.Get[corev1.Pod](p.Namespace, p.object.Name).Annotations[annotationRefresh]; asked != seen {
			seen = asked
			p.refreshMounts()
		}
		return done()
	})
}

func (p *testPod) awaitKeyOf(tenant *v1alpha1.MemoryTenant) {
	p.T.Helper()
	p.followAnnotation(func() error { return p.try(p.Binding(tenant)) })
}

// try calls the engine as a crew with this binding would.
func (p *testPod) try(binding engineclient.Config) error {
	binding.Dial = dial
	_, err := p.Connect(binding).Info(p.T.Context())
	return err
}

// serve makes a CrewMemory with one tenant, and runs its engine until both are Ready.
func serve(n kubetest.Namespace, spec v1alpha1.CrewMemorySpec) (*v1alpha1.CrewMemory, *v1alpha1.MemoryTenant, *testPod) {
	crew, tenant := n.CrewMemory("research", spec), n.Tenant("acme", "research")
	pod := startPod(n, crew)
	pod.awaitKeyOf(tenant)
	n.AwaitReady(crew, tenant)
	return crew, tenant, pod
}
