package controllers

import (
	"cmp"
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	appsapply "k8s.io/client-go/applyconfigurations/apps/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

type crewMemoryReconciler struct{ cluster }

func (r crewMemoryReconciler) register(manager ctrl.Manager) error {
	// By label, not by owner: the claim, the CA, the pods and the tenants' Secrets are not ours to own.
	byLabel := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, child client.Object) []ctrl.Request {
		if name := child.GetLabels()[resources.LabelCrewMemory]; name != "" {
			return []ctrl.Request{request(child.GetNamespace(), name)}
		}
		return nil
	})
	byReference := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, tenant client.Object) []ctrl.Request {
		return []ctrl.Request{request(tenant.GetNamespace(), crewMemoryName(tenant)[0])}
	})
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.CrewMemory{}).
		Watches(&appsv1.Deployment{}, byLabel).
		Watches(&corev1.Service{}, byLabel).
		Watches(&corev1.Secret{}, byLabel).
		Watches(&corev1.PersistentVolumeClaim{}, byLabel).
		Watches(&corev1.Pod{}, byLabel).
		Watches(&v1alpha1.MemoryTenant{}, byReference).
		Complete(r)
}

func request(namespace, name string) ctrl.Request {
	return ctrl.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
}

// A crewPass is one reconciliation of a CrewMemory. Each step fills in what later ones need.
type crewPass struct {
	cluster
	crew       *v1alpha1.CrewMemory
	operator   credentials
	keysDigest string
	claim      corev1.PersistentVolumeClaim
	deployment appsv1.Deployment
	pods       []corev1.Pod
	// rolledOut is true when the Deployment's pods are those of the present spec.
	rolledOut bool
}

func (r crewMemoryReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	crew := &v1alpha1.CrewMemory{}
	if err := r.Get(ctx, req.NamespacedName, crew); err != nil || crew.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	before := crew.DeepCopy()
	crew.Status.URL, crew.Status.InputDim = resources.URL(crew), crew.Spec.Dimension()
	p := &crewPass{cluster: r.cluster, crew: crew}
	err := p.run(ctx)
	return r.report(ctx, outcome{
		before: before, after: crew, status: &crew.Status.Status, err: err,
		reason: v1alpha1.ReasonServing, message: "the engine is serving",
	})
}

func (p *crewPass) run(ctx context.Context) error {
	if err := runSteps(ctx, p.applyKeys, p.applyCertificates); err != nil {
		return err
	}
	workloadErr := runSteps(ctx, p.claimVolume, p.applyService, p.applyDeployment)
	// A running pod is given its keys whatever else is wrong, or a revoked one would stay alive.
	if err := cmp.Or(workloadErr, runSteps(ctx, p.findPods, p.awaitKeys)); err != nil {
		return err
	}
	return runSteps(ctx, p.checkClaimStays, p.awaitRollout, p.growVolume)
}

func runSteps(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *crewPass) applyService(ctx context.Context) error {
	var existing corev1.Service
	if err := p.find(ctx, resources.EngineID(p.crew), &existing); err != nil {
		return err
	}
	_, err := apply(ctx, p.cluster, &existing, resources.Service(p.crew), coreapply.ExtractService)
	return err
}

// image prefers the one that has served to the operator's default, so that upgrading the operator
// restarts no engine, while correcting a default that never worked takes effect.
func (p *crewPass) image() string {
	return cmp.Or(p.crew.Spec.Image, p.crew.Status.Image, p.options.EngineImage)
}

func (p *crewPass) applyDeployment(ctx context.Context) error {
	if err := p.find(ctx, resources.EngineID(p.crew), &p.deployment); err != nil {
		return err
	}
	wrote, err := apply(ctx, p.cluster, &p.deployment, resources.Deployment(p.crew, p.image()), appsapply.ExtractDeployment)
	status := p.deployment.Status
	p.rolledOut = !wrote && status.ObservedGeneration == p.deployment.Generation &&
		status.UpdatedReplicas == status.Replicas && status.AvailableReplicas > 0
	return err
}

func (p *crewPass) findPods(ctx context.Context) (err error) {
	p.pods, err = p.enginePods(ctx, p.crew)
	return err
}

// awaitKeys checks that every serving pod has the present keys file and a trusted certificate.
func (p *crewPass) awaitKeys(ctx context.Context) error {
	var pending error
	for _, pod := range serving(p.pods) {
		info, err := p.ask(ctx, p.crew, podAddress(pod), p.operator)
		if err == nil && info.KeysDigest == p.keysDigest {
			continue
		}
		pending = waiting(v1alpha1.ReasonLoadingKeys, "waiting for pod %s to load its keys and certificate", pod.Name)
		if err != nil && !hasStaleSecrets(err) {
			pending = unreachable(podAddress(pod), err)
		} else if err := p.refreshSecrets(ctx, &pod); err != nil {
			return err
		}
	}
	return pending
}

func (p *crewPass) awaitRollout(context.Context) error {
	if p.rolledOut && len(serving(p.pods)) > 0 {
		p.crew.Status.Image = p.image()
		return nil
	}
	for _, condition := range p.deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return waiting(v1alpha1.ReasonEngineStarting, "the engine's pod cannot be made: %s", condition.Message)
		}
	}
	for _, pod := range p.pods {
		if cause := obstacle(pod); cause != "" {
			return waiting(v1alpha1.ReasonEngineStarting, "pod %s is not running%s: %s", pod.Name, p.describeUnboundClaim(), cause)
		}
	}
	return waiting(v1alpha1.ReasonEngineStarting, "waiting for the pod of Deployment %s", resources.EngineID(p.crew).Name)
}
