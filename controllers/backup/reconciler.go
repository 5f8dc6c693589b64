// Package backup reconciles a CrewMemory's spec.backup. It owns the backups' CronJob and Secret, status.backup and the
// condition BackedUp. The engine serves whatever is wrong with its backups, so their problems do not affect Ready.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/robfig/cron/v3"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/bucket"
	"crewmemory.dev/warm-operator/controllers/capability"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/rotation"
	"crewmemory.dev/warm-operator/controllers/statuscache"
	"crewmemory.dev/warm-operator/controllers/workload"
)

// +kubebuilder:rbac:groups=batch,resources=cronjobs,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=list;watch;create

// Reconciler turns spec.backup into a CronJob, starts the Jobs that cannot wait for the schedule, and follows them all.
type Reconciler struct {
	Objects kube.Objects
	Secrets kube.UserSecrets
	Status  kube.StatusWriter
	Cache   *statuscache.Cache
	// OpenShift leaves the pods' user and groups to the platform.
	OpenShift bool
}

// Reconcile applies the backups' objects, reads their Jobs, and writes their part of the status.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	crew := &v1alpha1.CrewMemory{}
	if err := r.Objects.Client.Get(ctx, req.NamespacedName, crew); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	// The CrewMemory reconciler goes first for each generation, so that the two rarely write the status at once.
	// Its status write and its snapshot both enqueue the CrewMemory here.
	snapshot := r.Cache.GetCurrent(crew)
	if crew.DeletionTimestamp != nil || crew.Status.ObservedGeneration != crew.Generation || snapshot == nil {
		return ctrl.Result{}, nil
	}
	if crew.Spec.Backup == nil {
		return ctrl.Result{}, r.disable(ctx, crew)
	}
	if snapshot.Backup.Image == "" {
		return ctrl.Result{}, nil
	}
	return r.reconcile(ctx, crew, snapshot)
}

func (r *Reconciler) reconcile(
	ctx context.Context, crew *v1alpha1.CrewMemory, snapshot *statuscache.Snapshot,
) (ctrl.Result, error) {
	before := crew.DeepCopy()
	credentials, applyErr := bucket.Check(ctx, r.Secrets, crew.Namespace, resources.BackupAccess(crew))
	if applyErr == nil {
		recordSettings(crew, settingsDigest(crew, credentials, snapshot.Backup))
		applyErr = snapshot.Backup.Capabilities.Check(capability.Backup)
	}
	schedule, scheduleErr := parseSchedule(crew.Spec.Backup.Schedule)
	cronJob, getErr := r.getCronJob(ctx, crew, snapshot)
	switch {
	case getErr != nil:
		applyErr = getErr
	case applyErr == nil:
		applyErr = r.apply(ctx, crew, snapshot, cronJob, credentials, scheduleErr == nil)
	case kube.IsStalled(applyErr):
		// The copy of credentials that may no longer be used could otherwise be given to another image or endpoint.
		applyErr = kube.MostSevere(applyErr, r.deleteObjects(ctx, crew))
	}
	history, err := listJobs(ctx, r.Objects, crew, cronJob)
	if err != nil {
		return ctrl.Result{}, err
	}
	running := updateStatus(crew, history, schedule)
	recordHibernation(crew, snapshot.Backup.Digest)
	if applyErr == nil {
		applyErr = r.startJobs(ctx, crew, snapshot, cronJob, history)
	}
	if result, isInterrupted := kube.Interrupted(applyErr); isInterrupted {
		return result, nil
	}

	retryAfter, stuckErr := checkRunning(ctx, r.Objects.Live, running)
	setCondition(crew, cmp.Or(applyErr, scheduleErr, stuckErr), snapshot.Backup.MissingData)
	if applyErr != nil {
		retryAfter = kube.Sooner(retryAfter, kube.MaxRetry)
	}
	if err := r.Status.Write(ctx, before, crew, changeNotice(before, crew)); err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: retryAfter}, nil
}

