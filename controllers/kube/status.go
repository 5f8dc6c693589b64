package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// +kubebuilder:rbac:groups=crewmemory.dev,resources=crewmemories/status;memorytenants/status,verbs=patch

// A wait or a stall is retried after a delay in this range, because not everything that ends one is watched.
const (
	MinRetry = 250 * time.Millisecond
	MaxRetry = 30 * time.Second
)

// Backoff returns a delay, from minimum to MaxRetry, that grows with the time already spent waiting.
func Backoff(since time.Time, minimum time.Duration) time.Duration {
	return min(max(time.Since(since)/4, minimum), MaxRetry)
}

// Sooner returns the shorter of two delays, where 0 means never.
func Sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Resource is a CrewMemory or a MemoryTenant.
type Resource interface {
	client.Object
	CommonStatus() *v1alpha1.Status
}

// Outcome is how one reconcile ended.
type Outcome struct {
	// Err says why the resource is not Ready. If it is nil, Ready has Reason and Message.
	Err     error
	Reason  string
	Message string
	// RequeueAfter, unless it is 0, is when there will be work to do even if nothing changes.
	RequeueAfter time.Duration
}

// Notice is an Event that is recorded only if a status write succeeds. The zero value records none.
type Notice struct {
	Event
	Message string
}

// StatusWriter is the only writer of status.
//
// Two controllers write a CrewMemory's status, each its own fields and conditions. Every write is conditional on the
// version that was read, so neither can undo the other's. After a conflict, the newer version starts a new reconcile.
type StatusWriter struct {
	Client client.StatusClient
	Events Recorder
	// MinRetry is the shortest delay before Finish retries a wait or a stall.
	MinRetry time.Duration
}

// Finish sets Ready, Reconciling and Stalled from an outcome, writes the status, and decides on the retry.
func (w StatusWriter) Finish(ctx context.Context, before, after Resource, outcome Outcome) (ctrl.Result, error) {
	if result, isInterrupted := Interrupted(outcome.Err); isInterrupted {
		return result, nil
	}
	setConditions(after, outcome)
	writeErr := w.Write(ctx, before, after, readyNotice(before, after, outcome))
	if err := errors.Join(IgnoreNotReady(outcome.Err), writeErr); err != nil {
		return ctrl.Result{}, err
	}
	var delay time.Duration
	if outcome.RequeueAfter != 0 {
		delay = max(outcome.RequeueAfter, MinRetry)
	}
	unready := meta.FindStatusCondition(after.CommonStatus().Conditions, Cause(outcome.Err).Condition)
	if unready != nil {
		delay = Sooner(delay, Backoff(unready.LastTransitionTime.Time, w.MinRetry))
	}
	return ctrl.Result{RequeueAfter: delay}, nil
}

// Interrupted reports whether err says nothing about the resource. The reconcile then ends with no status write.
func Interrupted(err error) (ctrl.Result, bool) {
	switch {
	case IsNamespaceTerminating(err):
		return ctrl.Result{}, true
	case IsStaleCache(err):
		return ctrl.Result{RequeueAfter: MinRetry}, true
	}
	return ctrl.Result{}, false
}

// Write patches the status if it has changed.
func (w StatusWriter) Write(ctx context.Context, before, after Resource, notice Notice) error {
	if equality.Semantic.DeepEqual(before, after) {
		return nil
	}
	// Patch a copy, because the reply would overwrite what the caller has yet to read.
	written := after.DeepCopyObject().(client.Object)
	switch err := w.Client.Status().Patch(ctx, written, lockedPatchFrom(before)); {
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		return nil
	case err != nil:
		return fmt.Errorf("write the status: %w", err)
	}
	if notice.Message != "" {
		w.Events.Record(ctx, written, notice.Event, "%s", notice.Message)
	}
	return nil
}

// SetCondition sets a condition for the resource's present generation.
func SetCondition(resource Resource, conditionType string, status metav1.ConditionStatus, reason, message string) {
	const maxMessageBytes = 2048
	meta.SetStatusCondition(&resource.CommonStatus().Conditions, metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: Truncate(message, maxMessageBytes),
		ObservedGeneration: resource.GetGeneration(),
	})
}

func setConditions(resource Resource, outcome Outcome) {
	status, cause := resource.CommonStatus(), Cause(outcome.Err)
	status.ObservedGeneration = resource.GetGeneration()
	// A condition is also removed when its reason changes. That resets its transition time, and so the backoff.
	for _, conditionType := range []string{v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled} {
		old := meta.FindStatusCondition(status.Conditions, conditionType)
		if old != nil && (cause.Condition != conditionType || cause.Reason != old.Reason) {
			meta.RemoveStatusCondition(&status.Conditions, conditionType)
		}
	}
	if outcome.Err == nil {
		SetCondition(resource, v1alpha1.ConditionReady, metav1.ConditionTrue, outcome.Reason, outcome.Message)
		return
	}
	SetCondition(resource, v1alpha1.ConditionReady, metav1.ConditionFalse, cause.Reason, cause.Message)
	if cause.Condition != "" {
		SetCondition(resource, cause.Condition, metav1.ConditionTrue, cause.Reason, cause.Message)
	}
}

// readyNotice returns the Event for a change of Ready's reason. A tenant does not announce the state of its engine,
// or each change of an engine would bring a thousand Events.
func readyNotice(before, after Resource, outcome Outcome) Notice {
	ready := meta.FindStatusCondition(after.CommonStatus().Conditions, v1alpha1.ConditionReady)
	from, to := before.CommonStatus().ReadyReason(), ready.Reason
	_, isCrew := after.(*v1alpha1.CrewMemory)
	switch {
	case from == to:
		return Notice{}
	case IsStalled(outcome.Err), to == v1alpha1.ReasonPodBlocked, to == v1alpha1.ReasonVolumeUnbound,
		isCrew && to == v1alpha1.ReasonDatabaseUnavailable:
		return Notice{Event{corev1.EventTypeWarning, to}, ready.Message}
	case isCrew && to == v1alpha1.ReasonHibernated:
		return Notice{Event{corev1.EventTypeNormal, to}, ready.Message}
	case isCrew && meansServing(to) && !meansServing(from):
		return Notice{Event{corev1.EventTypeNormal, outcome.Reason}, outcome.Message}
	}
	return Notice{}
}

// meansServing includes LoadingKeys, since an engine serves while it loads keys, as it does for every new tenant.
func meansServing(reason string) bool {
	return reason == v1alpha1.ReasonServing || reason == v1alpha1.ReasonLoadingKeys
}
