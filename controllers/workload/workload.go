// Package workload applies the objects that run an engine, and says how far their rollout has come.
package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/storage"
	"crewmemory.dev/warm-operator/controllers/upgrade"
)

// The API server asks for "delete" on an object whose owner reference is replaced.
//
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=services,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=networking.k8s.io,resources=networkpolicies,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=monitoring.coreos.com,resources=servicemonitors,verbs=get;create;patch;delete

// Manager applies the Service, the Deployment and the optional objects around them.
type Manager struct {
	Objects kube.Objects
	Secrets kube.UserSecrets
	Events  kube.Recorder
	// OperatorNamespace is the one from which NetworkPolicies admit the operator.
	OperatorNamespace string
	// OpenShift leaves the pods' user and groups to the platform.
	OpenShift bool
	// MemoryLimit is that of a new engine whose CrewMemory gives none. Zero sets no limit.
	MemoryLimit resource.Quantity
}

// Engine is what a reconcile knows of an engine when it applies the workload.
type Engine struct {
	Crew     *v1alpha1.CrewMemory
	State    *state.State
	Plan     upgrade.Plan
	Storage  resources.Storage
	Prepared storage.Prepared
}

// Applied is what Manager.Apply found.
type Applied struct {
	// Deployment is as it was before the apply.
	Deployment appsv1.Deployment
	// IsRolledOut is true if all of the Deployment's pods have the present spec.
	IsRolledOut bool
	// Revision is the annotation that marks a pod of the present spec.
	Revision string
	// Warning says that a pull Secret can no longer be used, while the pods that have it keep it.
	Warning error
	// RetryAfter, unless it is 0, is when to look again whether a new pod has started.
	RetryAfter time.Duration
}

// Apply applies the Service, the NetworkPolicy and the Deployment. After an error the pods keep their old spec.
func (m Manager) Apply(ctx context.Context, e Engine) (Applied, error) {
	id := resources.EngineID(e.Crew)
	if err := m.Objects.Ensure(ctx, id, &corev1.Service{}, resources.Service(e.Crew)); err != nil {
		return Applied{}, err
	}
	if err := m.applyNetworkPolicy(ctx, e.Crew); err != nil {
		return Applied{}, err
	}
	var existing appsv1.Deployment
	if err := m.Objects.Get(ctx, id, &existing); err != nil {
		return Applied{}, err
	}
	if isOnOtherStorage(&existing, e.Crew) {
		return Applied{}, m.deleteEarlier(ctx, &existing)
	}
	warning, err := CheckPullSecrets(ctx, m.Secrets, e.Crew, &existing)
	if err != nil {
		return Applied{}, err
	}
	template, heldBack, err := m.chooseTemplate(ctx, e, &existing)
	if err != nil {
		return Applied{}, err
	}
	wanted, err := resources.Deployment(e.Crew, e.Storage, template)
	if err != nil {
		return Applied{}, cmp.Or(heldBack, fmt.Errorf("build Deployment %s: %w", id.Name, err))
	}
	// A rolling update would put both databases behind one Service, and acknowledge writes to the one being left.
	if e.Prepared.IsSwitching {
		wanted.Spec.WithReplicas(0)
	}
	wrote, err := m.Objects.Apply(ctx, id, &existing, wanted)
	if err != nil || heldBack != nil {
		return Applied{}, cmp.Or(err, heldBack)
	}
	applied := Applied{
		Deployment:  existing,
		IsRolledOut: !wrote && podstatus.IsRolledOut(&existing),
		Revision:    template.Revision(),
		Warning:     warning,
	}
	if e.State.Engine.Trial != (state.Trial{}) && !e.Crew.IsHibernated() {
		applied.RetryAfter = trialInterval
	}
	return applied, nil
}

// chooseTemplate returns the template of the present spec, or an older one and the stall that holds the spec back.
func (m Manager) chooseTemplate(
	ctx context.Context, e Engine, existing *appsv1.Deployment,
) (template resources.Template, heldBack, err error) {
	engine := resources.Engine{
		Image: e.Plan.Image, OpenShift: m.OpenShift,
		Database: e.Prepared.Fingerprint, HasDatabaseCA: e.Prepared.CA.IsUsed, IsDatabaseCANamed: e.Prepared.CA.IsNamed,
	}
	engine.MemoryLimit, err = m.memoryLimit(ctx, e, existing)
	if err != nil {
		return template, nil, err
	}
	engine.FormerModels, err = formerModels(ctx, e, existing)
	if err != nil {
		return template, nil, err
	}
	recorded := resources.TemplateOf(existing)
	template, err = resources.BuildTemplate(e.Crew, e.Storage, engine, recorded)
	switch {
	case err != nil:
		return template, nil, fmt.Errorf("build the engine's pod: %w", err)
	case !e.Storage.IsShared():
		return m.tryTemplate(ctx, e, existing, template)
	case e.Prepared.HeldBack != nil && template != recorded:
		// A URI that may no longer be used stays with the pods that have it, and must not reach another image.
		// Nor may new pods go without a CA that they should have.
		return recorded, e.Prepared.HeldBack, nil
	}
	return template, nil, nil
}