// disable removes the backups' objects and their part of the status.
func (r *Reconciler) disable(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	before := crew.DeepCopy()
	crew.Status.Backup = nil
	meta.RemoveStatusCondition(&crew.Status.Conditions, v1alpha1.ConditionBackedUp)
	return errors.Join(r.deleteObjects(ctx, crew), r.Status.Write(ctx, before, crew, kube.Notice{}))
}

// deleteObjects deletes the CronJob, and with it its Jobs, and the Secret, and with it the key.
func (r *Reconciler) deleteObjects(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	return errors.Join(
		r.Objects.Prune(ctx, resources.BackupID(crew), &batchv1.CronJob{}),
		r.Objects.Prune(ctx, resources.BackupSecretID(crew), &corev1.Secret{}),
	)
}

// apply applies the Secret, and then the CronJob, which is given as it was read.
func (r *Reconciler) apply(
	ctx context.Context, crew *v1alpha1.CrewMemory, snapshot *statuscache.Snapshot,
	existing *batchv1.CronJob, credentials bucket.Credentials, isScheduleValid bool,
) error {
	key, err := r.applySecret(ctx, crew, snapshot, credentials)
	if err != nil {
		return err
	}
	isKeyLoaded := snapshot.Backup.IsLoaded && snapshot.Backup.SharedKeys.Has(key.Hash)
	isKeyAccepted := isKeyLoaded && snapshot.Engine.Outage == nil
	schedule, isSuspended := planCronJob(crew, existing, isScheduleValid, isKeyAccepted)
	if schedule == "" {
		return nil
	}
	if err := r.checkPullSecrets(ctx, crew); err != nil {
		return err
	}
	limitRanges, err := bucket.LimitRanges(ctx, r.Objects.Client, crew.Namespace)
	if err != nil {
		return err
	}
	id := resources.BackupID(crew)
	wanted, err := resources.CronJob(crew, resources.BackupPlan{
		Engine:   resources.Engine{Image: snapshot.Backup.Image, OpenShift: r.OpenShift},
		Schedule: schedule, IsSuspended: isSuspended || snapshot.Backup.IsAllMissing,
		Settings: settingsID(crew), LimitRanges: limitRanges,
	})
	if err != nil {
		return fmt.Errorf("build CronJob %s: %w", id.Name, err)
	}
	_, err = r.Objects.Apply(ctx, id, existing, wanted)
	return err
}

// getCronJob asks only the cache while the first CronJob waits for the engine. The first reconcile of the generation
// has asked the API server, and the one that creates the CronJob does so again.
func (r *Reconciler) getCronJob(
	ctx context.Context, crew *v1alpha1.CrewMemory, snapshot *statuscache.Snapshot,
) (*batchv1.CronJob, error) {
	id, cronJob := resources.BackupID(crew), &batchv1.CronJob{}
	condition := backedUp(crew)
	hasAsked := condition.ObservedGeneration == crew.Generation && condition.Status == metav1.ConditionUnknown
	mayCreate := crew.IsHibernated() || (snapshot.Engine.Outage == nil && snapshot.Backup.IsLoaded)
	if hasAsked && !mayCreate {
		return cronJob, kube.GetOwned(ctx, r.Objects.Client, id, cronJob)
	}
	return cronJob, r.Objects.Get(ctx, id, cronJob)
}

// applySecret applies the Secret that a backup's pod mounts, and returns its key.
func (r *Reconciler) applySecret(
	ctx context.Context, crew *v1alpha1.CrewMemory, snapshot *statuscache.Snapshot, credentials bucket.Credentials,
) (rotation.Key, error) {
	id := resources.BackupSecretID(crew)
	var existing corev1.Secret
	if err := r.Objects.Get(ctx, id, &existing); err != nil {
		return rotation.Key{}, err
	}
	caCert := []byte(snapshot.Engine.CACert)
	if len(caCert) == 0 && !crew.Spec.TLS.Disabled { // the CrewMemory's reconcile failed before the certificate
		caCert = existing.Data[resources.CACertField]
	}
	key := keys.PermanentKey(&existing, id)
	wanted := resources.BackupSecret(crew, key, caCert, credentials.Secret, encode(noticeOf(snapshot.Backup)))
	_, err := r.Objects.Apply(ctx, id, &existing, wanted)
	return key.Current, err
}

