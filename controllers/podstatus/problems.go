package podstatus

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
)

// +kubebuilder:rbac:groups="",resources=events,verbs=list

// StartupGrace is how long a pod may take to start before its Events are read for a cause.
const StartupGrace = 10 * time.Second

var pullFailures = []string{
	"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable",
}

// IsLate reports whether an object is older than StartupGrace.
func IsLate(object client.Object) bool {
	return time.Since(object.GetCreationTimestamp().Time) > StartupGrace
}

// ContainerProblem says why a container of an engine's pod is not ready, or returns nil if its status does not tell.
func ContainerProblem(pod corev1.Pod) error {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		wait := ptr.Deref(container.State.Waiting, corev1.ContainerStateWaiting{})
		end := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
		switch {
		case container.Ready:
		case slices.Contains(pullFailures, wait.Reason):
			return kube.Stalled(v1alpha1.ReasonImagePullFailed,
				"pod %s cannot pull image %s; correct spec.image or spec.pod.imagePullSecrets: %s",
				pod.Name, container.Image, wait.Message)
		case end != nil && end.Reason == "OOMKilled":
			return kube.Stalled(v1alpha1.ReasonEngineCrashing,
				"container %s of pod %s was killed for lack of memory; "+
					"raise the request and the limit in spec.resources", container.Name, pod.Name)
		case end != nil && end.ExitCode != 0 && strings.Contains(end.Message, "unknown flag: --postgres-ca"):
			return kube.Stalled(v1alpha1.ReasonEngineCrashing,
				"image %s is too old for storage.postgres.caSecretRef; set spec.image to a newer one", container.Image)
		case end != nil && end.ExitCode != 0:
			return kube.Stalled(v1alpha1.ReasonEngineCrashing,
				"container %s of pod %s exited with code %d; kubectl logs --previous has more than this: %s",
				container.Name, pod.Name, end.ExitCode, LastLine(end.Message))
		case wait.Message != "":
			return kube.Waiting(v1alpha1.ReasonPodBlocked,
				"pod %s is not running: %s: %s", pod.Name, wait.Reason, wait.Message)
		}
	}
	return nil
}

// CreationProblem says since when, and why, a Deployment's pods are refused. It returns no error if they are not.
func CreationProblem(deployment *appsv1.Deployment) (since time.Time, err error) {
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time,
				kube.Waiting(v1alpha1.ReasonPodBlocked, "the engine's pod cannot be made: %s", condition.Message)
		}
	}
	return since, nil
}

// StartProblem says since when, and why, a pod has been kept from starting. It returns no error for a pod that is only
// slow, as while its image is pulled or its volume moves to another node.
func StartProblem(ctx context.Context, live client.Reader, pod corev1.Pod) (since time.Time, err error) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return condition.LastTransitionTime.Time,
				kube.Waiting(v1alpha1.ReasonPodBlocked, "pod %s has no node: %s", pod.Name, condition.Message)
		}
	}
	since = ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp).Time
	if pod.Status.Phase == corev1.PodFailed {
		return since, kube.Waiting(v1alpha1.ReasonPodBlocked,
			"pod %s has failed: %s: %s", pod.Name, pod.Status.Reason, pod.Status.Message)
	}
	if err := ContainerProblem(pod); err != nil || pod.Status.PodIP != "" {
		return since, err
	}
	// Only an Event tells that the runtime refuses the pod's sandbox, as it does for a missing seccomp profile.
	if cause := lastEvent(ctx, live, &pod, "reason", "FailedCreatePodSandBox"); cause != "" {
		return since, kube.Waiting(v1alpha1.ReasonPodBlocked, "pod %s is not running: %s", pod.Name, cause)
	}
	return since, nil
}

// LastLine returns the last line of a container's termination message.
func LastLine(message string) string {
	message = strings.TrimSpace(message)
	return message[strings.LastIndexByte(message, '\n')+1:]
}

// SchedulingProblem says why a pod has no node, or returns "".
func SchedulingProblem(pod corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return condition.Message
		}
	}
	return ""
}

// LastWarning returns the message of an object's newest warning Event, or "". It ignores errors, because the message
// only adds detail to a condition.
func LastWarning(ctx context.Context, live client.Reader, about client.Object) string {
	return lastEvent(ctx, live, about, "type", corev1.EventTypeWarning)
}

func lastEvent(ctx context.Context, live client.Reader, about client.Object, field, value string) string {
	var events corev1.EventList
	err := live.List(ctx, &events, client.InNamespace(about.GetNamespace()),
		client.MatchingFields{"involvedObject.uid": string(about.GetUID()), field: value})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	byTime := func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }
	return slices.MaxFunc(events.Items, byTime).Message
}
