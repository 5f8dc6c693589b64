// Package erasure erases the records of deleted tenants.
//
// The MemoryTenant reconciler calls Request, which records the erasure in the CrewMemory's state, and in a ledger that
// outlives the namespace. While it is recorded, the keys file has no key for that tenant. The CrewMemory reconciler
// calls Run, which has the engine erase the tenant once every pod has dropped its keys. So no old key can write after
// the erasure, and a recreated tenant is served only after it.
//
// If no engine is left, this package's own reconciler erases with a Job. A Job starts only while no engine is wanted,
// and an engine starts only once StopJob has seen the Job's pods go. One lock covers both decisions.
package erasure

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/keymutex"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/capability"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/ownership"
	"crewmemory.dev/warm-operator/controllers/probe"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/storage"
	"crewmemory.dev/warm-operator/controllers/upgrade"
	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	// batchSize is the most erasures in one reconcile. It keeps a mass deletion from holding up a revocation.
	batchSize = 50
	// timeout is how long a deleted tenant waits for an engine that seemed to be serving.
	timeout = 30 * time.Second
	// noStore is the id of no store.
	noStore = "none"
)

var (
	eventFailed  = kube.Event{Type: corev1.EventTypeWarning, Reason: "ErasureFailed"}
	eventSkipped = kube.Event{Type: corev1.EventTypeWarning, Reason: "ErasureSkipped"}
)

// Eraser records erasures and carries them out.
type Eraser struct {
	Objects kube.Objects
	Storage storage.Provisioner
	Events  kube.Recorder
	Secrets kube.UserSecrets
	Images  upgrade.Policy
	// Locks is by CrewMemory. It keeps a Job and an engine from being started at the same moment.
	Locks keymutex.KeyMutex
	// OperatorNamespace holds the ledgers.
	OperatorNamespace string
	// OpenShift leaves the user and groups of a Job's pod to the platform.
	OpenShift bool
}

func (e Eraser) ledger(crew *v1alpha1.CrewMemory) ledger {
	return ledger{objects: e.Objects, operatorNamespace: e.OperatorNamespace, crew: client.ObjectKeyFromObject(crew)}
}

func (e Eraser) backlog(crew *v1alpha1.CrewMemory, saved *state.State) backlog {
	return backlog{crew: crew, saved: saved, ledger: e.ledger(crew), events: e.Events}
}

func (e Eraser) lock(crew client.ObjectKey) (unlock func()) {
	e.Locks.LockKey(crew.String())
	return func() { _ = e.Locks.UnlockKey(crew.String()) } // it never fails
}

// Request records a deleted tenant's erasure where it outlives the tenant, the CrewMemory and the namespace. The
// CrewMemory need not exist. It returns nil once the tenant may go. If the engine is serving, that is after the
// erasure, so that kubectl delete returns when the records are gone.
func (e Eraser) Request(
	ctx context.Context, tenant *v1alpha1.MemoryTenant, crew *v1alpha1.CrewMemory, isServing bool,
) error {
	saved, err := state.Read(ctx, e.Objects, crew)
	if apierrors.IsForbidden(err) {
		// A namespace that is being deleted takes with it the Role that the operator may have there.
		return errors.Join(err, e.recordInLedger(ctx, tenant, crew))
	}
	if err != nil {
		return err
	}
	if isSchemaTaken(crew, saved) && !saved.HasServed() {
		e.Events.Record(ctx, tenant, eventSkipped,
			"nothing is erased, as schema %s belongs to another CrewMemory than %s", saved.Schema(), crew.Name)
		return nil
	}
	err = kube.CheckNamespace(ctx, e.Objects.Live, tenant.Namespace)
	if err == nil {
		err = e.recordAndAwait(ctx, tenant, e.backlog(crew, saved), isServing)
	}
	if kube.IsNamespaceTerminating(err) {
		return e.recordInLedger(ctx, tenant, crew)
	}
	return err
}

func (e Eraser) recordAndAwait(ctx context.Context, tenant *v1alpha1.MemoryTenant, b backlog, isServing bool) error {
	if !b.saved.IsWritable() {
		return kube.Stalled(v1alpha1.ReasonNameTaken, "the erasure cannot be recorded, as Secret %s is not the "+
			"operator's; remove that Secret or, to keep the records, set deletionPolicy to Retain",
			resources.StateID(b.crew).Name)
	}
	if !b.saved.AwaitsErasure(tenant.Name) {
		if wasRecorded(tenant) {
			return nil // and it has been carried out since
		}
		if isRecorded, err := e.record(ctx, tenant, b); !isRecorded {
			return err
		}
	}
	if isServing && time.Since(tenant.DeletionTimestamp.Time) < timeout {
		return kube.Waiting(v1alpha1.ReasonErasing, "waiting for the engine to erase the records")
	}
	e.Events.Record(ctx, tenant, kube.EventErasurePending, "the records are not erased yet; the engine of "+
		"CrewMemory %s erases them once it serves, or a Job does if that is hibernated or deleted", b.crew.Name)
	return nil
}

