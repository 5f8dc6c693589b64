package podstatus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Job is one of the operator's Jobs, with its pods.
type Job struct {
	*batchv1.Job
	// Pods are its attempts, oldest first.
	Pods []corev1.Pod
	// Container names the one that does the work.
	Container string
}

// NewJob picks a Job's own pods from these.
func NewJob(job *batchv1.Job, pods []corev1.Pod, container string) Job {
	found := Job{Job: job, Container: container}
	for _, pod := range pods {
		if metav1.IsControlledBy(&pod, job) {
			found.Pods = append(found.Pods, pod)
		}
	}
	slices.SortFunc(found.Pods, func(a, b corev1.Pod) int { return ByAge(&a, &b) })
	return found
}

// ReadJob lists a Job's pods. Once the Job has ended it asks the API server, because the cache may show the Job's end
// before its pod's, and the outcome would then be recorded without what the pod has said.
func ReadJob(ctx context.Context, cache, live client.Reader, job *batchv1.Job, container string) (Job, error) {
	from := cache
	if (Job{Job: job}).End() != nil {
		from = live
	}
	var pods corev1.PodList
	err := from.List(ctx, &pods,
		client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.JobNameLabel: job.Name})
	if err != nil {
		return Job{}, fmt.Errorf("list the pods of Job %s: %w", job.Name, err)
	}
	return NewJob(job, pods.Items, container), nil
}

// ByAge orders objects from the oldest.
func ByAge(a, b metav1.Object) int {
	return cmp.Or(
		a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), strings.Compare(a.GetName(), b.GetName()))
}

// End returns the condition Complete or Failed, or nil if the Job has not ended.
func (j Job) End() *batchv1.JobCondition {
	for _, condition := range j.Status.Conditions {
		isFinal := condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed
		if isFinal && condition.Status == corev1.ConditionTrue {
			return &condition
		}
	}
	return nil
}

// FailureCause says why the last attempt that tells has failed, or returns "".
func (j Job) FailureCause() string {
	for _, pod := range slices.Backward(j.Pods) {
		if cause := j.podFailure(pod); cause != "" {
			return cause
		}
	}
	return ""
}

func (j Job) podFailure(pod corev1.Pod) string {
	if pod.Status.Message != "" {
		return pod.Status.Message // such as that of an eviction
	}
	switch end := j.State(pod).Terminated; {
	case end == nil || end.ExitCode == 0:
		return ""
	case end.Reason == "OOMKilled":
		return "it was killed for lack of memory"
	default:
		message := strings.TrimPrefix(LastLine(end.Message), "Error: ")
		return cmp.Or(message, fmt.Sprint("it exited with code ", end.ExitCode))
	}
}

// State returns that of the working container in one of the Job's pods.
func (j Job) State(pod corev1.Pod) corev1.ContainerState {
	for _, container := range pod.Status.ContainerStatuses {
		if container.Name == j.Container {
			return container.State
		}
	}
	return corev1.ContainerState{}
}

// StuckCause says what keeps the Job's pod from running or from ending, or returns "".
// needsRetry is true if the answer can change with nothing to start a reconcile.
func (j Job) StuckCause(ctx context.Context, live client.Reader) (cause string, needsRetry bool) {
	var awaited client.Object = j.Job
	if len(j.Pods) > 0 {
		pod := j.Pods[len(j.Pods)-1]
		if pod.Status.Phase != corev1.PodPending {
			return j.lingeringSidecar(pod)
		}
		awaited = &pod
		cause = pendingCause(pod)
	}
	// Only Events tell of a pod that is refused or a mount that fails, and they are not watched.
	if cause == "" && IsLate(awaited) {
		cause = LastWarning(ctx, live, awaited)
	}
	return cause, true
}

func pendingCause(pod corev1.Pod) string {
	containers := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, container := range slices.Backward(containers) {
		if wait := container.State.Waiting; wait != nil && wait.Message != "" {
			return wait.Reason + ": " + wait.Message
		}
	}
	return SchedulingProblem(pod)
}

// lingeringSidecar names a container that was added to a Job's pod, and keeps running after the work is done.
func (j Job) lingeringSidecar(pod corev1.Pod) (cause string, needsRetry bool) {
	end := j.State(pod).Terminated
	running := slices.IndexFunc(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) bool {
		return container.State.Running != nil
	})
	if end == nil || running < 0 {
		return "", false
	}
	if time.Since(end.FinishedAt.Time) < StartupGrace {
		return "", true // it may still notice, and stop
	}
	name := pod.Status.ContainerStatuses[running].Name
	return fmt.Sprintf("container %s runs on after the work is done; have it injected as a native sidecar", name), false
}
