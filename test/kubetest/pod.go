package kubetest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// Routes stands in for a cluster's network. It maps a pod's or Service's address to an engine's.
var Routes sync.Map

// refreshPause spares the API server reads that the engine, which looks four times a second, would not notice.
const refreshPause = 80 * time.Millisecond

var podsStarted atomic.Int32

// Dial follows Routes, and reaches nothing else.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	target, found := Routes.Load(address)
	if !found {
		return nil, errors.New("no route")
	}
	return new(net.Dialer).DialContext(ctx, network, target.(string))
}

// A Pod is a real engine run from a Deployment's template. envtest has no kubelet, which
// lets a test decide when the pod's Secrets are refreshed.
type Pod struct {
	Namespace
	Object *corev1.Pod
	Engine *enginetest.Engine
	// Root holds the pod's mounts, at their paths.
	Root string
}

// StartPod runs the CrewMemory's present template on an empty volume, and marks its Deployment as rolled out.
func (n Namespace) StartPod(crew *v1alpha1.CrewMemory) *Pod { return n.StartPodIn(crew, n.T.TempDir()) }

// StartPodIn is StartPod on the volume that an earlier pod left in its Root.
func (n Namespace) StartPodIn(crew *v1alpha1.CrewMemory, root string) *Pod {
	deployment := Get[appsv1.Deployment](n, resources.EngineID(crew).Name)
	template := deployment.Spec.Template
	p := &Pod{Namespace: n, Object: &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, Root: root}
	p.Object.GenerateName = deployment.Name + "-"
	n.Must(n.Client.Create(n.T.Context(), p.Object)) // under Pod Security "restricted"

	p.RefreshMounts()
	var args []string
	for _, arg := range template.Spec.Containers[0].Args {
		args = append(args, strings.Replace(arg, "=/", "="+p.Root+"/", 1))
	}
	variables, err := n.variablesOf(p.Object, p.Root)
	n.Must(err)
	p.Engine = enginetest.Start(n.T, variables, args...)

	count := podsStarted.Add(1)
	p.Object.Status.PodIP = fmt.Sprintf("127.1.%d.%d", count/250, 1+count%250)
	p.Object.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	p.Object.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name:  resources.ContainerName,
		Ready: true,
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}
	Routes.Store(p.Address(), p.Engine.Address)
	Routes.Store(resources.Address(crew), p.Engine.Address)
	n.Must(n.Client.Status().Update(n.T.Context(), p.Object))
	n.MarkRolledOut(deployment)
	return p
}

// variablesOf moves the pod's paths under root.
func (n Namespace) variablesOf(pod *corev1.Pod, root string) (variables []string, _ error) {
	for _, variable := range pod.Spec.Containers[0].Env {
		value := variable.Value
		switch from := variable.ValueFrom; {
		case from != nil && from.SecretKeyRef != nil:
			var secret corev1.Secret
			if err := n.Client.Get(n.T.Context(), client.ObjectKey{Name: from.SecretKeyRef.Name}, &secret); err != nil {
				return nil, err
			}
			value = string(secret.Data[from.SecretKeyRef.Key])
		case from != nil && from.ResourceFieldRef != nil:
			value = strconv.FormatInt(pod.Spec.Containers[0].Resources.Limits.Memory().Value(), 10)
		case strings.HasPrefix(value, "/"):
			value = root + value
		}
		variables = append(variables, variable.Name+"="+value)
	}
	return variables, nil
}

// MarkRolledOut says what the Deployment controller would if all its pods were available, and of this generation.
func (n Namespace) MarkRolledOut(deployment *appsv1.Deployment) {
	n.T.Helper()
	patch := fmt.Appendf(nil, `{"status": {"observedGeneration": %d,
		"replicas": %[2]d, "updatedReplicas": %[2]d, "readyReplicas": %[2]d, "availableReplicas": %[2]d}}`,
		deployment.Generation, max(1, *deployment.Spec.Replicas))
	n.Must(n.Client.Status().Patch(n.T.Context(), deployment, client.RawPatch(client.Merge.Type(), patch)))
}

// Address is the pod's own, as the operator sees it.
func (p *Pod) Address() string {
	return net.JoinHostPort(p.Object.Status.PodIP, strconv.Itoa(resources.Port))
}

// Stop ends the engine and deletes the pod.
func (p *Pod) Stop() {
	p.T.Helper()
	p.Must(p.Engine.Stop(syscall.SIGTERM))
	p.Must(p.Client.Delete(p.T.Context(), p.Object))
}

// RefreshMounts writes the pod's Secrets to their mounts.
func (p *Pod) RefreshMounts() {
	for i, volume := range p.Object.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		directory := filepath.Join(p.Root, p.Object.Spec.Containers[0].VolumeMounts[i].MountPath)
		p.Must(os.MkdirAll(directory, 0o700))
		for name, content := range Get[corev1.Secret](p.Namespace, volume.Secret.SecretName).Data {
			p.Must(os.WriteFile(filepath.Join(directory, name), content, 0o600))
		}
	}
}

// FollowAnnotation refreshes the mounts whenever the operator asks, as a kubelet does, until done passes.
func (p *Pod) FollowAnnotation(done func() error) {
	p.T.Helper()
	var seen string
	enginetest.Eventually(p.T, func() error {
		annotations := Get[corev1.Pod](p.Namespace, p.Object.Name).Annotations
		if asked := annotations["crewmemory.dev/refresh-requested-at"]; asked != seen {
			seen = asked
			p.RefreshMounts()
		}
		return done()
	})
}

// AwaitKeyOf follows the annotation until the key in the tenant's Secret works.
func (p *Pod) AwaitKeyOf(tenant *v1alpha1.MemoryTenant) {
	p.T.Helper()
	p.FollowAnnotation(func() error { return p.Try(p.Binding(tenant)) })
}

// Try calls the engine as a crew with this binding would.
func (p *Pod) Try(binding engineclient.Config) error {
	binding.Dial = Dial
	engine := p.Connect(binding)
	defer engine.Close()
	_, err := engine.Info(p.T.Context())
	return err
}

// RefreshUntil keeps the mounts fresh, unasked, until done passes. That is quicker
// than FollowAnnotation, since the operator asks at most once a second.
func (p *Pod) RefreshUntil(done func() error) {
	p.T.Helper()
	enginetest.Eventually(p.T, func() error {
		p.RefreshMounts()
		err := done()
		if err != nil {
			time.Sleep(refreshPause)
		}
		return err
	})
}
