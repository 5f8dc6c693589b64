// Package memorytenant reconciles MemoryTenant resources. It keeps each tenant's keys in its Secrets, and learns from
// the status cache whether the engine has loaded them. It never calls an engine.
package memorytenant

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/erasure"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/loss"
	"crewmemory.dev/warm-operator/controllers/ownership"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/room"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/statuscache"
)

// A MemoryTenant is patched only for its finalizer.
//
// +kubebuilder:rbac:groups=crewmemory.dev,resources=memorytenants,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;create;patch;delete

// MinRetry is long because the status cache enqueues a tenant for nearly everything that it waits for.
const MinRetry = 2 * time.Second

var errNoSnapshot = errors.New("the CrewMemory has not been reconciled")

// Reconciler turns a MemoryTenant into Secrets with keys that the engine accepts.
type Reconciler struct {
	Objects kube.Objects
	Status  kube.StatusWriter
	Cache   *statuscache.Cache
	Secrets SecretWriter
	Eraser  erasure.Eraser

	missed missedDeletions
}

// Reconcile handles deletion or else calls reconcile, and then writes the status.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	finalizer := finalizer{r.Objects, r.Cache, r.Eraser}
	if err := r.missed.finalize(ctx, req.NamespacedName, finalizer); err != nil {
		return ctrl.Result{}, err
	}
	tenant := &v1alpha1.MemoryTenant{}
	if err := r.Objects.Client.Get(ctx, req.NamespacedName, tenant); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	if tenant.DeletionTimestamp != nil {
		if err := finalizer.run(ctx, tenant); err != nil {
			return r.Status.Finish(ctx, tenant.DeepCopy(), tenant, kube.Outcome{Err: err})
		}
		return ctrl.Result{}, nil
	}
	err := kube.SetFinalizer(ctx, r.Objects.Client, tenant, tenant.Spec.DeletionPolicy == v1alpha1.Delete)
	if err != nil {
		return r.Status.Finish(ctx, tenant.DeepCopy(), tenant, kube.Outcome{Err: err})
	}
	before := tenant.DeepCopy()
	outcome := r.reconcile(ctx, tenant)
	if errors.Is(outcome.Err, errNoSnapshot) {
		// The status stays as it is. The snapshot enqueues the tenant when it comes.
		return ctrl.Result{RequeueAfter: kube.MaxRetry}, nil
	}
	return r.Status.Finish(ctx, before, tenant, outcome)
}

func (r *Reconciler) reconcile(ctx context.Context, tenant *v1alpha1.MemoryTenant) kube.Outcome {
	engine, crewErr := r.findEngine(ctx, tenant)
	if kube.IsFailure(crewErr) {
		return kube.Outcome{Err: crewErr}
	}
	setUsage(tenant, engine.tenant)
	r.reportRoom(ctx, tenant, engine.tenant)
	if engine.crew != nil {
		tenant.Status.Schema = ownership.SchemaOf(engine.crew)
	}
	if mustWait, err := r.holdFirstSecret(ctx, tenant, engine); mustWait {
		return kube.Outcome{Err: err}
	}

	// Keys change even with no CrewMemory. Otherwise a later edit could undo a revocation that was asked for meanwhile.
	current, secretsErr := r.Secrets.apply(ctx, tenant, engine)
	untilExpiry := setOldKeysExpiry(current)
	if crewErr == nil && secretsErr == nil && !current.IsRotating() {
		tenant.Status.KeyGeneration = tenant.Spec.Key.Generation
	}

	err := kube.MostSevere(crewErr, secretsErr)
	if err == nil {
		err = checkLoaded(current, engine)
	}
	return kube.Outcome{
		Err: err, Reason: v1alpha1.ReasonKeyAccepted, Message: "the engine accepts the key", RequeueAfter: untilExpiry,
	}
}

// holdFirstSecret keeps a tenant whose records are missing from getting a Secret. The pods of its crews then wait for
// that, where with a key that does not work they would fail, and use up their Jobs' retries.
func (r *Reconciler) holdFirstSecret(
	ctx context.Context, tenant *v1alpha1.MemoryTenant, engine engineView,
) (mustWait bool, _ error) {
	if engine.crew == nil || tenant.Status.SecretName != "" {
		return false, nil
	}
	// The keys in a Secret that exists must stay revocable, even if the status was lost.
	var secret corev1.Secret
	id := resources.TenantSecretID(tenant)
	err := kube.GetOwned(ctx, r.Objects.Client, id, &secret)
	if err != nil || resources.KeysIn(&secret, id).Token != "" {
		return kube.IsFailure(err), err
	}
	saved, err := state.Read(ctx, r.Objects, engine.crew)
	if err != nil {
		return true, err
	}
	if report := loss.ReportOn(engine.crew, saved.Inventory); report.Holds(tenant.Name) {
		return true, cmp.Or(engine.tenant.Problem, report.TenantErr(tenant.Name), kube.NotServing(engine.crew))
	}
	switch store := saved.Inventory.Stores[tenant.Name]; {
	case saved.AwaitsErasure(tenant.Name):
	case store == state.Served && engine.status.Outage == nil:
		return true, kube.Waiting(v1alpha1.ReasonLoadingKeys,
			"waiting to learn whether the deleted tenant of this name has left records")
	case store == state.Stored:
		r.Status.Events.Record(ctx, tenant, loss.EventRecordsAdopted,
			"the tenant takes over the records that were already stored under its name")
	}
	return false, nil
}

