// Package crewmemory reconciles CrewMemory resources. It owns all of their status except the backups'.
package crewmemory

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/certificate"
	"crewmemory.dev/warm-operator/controllers/correction"
	"crewmemory.dev/warm-operator/controllers/erasure"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/loss"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/probe"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/restore"
	"crewmemory.dev/warm-operator/controllers/room"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/storage"
	"crewmemory.dev/warm-operator/controllers/upgrade"
	"crewmemory.dev/warm-operator/controllers/workload"
	"crewmemory.dev/warm-operator/engine/client"
)

// A CrewMemory is patched only for its finalizer.
//
// +kubebuilder:rbac:groups=crewmemory.dev,resources=crewmemories,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;create;patch;delete

// Reconciler turns a CrewMemory into a running engine. It is the only reconciler that calls engines.
type Reconciler struct {
	Objects kube.Objects
	Status  kube.StatusWriter
	Dial    client.DialFunc

	Keys         keys.Writer
	Certificates certificate.Manager
	Storage      storage.Provisioner
	Workloads    workload.Manager
	Recovery     restore.Recovery
	Eraser       erasure.Eraser
	Upgrader     *upgrade.Upgrader
	Publisher    Publisher

	memos memos
}

// Reconcile handles deletion or else calls reconcile, and then writes the status.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	crew := &v1alpha1.CrewMemory{}
	if err := r.Objects.Client.Get(ctx, req.NamespacedName, crew); apierrors.IsNotFound(err) {
		r.Publisher.Cache.Delete(req.NamespacedName)
		if last := r.memos.take(req.NamespacedName); last != nil && last.target.Crew != nil {
			return ctrl.Result{}, r.gatekeeper().takeLastInventory(ctx, last.target)
		}
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}

	if crew.DeletionTimestamp != nil {
		return r.reconcileDeleted(ctx, crew)
	}
	if err := kube.SetFinalizer(ctx, r.Objects.Client, crew, crew.Spec.DeletionPolicy == v1alpha1.Delete); err != nil {
		return r.Status.Finish(ctx, crew.DeepCopy(), crew, kube.Outcome{Err: err})
	}
	before := crew.DeepCopy()
	outcome := r.reconcile(ctx, crew, r.memos.get(crew))
	return r.Status.Finish(ctx, before, crew, outcome)
}

// reconcileDeleted keeps the engine serving for as long as tenants hold up the deletion.
func (r *Reconciler) reconcileDeleted(ctx context.Context, crew *v1alpha1.CrewMemory) (ctrl.Result, error) {
	finalizer := finalizer{objects: r.Objects, storage: r.Storage, workloads: r.Workloads}
	tenantsErr := finalizer.checkTenants(ctx, crew)
	// In a deletion in the foreground, the engine's objects would be removed as fast as they are made.
	if kube.IsStalled(tenantsErr) && !controllerutil.ContainsFinalizer(crew, metav1.FinalizerDeleteDependents) {
		before := crew.DeepCopy()
		outcome := r.reconcile(ctx, crew, r.memos.get(crew))
		outcome.Err = kube.MostSevere(tenantsErr, outcome.Err)
		return r.Status.Finish(ctx, before, crew, outcome)
	}
	err := tenantsErr
	if err == nil {
		err = finalizer.run(ctx, crew)
	}
	before := crew.DeepCopy()
	crew.Status.Serving = false
	return r.Status.Finish(ctx, before, crew, kube.Outcome{Err: err})
}

