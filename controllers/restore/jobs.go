package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/bucket"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/controllers/state"
	"crewmemory.dev/warm-operator/controllers/upgrade"
	"crewmemory.dev/warm-operator/controllers/workload"
	"crewmemory.dev/warm-operator/engine/restore"
)

// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=pods/log,verbs=get

// The limits on reading one pod's log. A node keeps 10 MiB of it by default.
const (
	logTimeout  = 10 * time.Second
	maxLogBytes = 32 << 20
)

// Jobs prepares and reads the Jobs that run warm-server restore. Their pods have no token for the API server, so they
// report through their log and their termination message.
type Jobs struct {
	Objects kube.Objects
	Secrets kube.UserSecrets
	Pods    coreclient.PodsGetter
	Images  upgrade.Policy
	// OpenShift leaves the pods' user and groups to the platform.
	OpenShift bool
}

// settings waits until an engine has served, since only then is it known whether its image can run these Jobs.
func (j Jobs) settings(
	ctx context.Context, crew *v1alpha1.CrewMemory, engine state.Engine,
) (resources.JobSettings, error) {
	plan := j.Images.Plan(crew, engine)
	if plan.Served == "" {
		return resources.JobSettings{}, kube.NotServing(crew)
	}
	var deployment appsv1.Deployment
	if err := kube.GetOwned(ctx, j.Objects.Client, resources.EngineID(crew), &deployment); kube.IsFailure(err) {
		return resources.JobSettings{}, err
	}
	if _, err := workload.CheckPullSecrets(ctx, j.Secrets, crew, &deployment); err != nil {
		return resources.JobSettings{}, err
	}
	limitRanges, err := bucket.LimitRanges(ctx, j.Objects.Client, crew.Namespace)
	return resources.JobSettings{
		Engine: resources.Engine{Image: plan.JobImage, OpenShift: j.OpenShift}, LimitRanges: limitRanges,
	}, err
}

// ownCredentials returns those of spec.backup, once the backups' Secret has the present ones for a pod to mount.
func (j Jobs) ownCredentials(ctx context.Context, crew *v1alpha1.CrewMemory) (bucket.Credentials, error) {
	credentials, err := bucket.Check(ctx, j.Secrets, crew.Namespace, resources.BackupAccess(crew))
	if err != nil {
		return credentials, err
	}
	var copied corev1.Secret
	if err := j.Objects.Get(ctx, resources.BackupSecretID(crew), &copied); err != nil {
		return credentials, err
	}
	wanted := resources.S3Credentials(credentials.Secret)
	if !kube.Exists(&copied) || !maps.EqualFunc(resources.S3Credentials(&copied), wanted, slices.Equal) {
		return credentials, kube.Waiting(v1alpha1.ReasonLoadingKeys, "waiting for the backups to get their credentials")
	}
	return credentials, nil
}

// report is what a Job has said so far.
type report struct {
	// results has each tenant's last.
	results map[string]restore.Result
	// totals is nil until the Job has said anything.
	totals *restore.Totals
	// logErr says why results may be incomplete.
	logErr error
	// isOver is true once the Job has an outcome. failure is then empty if it has succeeded.
	isOver  bool
	failure string
	endedAt time.Time
	// stuck says why its pod does not run, if that is known.
	stuck string
}

func (r *report) add(events []restore.Event) {
	for _, event := range events {
		r.totals = &event.Totals
		for _, result := range event.Results {
			r.results[result.Tenant] = result
		}
	}
}

func (r *report) isComplete() bool {
	return r.totals != nil && int64(len(r.results)) == r.totals.Tenants
}

// read returns the report of a Job's last pod, which covers what any earlier one has done.
func (j Jobs) read(ctx context.Context, object *batchv1.Job) (report, error) {
	job, err := podstatus.ReadJob(ctx, j.Objects.Client, j.Objects.Live, object, resources.RestoreContainerName)
	if err != nil {
		return report{}, err
	}
	found := report{results: map[string]restore.Result{}}
	var cause string
	if len(job.Pods) > 0 {
		cause = j.readPod(ctx, job, job.Pods[len(job.Pods)-1], &found)
	}
	switch end := job.End(); {
	case found.isOver:
	case end == nil:
		found.stuck, _ = job.StuckCause(ctx, j.Objects.Live)
	case end.Type == batchv1.JobFailed:
		found.failure = cmp.Or(cause, job.FailureCause(), end.Message, end.Reason)
		fallthrough
	default:
		found.isOver = true
		found.endedAt = end.LastTransitionTime.Time
	}
	return found, nil
}

// readPod adds what a pod has said to a report, and returns the error that it ended with. If the program has ended by
// itself, the report is over, even if the Job's status lags or a sidecar keeps the pod running.
func (j Jobs) readPod(ctx context.Context, job podstatus.Job, pod corev1.Pod, into *report) (cause string) {
	container := job.State(pod)
	var summary []restore.Event
	if end := container.Terminated; end != nil {
		summary, _ = restore.ReadEvents(strings.NewReader(end.Message)) // it is too short to fail
		into.add(summary)
		if len(summary) > 0 && summary[len(summary)-1].IsLast {
			cause = summary[len(summary)-1].Error
			into.isOver = end.ExitCode == 0 || end.ExitCode == 1
			into.failure = cause
			into.endedAt = end.FinishedAt.Time
		}
	}
	if container.Running != nil || (container.Terminated != nil && !into.isComplete()) {
		var events []restore.Event
		events, into.logErr = j.readLog(ctx, pod)
		into.add(slices.Concat(events, summary))
	}
	return cause
}

func (j Jobs) readLog(ctx context.Context, pod corev1.Pod) ([]restore.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	options := &corev1.PodLogOptions{Container: resources.RestoreContainerName, LimitBytes: new(int64(maxLogBytes))}
	log, err := j.Pods.Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the log of pod %s: %w", pod.Name, err)
	}
	defer log.Close()
	return restore.ReadEvents(log)
}