// formerModels lists the mistyped names of the present model. It first remembers those that are or were just in use,
// because stores and backups keep the name under which they were made.
func formerModels(ctx context.Context, e Engine, existing *appsv1.Deployment) (string, error) {
	present, engine := resources.LayoutOf(e.Crew), e.State.Engine
	names := slices.Concat(strings.Split(engine.FormerModels, ","), []string{
		resources.LayoutOfPod(resources.TemplateOf(existing).Pod().Spec).Model,
		resources.LayoutOfClaim(&e.Prepared.Claim).Model,
		present.Model,
	})
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !resources.MayBeMistyped(name) })
	if joined := strings.Join(names, ","); joined != engine.FormerModels && e.State.IsWritable() {
		engine.FormerModels = joined
		if err := e.State.SaveEngine(ctx, engine); err != nil {
			return "", err
		}
	}
	return strings.Join(slices.DeleteFunc(names, func(name string) bool { return !present.Corrects(name) }), ","), nil
}

// isOnOtherStorage is true of a Deployment of an earlier CrewMemory of the name, or of a spec that was corrected.
// It must not be updated, as that would put pods of both storages behind one Service.
func isOnOtherStorage(deployment *appsv1.Deployment, crew *v1alpha1.CrewMemory) bool {
	return kube.Exists(deployment) && resources.SchemaOf(deployment.Spec.Template.Spec) != crew.Schema()
}

func (m Manager) deleteEarlier(ctx context.Context, deployment *appsv1.Deployment) error {
	if err := m.Objects.Delete(ctx, deployment); err != nil {
		return err
	}
	return kube.Waiting(v1alpha1.ReasonEngineStarting,
		"waiting for the earlier Deployment %s, which has other storage, to go", deployment.Name)
}

// CheckPullSecrets returns an error for a pull Secret that may not be used.
// If the engine's Deployment already has that Secret, it may keep it, and the error is only a warning.
func CheckPullSecrets(
	ctx context.Context, secrets kube.UserSecrets, crew *v1alpha1.CrewMemory, engine *appsv1.Deployment,
) (warning, err error) {
	for _, ref := range crew.Spec.Pod.ImagePullSecrets {
		_, err := secrets.Get(ctx, crew.Namespace, ref.Name)
		isInUse := slices.Contains(engine.Spec.Template.Spec.ImagePullSecrets, corev1.LocalObjectReference(ref))
		if kube.IsFailure(err) || (err != nil && !isInUse) {
			return nil, err
		}
		warning = cmp.Or(warning, err)
	}
	return warning, nil
}

func (m Manager) applyNetworkPolicy(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	id := resources.EngineID(crew)
	if crew.Spec.NetworkPolicy == nil {
		return m.Objects.Prune(ctx, id, &networkingv1.NetworkPolicy{})
	}
	wanted, err := resources.NetworkPolicy(crew, m.OperatorNamespace)
	if err != nil {
		return fmt.Errorf("build NetworkPolicy %s: %w", id.Name, err)
	}
	return m.Objects.Ensure(ctx, id, &networkingv1.NetworkPolicy{}, wanted)
}

// ApplyDisruptionBudget makes none for a single replica, where it would block every drain of that pod's node.
func (m Manager) ApplyDisruptionBudget(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	id := resources.EngineID(crew)
	if ptr.Deref(crew.Spec.Replicas, 1) <= 1 {
		return m.Objects.Prune(ctx, id, &policyv1.PodDisruptionBudget{})
	}
	return m.Objects.Ensure(ctx, id, &policyv1.PodDisruptionBudget{}, resources.DisruptionBudget(crew))
}

// ApplyMonitoring applies the ServiceMonitor and its key. The ServiceMonitor is not watched, since its kind may not
// exist, so an edit of it is reverted only at the next reconcile.
func (m Manager) ApplyMonitoring(ctx context.Context, crew *v1alpha1.CrewMemory, caCert []byte) error {
	if _, err := keys.EnsurePermanentKey(ctx, m.Objects, resources.MetricsKeyID(crew), caCert); err != nil {
		return err
	}
	err := m.Objects.Ensure(ctx, resources.EngineID(crew), emptyServiceMonitor(), resources.ServiceMonitor(crew))
	if meta.IsNoMatchError(err) {
		return kube.Stalled(v1alpha1.ReasonMonitoringUnavailable,
			"the cluster has no ServiceMonitor kind; install the Prometheus Operator's CRDs, or remove spec.monitoring")
	}
	return err
}

// RemoveMonitoring undoes ApplyMonitoring. The key's Secret is made first and deleted last, so the cache can tell
// without a request that there is no ServiceMonitor.
func (m Manager) RemoveMonitoring(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	var key corev1.Secret
	err := kube.GetOwned(ctx, m.Objects.Client, resources.MetricsKeyID(crew), &key)
	if err != nil || !kube.Exists(&key) {
		return kube.IgnoreNotReady(err)
	}
	err = m.Objects.PruneLive(ctx, resources.EngineID(crew), emptyServiceMonitor())
	if err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	return m.Objects.Delete(ctx, &key)
}

func emptyServiceMonitor() *unstructured.Unstructured {
	monitor := &unstructured.Unstructured{}
	monitor.SetGroupVersionKind(resources.ServiceMonitorKind)
	return monitor
}

// Stop deletes the Deployment of a CrewMemory that is being deleted, unless it is to be orphaned. It does not wait
// for the garbage collector, because no key is revoked from here on.
func (m Manager) Stop(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	var deployment appsv1.Deployment
	if err := kube.GetOwned(ctx, m.Objects.Live, resources.EngineID(crew), &deployment); err != nil {
		return kube.IgnoreNotReady(err)
	}
	if !metav1.IsControlledBy(&deployment, crew) || slices.Contains(crew.Finalizers, metav1.FinalizerOrphanDependents) {
		return nil
	}
	return m.Objects.Delete(ctx, &deployment)
}
