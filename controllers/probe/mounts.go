package probe

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// +kubebuilder:rbac:groups="",resources=pods,verbs=patch

const (
	annotationRefresh = "crewmemory.dev/refresh-requested-at"
	// kubeletSync is the time within which a kubelet refreshes a mount without being asked.
	kubeletSync = 2 * time.Minute
)

// IgnoreRefresh drops the pod updates that a probe causes. Otherwise each would start a reconcile at once,
// which would annotate the pod again.
var IgnoreRefresh = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return e.ObjectOld.GetAnnotations()[annotationRefresh] == e.ObjectNew.GetAnnotations()[annotationRefresh]
}}

// needsRefresh reports whether a pod's mounted Secrets may be old.
// Even a pod that the operator cannot reach must drop a revoked key.
func needsRefresh(state podState, keysChangedAt time.Time) bool {
	return state == stale || (state == unreachable && time.Since(keysChangedAt) < kubeletSync)
}

// RefreshMounts changes a pod's annotation, which makes the kubelet refresh its mounted Secrets at once, not in a
// minute. The value is the time, not a digest, because the kubelet's own cache may be behind at the first attempt.
// That also limits it to one write a second.
func RefreshMounts(ctx context.Context, writer client.Writer, pod *corev1.Pod) error {
	now := time.Now().UTC().Format(time.RFC3339)
	if pod.Annotations[annotationRefresh] == now {
		return nil
	}
	annotated := pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&annotated.ObjectMeta, annotationRefresh, now)
	if err := writer.Patch(ctx, annotated, client.MergeFrom(pod)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("annotate pod %s: %w", pod.Name, err)
	}
	return nil
}
