package controllers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// usualStart is how long a pod may take to start before its Events are read for a cause.
const usualStart = 10 * time.Second

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable"}

// findPods lists the engine's pods that have not ended, in name order.
func (p *crewPass) findPods(ctx context.Context) error {
	var pods corev1.PodList
	if err := p.List(ctx, &pods, client.InNamespace(p.crew.Namespace), client.MatchingLabels(resources.EngineID(p.crew).Labels)); err != nil {
		return fmt.Errorf("list the engine's pods: %w", err)
	}
	p.pods = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
	})
	slices.SortFunc(p.pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	p.crew.Status.Replicas = int32(len(p.pods)) //nolint:gosec // a count of pods
	return nil
}

func (p *crewPass) servingPods() []corev1.Pod {
	return slices.DeleteFunc(slices.Clone(p.pods), func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
	})
}

// awaitRollout returns nil once a pod of the present spec serves, and otherwise what is known to keep it from that.
func (p *crewPass) awaitRollout(ctx context.Context) error {
	switch {
	case p.crew.IsHibernated() && len(p.pods) > 0:
		return waiting(v1alpha1.ReasonEngineStopping, "waiting for pod %s to stop", p.pods[0].Name)
	case p.crew.IsHibernated():
		return hibernated(p.crew)
	case p.isTemplateLive && p.deployment.Status.AvailableReplicas > 0 && len(p.servingPods()) > 0:
		return nil
	}
	for _, condition := range p.deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return waiting(v1alpha1.ReasonPodBlocked, "the engine's pod cannot be made: %s", condition.Message)
		}
	}
	for _, pod := range p.pods {
		if pod.DeletionTimestamp != nil {
			return waiting(v1alpha1.ReasonEngineStarting, "waiting for pod %s to stop, and leave the volume to the next", pod.Name)
		}
		// The troubles of an older spec's pod say nothing of this spec.
		if p.isTemplateLive {
			if err := cmp.Or(containerTrouble(pod), p.podTrouble(ctx, pod)); err != nil {
				return err
			}
		}
	}
	return waiting(v1alpha1.ReasonEngineStarting, "waiting for the pod of Deployment %s", resources.EngineID(p.crew).Name)
}

func containerTrouble(pod corev1.Pod) error {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		wait := ptr.Deref(container.State.Waiting, corev1.ContainerStateWaiting{})
		end := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated)
		switch {
		case container.Ready:
		case slices.Contains(pullFailures, wait.Reason):
			return stalled(v1alpha1.ReasonImagePullFailed,
				"pod %s cannot pull image %s; correct spec.image or spec.pod.imagePullSecrets: %s", pod.Name, container.Image, wait.Message)
		case end != nil && end.Reason == "OOMKilled":
			return stalled(v1alpha1.ReasonEngineCrashing,
				"container %s of pod %s was killed for lack of memory; raise the request and the limit in spec.resources", container.Name, pod.Name)
		case end != nil && end.ExitCode != 0:
			log := strings.TrimSpace(end.Message)
			return stalled(v1alpha1.ReasonEngineCrashing, "container %s of pod %s exited with code %d; kubectl logs --previous has more than this: %s",
				container.Name, pod.Name, end.ExitCode, log[strings.LastIndexByte(log, '\n')+1:])
		case wait.Message != "":
			return waiting(v1alpha1.ReasonPodBlocked, "pod %s is not running: %s: %s", pod.Name, wait.Reason, wait.Message)
		}
	}
	return nil
}

// podTrouble covers what comes before a container: a node, a volume, its mount. Only Events tell of some of that.
func (p *crewPass) podTrouble(ctx context.Context, pod corev1.Pod) error {
	var cause string
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			cause = condition.Message
		}
	}
	isLate := time.Since(pod.CreationTimestamp.Time) > usualStart
	switch {
	case cause == "" && !isLate:
	// A claim may wait for its pod to have a node, and is then not what the scheduler complains of.
	case p.claim.Status.Phase == corev1.ClaimPending && (cause == "" || strings.Contains(strings.ToLower(cause), "volume")):
		// The size and class are named, as they may be those of an earlier CrewMemory's spec.
		return waiting(v1alpha1.ReasonVolumeUnbound, "pod %s is not running, and PersistentVolumeClaim %s, for %s of storage class %q, is not bound: %s",
			pod.Name, p.claim.Name, p.claim.Spec.Resources.Requests.Storage(), ptr.Deref(p.claim.Spec.StorageClassName, ""),
			cmp.Or(p.lastWarning(ctx, &p.claim), cause, "it has no volume yet"))
	case cause == "":
		cause = p.lastWarning(ctx, &pod)
	}
	if cause == "" {
		return nil
	}
	return waiting(v1alpha1.ReasonPodBlocked, "pod %s is not serving: %s", pod.Name, cause)
}

func (p *crewPass) lastWarning(ctx context.Context, about client.Object) string {
	var warnings corev1.EventList
	err := p.uncached.List(ctx, &warnings, client.InNamespace(about.GetNamespace()),
		client.MatchingFields{"involvedObject.uid": string(about.GetUID()), "type": corev1.EventTypeWarning})
	if err != nil || len(warnings.Items) == 0 {
		return "" // the condition still says what is waited for
	}
	return slices.MaxFunc(warnings.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}