// checkPullSecrets lets the backups use what the engine may use. The CrewMemory reconciler reports any warning.
func (r *Reconciler) checkPullSecrets(ctx context.Context, crew *v1alpha1.CrewMemory) error {
	var engine appsv1.Deployment
	if err := kube.GetOwned(ctx, r.Objects.Client, resources.EngineID(crew), &engine); kube.IsFailure(err) {
		return err
	}
	_, err := workload.CheckPullSecrets(ctx, r.Secrets, crew, &engine)
	return err
}

// startJobs starts a backup with new settings, and a Job that copies new erasures to the bucket.
//
// Both are made from the CronJob as it was read. If this reconcile has changed that, the next one starts them.
func (r *Reconciler) startJobs(
	ctx context.Context, crew *v1alpha1.CrewMemory, snapshot *statuscache.Snapshot,
	cronJob *batchv1.CronJob, history jobHistory,
) error {
	if !isUpToDate(cronJob, crew) {
		return nil
	}
	start := func(job *batchv1.Job, id string) error {
		job.Name = cronJob.Name + "-" + id
		// The name is the same each time, so a cache that lags starts no second Job.
		return client.IgnoreAlreadyExists(r.Objects.Create(ctx, job))
	}
	canRun := !ptr.Deref(cronJob.Spec.Suspend, false) && !crew.IsHibernated() && snapshot.Engine.Outage == nil &&
		snapshot.Backup.IsLoaded && snapshot.Backup.MissingData == nil && !snapshot.Backup.IsAllMissing
	if canRun && needsTrial(crew, history) {
		if err := start(resources.BackupJob(cronJob), settingsID(crew)); err != nil {
			return err
		}
	}
	if digest := erasuresToCopy(crew, snapshot.Backup, history); digest != "" {
		return start(resources.ErasuresJob(crew, cronJob, digest), digest)
	}
	return nil
}

// isUpToDate reports whether the CronJob has the present settings. That of version 0.2.0 has no annotation.
func isUpToDate(cronJob *batchv1.CronJob, crew *v1alpha1.CrewMemory) bool {
	id, isAnnotated := cronJob.Spec.JobTemplate.Annotations[resources.AnnotationSettings]
	return isAnnotated && id == settingsID(crew)
}

// planCronJob returns the CronJob's schedule and whether it is suspended. The schedule is "" if there is to be no
// CronJob yet. A schedule begins or resumes only once the engine accepts the key, since a missed time runs at once.
func planCronJob(
	crew *v1alpha1.CrewMemory, existing *batchv1.CronJob, isScheduleValid, isKeyAccepted bool,
) (schedule string, isSuspended bool) {
	schedule = crew.Spec.Backup.Schedule
	if !isScheduleValid {
		schedule = existing.Spec.Schedule // a typing mistake does not stop the backups
	}
	switch {
	case crew.IsHibernated():
		return schedule, true
	case isKeyAccepted:
		return schedule, false
	case !kube.Exists(existing):
		return "", false
	}
	return schedule, ptr.Deref(existing.Spec.Suspend, false)
}

// parseSchedule reads a schedule as Kubernetes does.
func parseSchedule(text string) (cron.Schedule, error) {
	schedule, err := cron.ParseStandard(text)
	if err == nil && schedule.Next(time.Now().UTC()).IsZero() {
		err = errors.New("no day has that date")
	}
	if err != nil {
		return nil, kube.Stalled(v1alpha1.ReasonScheduleInvalid, "correct backup.schedule, %q: %v", text, err)
	}
	return schedule, nil
}