// wasRecorded reads from the status that an earlier Request was waiting. Deletion raises the generation,
// so this is not the status of a tenant that waited for an earlier tenant's erasure.
func wasRecorded(tenant *v1alpha1.MemoryTenant) bool {
	status := tenant.Status
	return status.ReadyReason() == v1alpha1.ReasonErasing && status.ObservedGeneration == tenant.Generation
}

// record makes no state for storage that is gone, or never existed. It reports whether the erasure is in the state.
func (e Eraser) record(ctx context.Context, tenant *v1alpha1.MemoryTenant, b backlog) (bool, error) {
	if !b.saved.Exists() {
		mayHoldRecords, err := e.Storage.For(b.crew).MayHoldRecords(ctx)
		if err != nil {
			return false, err
		}
		if !mayHoldRecords {
			return false, e.recordInLedger(ctx, tenant, b.crew)
		}
	}
	err := b.add(ctx, tenant.Name)
	return err == nil, err
}

// recordInLedger leaves the erasure to the next CrewMemory of the name. Even if the storage is gone, that keeps the
// tenant's backups from being restored unasked.
func (e Eraser) recordInLedger(ctx context.Context, tenant *v1alpha1.MemoryTenant, crew *v1alpha1.CrewMemory) error {
	schema := tenant.Status.Schema
	if kube.Exists(crew) {
		schema = ownership.SchemaOf(crew)
	} else if schema == "" && tenant.Status.SecretName == "" {
		return nil // the tenant has never had a CrewMemory
	}
	return e.ledger(crew).add(ctx, newErasure(schema, tenant.Name))
}

// Prepare adds to the state the erasures that were recorded elsewhere. It must come before the keys file is written.
func (e Eraser) Prepare(ctx context.Context, crew *v1alpha1.CrewMemory, saved *state.State) error {
	b := e.backlog(crew, saved)
	if err := b.takeOver(ctx); err != nil {
		return err
	}
	return b.recover(ctx)
}

// StopJob must return nil before an engine is started. The engine then does what the Job has left.
func (e Eraser) StopJob(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	if crew.IsHibernated() || crew.Status.Serving {
		return nil
	}
	return e.stopJob(ctx, crew)
}

func (e Eraser) stopJob(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	defer e.lock(client.ObjectKeyFromObject(crew))()
	running, err := findJob(ctx, e.Objects, crew, crew.Schema())
	if err != nil {
		return err
	}
	if err := running.delete(ctx); err != nil {
		return err
	}
	if pod := running.activePod(); pod != "" {
		return kube.Waiting(v1alpha1.ReasonErasing, "waiting for pod %s, which erases deleted tenants, to stop", pod)
	}
	return nil
}

// Run has the engine carry out the recorded erasures, if it safely can, and sets status.pendingErasures. It also
// answers requests to purge, and saves what a Job would need.
func (e Eraser) Run(
	ctx context.Context, crew *v1alpha1.CrewMemory, saved *state.State, engine probe.Result, caller probe.Caller,
) error {
	crew.Status.PendingErasures = int32(len(saved.Erasures)) //nolint:gosec // a count of one Secret's entries
	b := e.backlog(crew, saved)
	eraseErr := e.eraseWithEngine(ctx, b, engine, caller)
	// A new erasure must wait for the next reconcile, whose keys file takes account of it.
	purgeErr := answerPurges(ctx, e.Objects, b)
	return kube.MostSevere(eraseErr, purgeErr, e.saveJobSettings(ctx, crew, saved, engine.Usage != nil))
}

