package erasure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/bucket"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/loss"
	"crewmemory.dev/warm-operator/controllers/ownership"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/storage"
	"crewmemory.dev/warm-operator/engine/wire"
)

// The delay before a Job is tried again grows with the age of its erasures, within this range.
const (
	minRetry = time.Second
	maxRetry = 10 * time.Minute
)

var errHandedOver = errors.New("the schema has been handed over")

// A reconciler erases with Jobs from the storage that no engine serves. Its requests name CrewMemories, which need
// not exist.
type reconciler struct{ Eraser }

func (r reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	schemas, err := r.findWork(ctx, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	var result ctrl.Result
	var errs []error
	for _, schema := range schemas {
		delay, err := r.reconcile(ctx, req.NamespacedName, schema)
		result.RequeueAfter = kube.Sooner(result.RequeueAfter, delay)
		if !kube.IsNamespaceTerminating(err) {
			errs = append(errs, err)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

// findWork returns the schemas, or "" for the volume, that have a Job or may need one. It reads only the cache.
func (r reconciler) findWork(ctx context.Context, name client.ObjectKey) ([]string, error) {
	crew, err := kube.GetCrew(ctx, r.Objects.Client, name)
	if err != nil {
		return nil, err
	}
	var saved corev1.Secret
	if err := kube.GetOwned(ctx, r.Objects.Client, resources.StateID(crew), &saved); kube.IsFailure(err) {
		return nil, err
	}
	var jobs batchv1.JobList
	err = r.Objects.Client.List(ctx, &jobs,
		client.InNamespace(name.Namespace), client.MatchingLabels(resources.ErasureID(crew, "").Labels))
	if err != nil {
		return nil, fmt.Errorf("list the Jobs that erase tenants: %w", err)
	}
	var schemas []string
	for _, erasure := range state.ErasuresIn(&saved) {
		if !wantsEngine(crew, erasure.Schema) {
			schemas = append(schemas, erasure.Schema)
		}
	}
	for _, each := range jobs.Items {
		schemas = append(schemas, resources.SchemaOf(each.Spec.Template.Spec))
	}
	slices.Sort(schemas)
	return slices.Compact(schemas), nil
}

func uses(crew *v1alpha1.CrewMemory, schema string) bool {
	return kube.Exists(crew) && crew.Schema() == schema
}

func wantsEngine(crew *v1alpha1.CrewMemory, schema string) bool {
	return uses(crew, schema) && !crew.IsHibernated()
}

// reconcile takes one step for one storage. It returns the time until the next, or 0 if a watch will tell.
func (r reconciler) reconcile(ctx context.Context, name client.ObjectKey, schema string) (time.Duration, error) {
	defer r.lock(name)()
	crew, err := kube.GetCrew(ctx, r.Objects.Live, name)
	if err != nil || wantsEngine(crew, schema) {
		return 0, err // the CrewMemory's reconciler stops any Job
	}
	saved, err := state.Read(ctx, r.Objects, crew)
	if err != nil {
		return 0, err
	}
	b := r.backlog(crew, saved.On(schema))
	running, err := findJob(ctx, r.Objects, crew, schema)
	if err != nil {
		return 0, err
	}
	owner := lastOwner(crew, b.saved)
	hasStorage, err := r.Storage.For(owner).MayHoldRecords(ctx)
	switch {
	case err != nil:
		return 0, err
	case len(b.saved.Erasures) == 0 || !hasStorage:
		// The erasures of a claim that is gone stay recorded, since its volume may be brought back.
		return 0, running.delete(ctx)
	case kube.Exists(running):
		return r.follow(ctx, b, running)
	}
	if isIdle, err := r.isIdle(ctx, owner, uses(crew, schema)); !isIdle {
		return 0, err
	}
	switch err = r.start(ctx, owner, b.saved, running); {
	case err == nil || kube.IsNamespaceTerminating(err):
		return 0, nil
	case errors.Is(err, errHandedOver):
		return 0, b.abandon(ctx, b.saved.Erasures)
	}
	b.reportFailure(ctx, "deleted %s cannot be erased yet: %v", loss.ListTenants(b.saved.Erasures), err)
	return retryDelay(b.saved), nil
}

// lastOwner returns as much of the storage's last CrewMemory as a Job needs.
func lastOwner(crew *v1alpha1.CrewMemory, saved *state.State) *v1alpha1.CrewMemory {
	if uses(crew, saved.Schema()) {
		return crew.DeepCopy()
	}
	owner := &v1alpha1.CrewMemory{ObjectMeta: metav1.ObjectMeta{Namespace: crew.Namespace, Name: crew.Name}}
	owner.Spec.Pod = saved.JobSettings.Pod
	owner.Spec.Resources = saved.JobSettings.Resources
	if saved.Schema() != "" {
		postgres := ptr.Deref(saved.JobSettings.Postgres, v1alpha1.Postgres{})
		postgres.Schema = saved.Schema()
		owner.Spec.Storage.Postgres = &postgres
	}
	return owner
}

// isIdle reports whether the storage has no engine's pod, is not about to get one, and has no restore waiting for one.
func (r reconciler) isIdle(ctx context.Context, owner *v1alpha1.CrewMemory, ownerExists bool) (bool, error) {
	var deployment appsv1.Deployment
	if err := kube.GetOwned(ctx, r.Objects.Live, resources.EngineID(owner), &deployment); kube.IsFailure(err) {
		return false, err
	}
	wantsPods := ptr.Deref(deployment.Spec.Replicas, 0) > 0 &&
		resources.SchemaOf(deployment.Spec.Template.Spec) == owner.Schema()
	// The Deployment of a deleted CrewMemory is about to go, unless it was orphaned.
	if wantsPods && (ownerExists || metav1.GetControllerOf(&deployment) == nil) {
		return false, nil
	}
	engines, err := podstatus.ListEngines(ctx, r.Objects.Live, owner)
	if err != nil || len(engines) > 0 {
		return false, err
	}
	var restores corev1.PodList
	err = r.Objects.Live.List(ctx, &restores,
		client.InNamespace(owner.Namespace), client.MatchingLabels(resources.RestoreSecretID(owner).Labels))
	return err == nil && len(slices.DeleteFunc(restores.Items, podstatus.HasEnded)) == 0, err
}

func (r reconciler) start(ctx context.Context, owner *v1alpha1.CrewMemory, saved *state.State, next *job) error {
	plan := r.Images.Plan(owner, saved.Engine)
	engine := resources.Engine{Image: plan.JobImage, OpenShift: r.OpenShift}
	var secret *corev1.Secret
	if owner.IsOnPostgres() {
		uri, err := r.findDatabase(ctx, owner, saved)
		if err != nil {
			return err
		}
		caCert, err := r.findCA(ctx, owner, saved)
		if err != nil {
			return err
		}
		secret = resources.ErasureSecret(owner, uri, caCert)
		engine.HasDatabaseCA = len(caCert) > 0
	}
	// An older image would ignore the CA.
	if engine.HasDatabaseCA && !plan.Capabilities.Has(wire.CapabilityPostgresCA) {
		engine.Image = r.Images.DefaultImage
	}
	// A pull Secret may have been deleted with the CrewMemory, and the node may have the image all the same.
	owner.Spec.Pod.ImagePullSecrets = slices.DeleteFunc(slices.Clone(owner.Spec.Pod.ImagePullSecrets),
		func(ref v1alpha1.SecretRef) bool {
			_, err := r.Secrets.Get(ctx, owner.Namespace, ref.Name)
			return err != nil
		})
	limitRanges, err := bucket.LimitRanges(ctx, r.Objects.Client, owner.Namespace)
	if err != nil {
		return err
	}
	wanted, err := resources.ErasureJob(owner, engine, limitRanges, saved.Erasures)
	if err != nil {
		return err
	}
	return next.create(ctx, wanted, secret)
}

// findDatabase returns the URI only if it leads to a schema that this CrewMemory has served, and no other uses.
func (r reconciler) findDatabase(ctx context.Context, owner *v1alpha1.CrewMemory, saved *state.State) ([]byte, error) {
	secret := owner.Spec.Storage.Postgres.SecretRef.Name
	if !saved.HasServed() || secret == "" {
		return nil, fmt.Errorf("the database of schema %s is not known; let a CrewMemory %s serve from that schema",
			owner.Schema(), owner.Name)
	}
	uri, uriErr := storage.UserURI(ctx, r.Secrets, owner)
	location := resources.Database{URI: uri}.LocationFrom(owner.Namespace)
	lastLocation := cmp.Or(saved.JobSettings.Database, location)
	user, err := ownership.FindUser(ctx, r.Objects, owner, lastLocation)
	switch {
	case err != nil:
		return nil, err
	case user != nil && user.Spec.Storage.Postgres.TakeOverFrom == client.ObjectKeyFromObject(owner).String():
		return nil, errHandedOver
	case user != nil || saved.JobSettings.IsSchemaTaken:
		return nil, fmt.Errorf("another CrewMemory uses schema %s; let a CrewMemory %s serve from it alone",
			owner.Schema(), owner.Name)
	case uriErr == nil && location != lastLocation:
		return nil, fmt.Errorf("the URI in Secret %s has another host, port or database than the engine last used; "+
			"correct it, or let a CrewMemory %s serve with it", secret, owner.Name)
	}
	return uri, uriErr
}

// findCA returns nothing if the engine did not verify the database and no CA is named. Otherwise it returns the user's
// CA, which may have been rotated since, or the engine's last one if that is gone.
func (r reconciler) findCA(ctx context.Context, owner *v1alpha1.CrewMemory, saved *state.State) ([]byte, error) {
	last := []byte(saved.JobSettings.DatabaseCA)
	if len(last) == 0 && owner.Spec.Storage.Postgres.CASecretRef == nil {
		return nil, nil
	}
	found, err := storage.FindCA(ctx, r.Secrets, owner)
	switch {
	case len(found.Certificates) > 0 || found.IsDeclined:
		return found.Certificates, nil
	case len(last) > 0:
		return last, kube.IgnoreNotReady(err)
	}
	return nil, err
}

// follow records how a Job has ended, and deletes it. One that has failed stays until its retry, for its log.
func (r reconciler) follow(ctx context.Context, b backlog, running *job) (time.Duration, error) {
	isDone := func(tenant string) bool { return !b.saved.AwaitsErasure(tenant) }
	tenants := slices.DeleteFunc(resources.TenantsErasedBy(&running.Job), isDone)
	status := running.status()
	switch end := status.End(); {
	case running.hasExitedWith(0) || (end != nil && end.Type == batchv1.JobComplete):
		if err := b.finish(ctx, tenants); err != nil {
			return 0, err
		}
	case running.hasExitedWith(exitSchemaTaken):
		if err := b.abandon(ctx, tenants); err != nil {
			return 0, err
		}
	case end == nil:
		if cause, _ := status.StuckCause(ctx, r.Objects.Live); cause != "" {
			b.reportFailure(ctx, "Job %s, which erases deleted %s, is stuck: %s",
				running.Name, loss.ListTenants(tenants), cause)
		}
		return max(retryDelay(b.saved), podstatus.StartupGrace), nil
	default:
		b.reportFailure(ctx, "Job %s could not erase deleted %s, and is tried again: %s",
			running.Name, loss.ListTenants(tenants), cmp.Or(status.FailureCause(), end.Message))
		if delay := retryDelay(b.saved) - time.Since(end.LastTransitionTime.Time); delay > 0 {
			return delay, nil
		}
	}
	return 0, running.delete(ctx)
}

func retryDelay(saved *state.State) time.Duration {
	delay := maxRetry
	for _, tenant := range saved.Erasures {
		delay = min(delay, time.Since(saved.Erasure(tenant).RequestedAt)/4)
	}
	return max(delay, minRetry)
}