// reportRoom leaves a refusal in the status until the engine has been asked again.
func (r *Reconciler) reportRoom(ctx context.Context, tenant *v1alpha1.MemoryTenant, status statuscache.TenantStatus) {
	if status.Usage != nil {
		room.Report(ctx, r.Status.Events, tenant, room.OfTenant(tenant, status.Usage.WritesRefused))
	}
}

// engineView is what a tenant knows of its engine.
type engineView struct {
	// crew is nil unless everything that a Secret says about the engine is known.
	crew   *v1alpha1.CrewMemory
	status statuscache.EngineStatus
	tenant statuscache.TenantStatus
}

// findEngine returns a wait if the view has no crew.
func (r *Reconciler) findEngine(ctx context.Context, tenant *v1alpha1.MemoryTenant) (engineView, error) {
	crew, err := findCrew(ctx, r.Objects.Client, tenant)
	if err != nil {
		return engineView{}, err
	}
	snapshot := r.Cache.GetCurrent(crew)
	if snapshot == nil {
		return engineView{}, errNoSnapshot
	}
	view := engineView{status: snapshot.Engine, tenant: snapshot.Tenants[tenant.Name]}
	if view.status.CACert == "" && !crew.Spec.TLS.Disabled {
		return view, kube.NotServing(crew)
	}
	view.crew = crew
	return view, nil
}

// findCrew returns a CrewMemory even with an error. If none exists, that has only its name.
func findCrew(ctx context.Context, cache client.Reader, tenant *v1alpha1.MemoryTenant) (*v1alpha1.CrewMemory, error) {
	name := client.ObjectKey{Namespace: tenant.Namespace, Name: tenant.Spec.CrewMemoryRef.Name}
	crew, err := kube.GetCrew(ctx, cache, name)
	if err != nil {
		return crew, err
	}
	// A deleted CrewMemory serves on while its finalizer waits for tenants.
	isGoing := crew.DeletionTimestamp != nil && (!kube.HasFinalizer(crew) || !crew.Status.Serving)
	if !kube.Exists(crew) || isGoing {
		return crew, kube.Waiting(v1alpha1.ReasonCrewMemoryNotFound, "CrewMemory %s does not exist in namespace %s; "+
			"create it, or delete this tenant and create it with the right name", crew.Name, crew.Namespace)
	}
	return crew, nil
}

// checkLoaded returns nil once every serving pod has exactly the tenant's keys and settings. So Ready also says that
// a revoked key is refused, and that the engine knows when a replaced one expires.
func checkLoaded(tenant keys.Tenant, engine engineView) error {
	if err := cmp.Or(engine.tenant.Problem, engine.status.Outage); err != nil {
		return err
	}
	if tenant.IsRotating() || !engine.tenant.IsLoaded || !reflect.DeepEqual(engine.tenant.Entry, tenant.WantedEntry()) {
		return kube.Waiting(v1alpha1.ReasonLoadingKeys, "waiting for the engine to load the tenant's keys and settings")
	}
	return nil
}

func setUsage(tenant *v1alpha1.MemoryTenant, status statuscache.TenantStatus) {
	usage := status.Usage
	if usage == nil || usage.Refusal != "" || tenant.Status.SecretName == "" {
		return
	}
	tenant.Status.Records = usage.Records
	tenant.Status.Bytes = usage.Bytes
	if tenant.Status.Expired.IsBehind(usage.Expired, usage.LastExpiry) {
		tenant.Status.Expired = &v1alpha1.Expired{
			Memories: usage.Expired, LastAt: metav1.Unix(usage.LastExpiry.Unix(), 0),
		}
	}
}

// setOldKeysExpiry sets status.oldKeysExpireAt, and returns the time until the first old key expires, or 0.
func setOldKeysExpiry(tenant keys.Tenant) time.Duration {
	var expiries []int64
	for _, old := range slices.Concat(tenant.ReadWrite.Old, tenant.ReadOnly.Old) {
		expiries = append(expiries, old.ExpiresAt)
	}
	if len(expiries) == 0 {
		tenant.Status.OldKeysExpireAt = nil
		return 0
	}
	tenant.Status.OldKeysExpireAt = new(metav1.Unix(slices.Max(expiries), 0))
	return max(time.Until(time.Unix(slices.Min(expiries), 0)), kube.MinRetry)
}