func (e Eraser) eraseWithEngine(ctx context.Context, b backlog, engine probe.Result, caller probe.Caller) error {
	if isSafe, err := canErase(b.crew.Name, len(b.saved.Erasures), engine); !isSafe {
		return err
	}
	if err := e.stopJob(ctx, b.crew); err != nil {
		return err
	}
	if err := e.awaitRestores(ctx, b); err != nil {
		return err
	}
	if err := b.pinStores(ctx, func(tenant string) string { return engine.Usage[tenant].Store }); err != nil {
		return err
	}
	erased, engineErr := eraseBatch(b.saved.Erasures, func(tenant string) error {
		return eraseStore(b.saved.Erasure(tenant), engine.Usage, func(store string) error {
			return caller.EraseTenant(ctx, engine.Address, tenant, store)
		})
	})
	if err := b.finish(ctx, erased); err != nil {
		return err
	}
	b.crew.Status.PendingErasures -= int32(len(erased)) //nolint:gosec // at most batchSize
	if engineErr != nil {
		return kube.Waiting(v1alpha1.ReasonErasing,
			"%d deleted tenants are not yet erased; the engine's log has more than this: %v",
			b.crew.Status.PendingErasures, probe.RootCause(engineErr))
	}
	return nil
}

// awaitRestores keeps a restore that began before an erasure was requested from bringing the records back after it.
func (e Eraser) awaitRestores(ctx context.Context, b backlog) error {
	var key corev1.Secret
	if err := kube.GetOwned(ctx, e.Objects.Live, resources.RestoreSecretID(b.crew), &key); !kube.Exists(&key) {
		return kube.IgnoreNotReady(err)
	}
	return kube.Waiting(v1alpha1.ReasonErasing,
		"%d deleted tenants are erased once the restore that is under way has ended", len(b.saved.Erasures))
}

func (e Eraser) saveJobSettings(
	ctx context.Context, crew *v1alpha1.CrewMemory, saved *state.State, hasAnswered bool,
) error {
	if !saved.Exists() {
		return nil // no engine has answered
	}
	settings := saved.JobSettings
	settings.Pod = crew.Spec.Pod
	settings.Resources = crew.Spec.Resources
	settings.Postgres = crew.Spec.Storage.Postgres
	settings.HasBackups = crew.Spec.Backup != nil
	settings.IsSchemaTaken = !hasAnswered && isSchemaTaken(crew, saved)
	if hasAnswered && crew.IsOnPostgres() {
		var authority corev1.Secret
		if err := kube.GetOwned(ctx, e.Objects.Client, resources.DatabaseCAID(crew), &authority); err != nil {
			return kube.IgnoreNotReady(err)
		}
		settings.DatabaseCA = string(resources.DatabaseCAIn(&authority).Current)
		var database corev1.Secret
		if err := e.Objects.Get(ctx, resources.DatabaseID(crew), &database); !kube.Exists(&database) {
			return kube.IgnoreNotReady(err)
		}
		settings.Database = resources.DatabaseIn(&database).LocationFrom(crew.Namespace)
	}
	return saved.SaveJobSettings(ctx, settings)
}

func isSchemaTaken(crew *v1alpha1.CrewMemory, saved *state.State) bool {
	return saved.JobSettings.IsSchemaTaken || crew.Status.ReadyReason() == v1alpha1.ReasonSchemaTaken
}

// canErase gives no reason where the probe has already given one.
func canErase(crew string, pending int, engine probe.Result) (bool, error) {
	if pending == 0 || engine.Info == nil || engine.Usage == nil {
		return false, nil
	}
	if err := capability.Listed(crew, engine.Info.Capabilities).Check(capability.Erasure); err != nil {
		return false, err
	}
	if !engine.HasNewestKeys {
		return false, nil
	}
	if engine.UnreadyPod != "" {
		return false, kube.Waiting(v1alpha1.ReasonErasing,
			"%d deleted tenants are erased once pod %s has dropped their keys, or has gone", pending, engine.UnreadyPod)
	}
	return true, nil
}

// eraseStore names a store in every request, so that neither a retry nor a request that is delayed erases a later one.
func eraseStore(erasure state.Erasure, usage map[string]wire.TenantUsage, erase func(store string) error) error {
	if listed, isListed := usage[erasure.Tenant]; isListed && listed.Store == "" {
		return erase("") // the store is damaged, or the engine gives no ids
	}
	err := erase(cmp.Or(erasure.Store, noStore))
	if erasure.Store != "" && engineclient.Status(err) == http.StatusConflict {
		return nil // the store that was meant is gone
	}
	return err
}

// eraseBatch goes on after a tenant that the engine refuses to erase, and stops if the engine does not answer.
func eraseBatch(tenants []string, erase func(tenant string) error) (erased []string, lastErr error) {
	for _, tenant := range tenants[:min(len(tenants), batchSize)] {
		err := erase(tenant)
		switch status := engineclient.Status(err); {
		case err == nil || status == http.StatusNotFound:
			erased = append(erased, tenant)
		case status == 0:
			return erased, err
		default:
			lastErr = err
		}
	}
	return erased, lastErr
}