func (r *Reconciler) reconcile(ctx context.Context, crew *v1alpha1.CrewMemory, memo *memo) kube.Outcome {
	describe(crew)

	// Write the keys file first, so that a key is revoked whatever else is wrong.
	access, err := r.gatekeeper().writeKeys(ctx, crew, memo)
	if err != nil {
		refreshIn := r.Publisher.publish(crew, memo, findings{access: access, engine: probe.NoAnswer(crew)}, err)
		return kube.Outcome{Err: err, RequeueAfter: refreshIn}
	}
	plan := r.Upgrader.Plan(crew, access.state.Engine)

	// Apply the certificate, the storage and the Deployment. If that fails, the old pods keep running, and are probed.
	deployer := r.deployer()
	deployed, deployErr := deployer.deploy(ctx, crew, access.state, plan, func(d deployment) probe.Target {
		return r.target(crew, memo, access.file, d, true)
	})

	// Have the pods load the keys, erase deleted tenants, and tell the other reconcilers.
	target := r.target(crew, memo, access.file, deployed, deployErr != nil)
	memo.target = target
	pods, engine, probeErr := r.probePods(ctx, target)
	if err := r.gatekeeper().takeInventory(ctx, crew, &access, engine); err != nil {
		return kube.Outcome{Err: err}
	}
	r.reportRoom(ctx, crew, engine, deployed)
	r.reportThrashing(ctx, memo, pods, engine)
	erasureErr := r.erase(ctx, plan, target, access.state, deployed, engine)
	found := findings{access: access, plan: plan, caCert: deployed.certificate.CACert, engine: engine}
	refreshIn := r.Publisher.publish(crew, memo, found, kube.MostSevere(deployErr, probeErr))
	requeueAfter := kube.Sooner(refreshIn, kube.Sooner(engine.RetryAfter, deployed.workload.RetryAfter))
	if deployErr != nil {
		err := mentionOutage(kube.MostSevere(deployErr, access.loss.Err()), engine.Outage, nil)
		return kube.Outcome{Err: plan.Explain(err), RequeueAfter: requeueAfter}
	}

	// Once the present spec serves, record its image and what that can do.
	storesErr := checkStores(access, engine.Usage)
	rolloutErr := r.checkRollout(ctx, target, deployed, pods)
	if rolloutErr == nil && engine.Info != nil && engine.Usage != nil {
		rolloutErr = r.recordServed(ctx, crew, access.state, deployed, engine, storesErr != nil)
		plan = r.Upgrader.Plan(crew, access.state.Engine)
	}

	// Of equally severe errors, the first is reported.
	storageErr := kube.MostSevere(access.state.NameTaken, deployed.storage.AtRisk, deployed.sharedSchema)
	workloadErr := kube.MostSevere(storageErr, rolloutErr, access.loss.Err(), deployed.warning())
	tenantsErr := kube.MostSevere(probeErr, storesErr, erasureErr, found.awaitRelease())
	optionalErr := deployer.applyOptional(ctx, crew, plan, deployed, access.file)
	err = mentionOutage(kube.MostSevere(workloadErr, tenantsErr, optionalErr), engine.Outage, rolloutErr)
	advice, providerErr := correction.CheckProvider(crew)

	crew.Status.AvailableImage = plan.Available
	if mayUpgrade(err, engine.Outage) {
		if upgradeErr := r.Upgrader.StartIfDue(ctx, crew, access.state); upgradeErr != nil {
			return kube.Outcome{Err: upgradeErr, RequeueAfter: requeueAfter}
		}
	}
	return kube.Outcome{
		Err:          kube.MostSevere(plan.Explain(err), providerErr),
		Reason:       v1alpha1.ReasonServing,
		Message:      joinClauses(plan.ServingMessage(), deployed.advice(), advice),
		RequeueAfter: requeueAfter,
	}
}

// recordServed records what must be known of an engine, now that it serves the present spec.
func (r *Reconciler) recordServed(
	ctx context.Context,
	crew *v1alpha1.CrewMemory,
	saved *state.State,
	deployed deployment,
	engine probe.Result,
	refusesStores bool,
) error {
	correction.NoteStores(&crew.Status, engine.Usage)
	if err := r.Workloads.RecordServed(ctx, crew, saved, deployed.workload); err != nil {
		return err
	}
	return r.Upgrader.RecordServed(ctx, crew, saved, *engine.Info, refusesStores)
}

