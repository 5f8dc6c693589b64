package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
	"crewmemory.dev/warm-operator/controllers/podstatus"
	"crewmemory.dev/warm-operator/controllers/resources"
	enginebackup "crewmemory.dev/warm-operator/engine/backup"
)

// jobHistory is what the cluster still knows of a CrewMemory's backups.
type jobHistory struct {
	// jobs are oldest first.
	jobs []job
	// erasureJobs only copy erasures to the bucket. They are oldest first too.
	erasureJobs []job
	// lastScheduledSuccess covers a Job that was pruned while the operator was away.
	lastScheduledSuccess *metav1.Time
}

// job is one backup.
type job struct {
	podstatus.Job
	// blocksSchedule is true if the CronJob waits for it. That is never so for a Job that was made by hand.
	blocksSchedule bool
}

// listJobs finds Jobs by their labels, which one that is made by hand from the CronJob has too.
// It leaves out those of an earlier CrewMemory of the name.
func listJobs(
	ctx context.Context, objects kube.Objects, crew *v1alpha1.CrewMemory, cronJob *batchv1.CronJob,
) (jobHistory, error) {
	var jobs batchv1.JobList
	var pods corev1.PodList
	for _, list := range []client.ObjectList{&jobs, &pods} {
		err := objects.Client.List(ctx, list,
			client.InNamespace(crew.Namespace), client.MatchingLabels(resources.BackupID(crew).Labels))
		if err != nil {
			return jobHistory{}, fmt.Errorf("list the backups' Jobs and pods: %w", err)
		}
	}
	slices.SortFunc(jobs.Items, func(a, b batchv1.Job) int { return podstatus.ByAge(&a, &b) })

	history := jobHistory{lastScheduledSuccess: cronJob.Status.LastSuccessfulTime}
	for _, item := range jobs.Items {
		if item.CreationTimestamp.Before(&crew.CreationTimestamp) {
			continue
		}
		isThisJob := func(active corev1.ObjectReference) bool { return active.UID == item.UID }
		found := job{
			Job:            podstatus.NewJob(&item, pods.Items, resources.BackupContainerName),
			blocksSchedule: slices.ContainsFunc(cronJob.Status.Active, isThisJob),
		}
		// The cache may show a Job's failure before its pod's, and the Event for a failure should give the cause.
		if found.End() != nil && !found.isComplete() && found.FailureCause() == "" {
			var err error
			found.Job, err = podstatus.ReadJob(ctx, objects.Client, objects.Live, &item, found.Container)
			if err != nil {
				return jobHistory{}, err
			}
		}
		if item.Annotations[resources.AnnotationErasures] != "" {
			history.erasureJobs = append(history.erasureJobs, found)
		} else {
			history.jobs = append(history.jobs, found)
		}
	}
	return history, nil
}

func (j job) isComplete() bool {
	end := j.End()
	return end != nil && end.Type == batchv1.JobComplete
}

// hasSettingsOf reports whether the Job has the CrewMemory's present settings.
func (j job) hasSettingsOf(crew *v1alpha1.CrewMemory) bool {
	return j.Annotations[resources.AnnotationSettings] == settingsID(crew)
}

// recordsDigest returns the digest of the records that a successful Job saw, or "" if its pod does not say.
func (j job) recordsDigest() string {
	var result enginebackup.Result
	for _, pod := range j.Pods {
		if end := j.State(pod).Terminated; end != nil && end.ExitCode == 0 {
			_ = json.Unmarshal([]byte(end.Message), &result) // version 0.2.0 leaves no message
		}
	}
	return result.Digest
}

// checkRunning returns a wait for the first Job that is known to be stuck, and when to look again, or 0.
func checkRunning(ctx context.Context, live client.Reader, running []job) (retryAfter time.Duration, stuck error) {
	for _, each := range running {
		cause, needsRetry := each.StuckCause(ctx, live)
		if needsRetry {
			retryAfter = podstatus.StartupGrace
		}
		if cause != "" && stuck == nil {
			stuck = kube.Waiting(v1alpha1.ReasonBackupBlocked, "%s%s", stuckPrefix(each.Name), cause)
		}
	}
	return retryAfter, stuck
}

func stuckPrefix(job string) string { return fmt.Sprintf("Job %s is stuck: ", job) }
