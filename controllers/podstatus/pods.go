// Package podstatus finds an engine's pods, and reads from a pod's status and Events why it does not run.
package podstatus

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/resources"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch

// ListEngines returns a CrewMemory's engine pods that have not ended, in name order. It leaves out those that an
// earlier CrewMemory of the name left on other storage, because an erasure must not reach them.
func ListEngines(ctx context.Context, cache client.Reader, crew *v1alpha1.CrewMemory) ([]corev1.Pod, error) {
	var list corev1.PodList
	err := cache.List(ctx, &list,
		client.InNamespace(crew.Namespace), client.MatchingLabels(resources.EngineID(crew).Labels))
	if err != nil {
		return nil, fmt.Errorf("list the engine's pods: %w", err)
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		hasEnded := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		return hasEnded || resources.SchemaOf(pod.Spec) != crew.Schema()
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, nil
}

// IsServing reports whether a pod is ready and not being deleted, and so is behind the Service.
func IsServing(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// IsRunning reports whether the engine's container runs, ready or not.
func IsRunning(pod corev1.Pod) bool {
	isEngineRunning := func(c corev1.ContainerStatus) bool {
		return c.Name == resources.ContainerName && c.State.Running != nil
	}
	return pod.Status.PodIP != "" && slices.ContainsFunc(pod.Status.ContainerStatuses, isEngineRunning)
}

// Address returns the host and port of the engine in a pod.
func Address(pod corev1.Pod) string {
	return net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(resources.Port))
}

// IsRolledOut reports whether all of a Deployment's pods have its present template.
func IsRolledOut(deployment *appsv1.Deployment) bool {
	status := deployment.Status
	return status.ObservedGeneration == deployment.Generation && status.UpdatedReplicas == status.Replicas
}