func (r *Reconciler) gatekeeper() gatekeeper {
	return gatekeeper{
		objects: r.Objects, keys: r.Keys, eraser: r.Eraser, images: r.Upgrader.Policy,
		losses: loss.Tracker{Objects: r.Objects, Events: r.Status.Events, Recovery: r.Recovery},
	}
}

func (r *Reconciler) deployer() deployer {
	return deployer{
		objects: r.Objects, certificates: r.Certificates, storage: r.Storage, workloads: r.Workloads,
		eraser: r.Eraser, publisher: r.Publisher,
	}
}

// reportRoom leaves NearlyFull as it is while the engine does not answer.
func (r *Reconciler) reportRoom(ctx context.Context, crew *v1alpha1.CrewMemory, engine probe.Result, d deployment) {
	if engine.Usage == nil {
		return
	}
	disk := engine.Disk
	if disk == nil {
		disk = room.EstimateDisk(&d.storage.Claim, engine.Usage)
	}
	room.Report(ctx, r.Status.Events, crew, room.OfEngine(disk, engine.Usage))
}

func (r *Reconciler) reportThrashing(ctx context.Context, memo *memo, pods []corev1.Pod, engine probe.Result) {
	memo.thrashing.Report(ctx, r.Status.Events, memo.target.Crew, room.Observation{
		Now: time.Now(), Interval: r.Publisher.UsageInterval, IsThrashing: engine.IsThrashing,
		AskOthers: func() bool { return memo.target.IsAnotherThrashing(ctx, pods, engine) },
	})
}

// erase waits while the schema is shared, because a tenant's name may then be another CrewMemory's too.
func (r *Reconciler) erase(
	ctx context.Context,
	plan upgrade.Plan,
	target probe.Target,
	saved *state.State,
	deployed deployment,
	engine probe.Result,
) error {
	if deployed.sharedSchema != nil {
		engine = probe.NoAnswer(target.Crew)
	}
	return plan.IgnoreOutdated(r.Eraser.Run(ctx, target.Crew, saved, engine, target.Caller))
}

func (r *Reconciler) target(
	crew *v1alpha1.CrewMemory, memo *memo, file *keys.File, deployed deployment, isHeldBack bool,
) probe.Target {
	return probe.Target{
		Crew: crew,
		Caller: probe.Caller{
			URL: resources.URL(crew), Token: file.OperatorToken, Certificate: deployed.certificate.Leaf, Dial: r.Dial,
		},
		History:       &memo.history,
		IsReplicated:  deployed.backend.IsShared(),
		IsHeldBack:    isHeldBack,
		IsCAUnchanged: r.Publisher.lastCACert(crew) == string(deployed.certificate.CACert),
	}
}

// probePods lists the engine's pods, sets status.replicas, and probes them.
func (r *Reconciler) probePods(ctx context.Context, target probe.Target) ([]corev1.Pod, probe.Result, error) {
	pods, err := podstatus.ListEngines(ctx, r.Objects.Client, target.Crew)
	if err != nil {
		return nil, probe.NoAnswer(target.Crew), err
	}
	target.Crew.Status.Replicas = int32(len(pods)) //nolint:gosec // a count of pods
	result, err := target.Probe(ctx, r.Objects.Client, pods)
	return pods, result, err
}

func (r *Reconciler) checkRollout(
	ctx context.Context, target probe.Target, deployed deployment, pods []corev1.Pod,
) error {
	return workload.Rollout{
		Crew:          target.Crew,
		Applied:       deployed.workload,
		Storage:       deployed.storage,
		Pods:          pods,
		IsRolling:     deployed.backend.IsShared(),
		Live:          r.Objects.Live,
		CheckDatabase: target.Caller.CheckDatabase,
	}.Check(ctx)
}
