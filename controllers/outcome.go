package controllers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// Not everything that ends a wait or a stall raises an event, so both are looked at again.
const (
	soonestRetry = 250 * time.Millisecond
	latestRetry  = 30 * time.Second
)

// A pass ends in success or in one of three classes of error: waiting, stalled, and any other,
// which is a failure that is logged and retried with backoff. notReadyError is the first two.
type notReadyError struct {
	condition, reason, message string
}

func (e *notReadyError) Error() string { return e.message }

// waiting means that time will probably put things right.
func waiting(reason, format string, args ...any) error {
	return &notReadyError{v1alpha1.ConditionReconciling, reason, fmt.Sprintf(format, args...)}
}

// stalled means that a person must act. The message says how.
func stalled(reason, format string, args ...any) error {
	return &notReadyError{v1alpha1.ConditionStalled, reason, fmt.Sprintf(format, args...)}
}

// An outcome is the end of one pass over a resource.
type outcome struct {
	before, after client.Object
	// status points into after.
	status *v1alpha1.Status
	// The reason and message of Ready, if err is nil.
	reason, message string
	err             error
}

// report is the only writer of status, and the only place that decides on a retry.
func (c cluster) report(ctx context.Context, o outcome) (ctrl.Result, error) {
	if apierrors.IsConflict(o.err) || apierrors.IsAlreadyExists(o.err) {
		return ctrl.Result{RequeueAfter: soonestRetry}, nil // the cache was behind, which is no news
	}
	var failure error
	cause, expected := errors.AsType[*notReadyError](o.err)
	if o.err != nil && !expected {
		failure = o.err
		cause = &notReadyError{v1alpha1.ConditionReconciling, v1alpha1.ReasonReconcileFailed, o.err.Error()}
	}
	o.setConditions(cause)
	if !equality.Semantic.DeepEqual(o.before, o.after) {
		err := c.Status().Patch(ctx, o.after, client.MergeFromWithOptions(o.before, client.MergeFromWithOptimisticLock{}))
		// After a conflict, the newer version brings a pass of its own.
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			failure = errors.Join(failure, fmt.Errorf("write the status: %w", err))
		}
	}
	if failure != nil || cause == nil {
		return ctrl.Result{}, failure
	}
	// The longer one cause has lasted, the less often it is checked.
	lasted := time.Since(meta.FindStatusCondition(o.status.Conditions, cause.condition).LastTransitionTime.Time)
	return ctrl.Result{RequeueAfter: min(max(lasted/4, soonestRetry), latestRetry)}, nil
}

func (o outcome) setConditions(cause *notReadyError) {
	o.status.ObservedGeneration = o.after.GetGeneration()
	set := func(conditionType string, status metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&o.status.Conditions, metav1.Condition{
			Type: conditionType, Status: status, Reason: reason, Message: message, ObservedGeneration: o.status.ObservedGeneration,
		})
	}
	for _, conditionType := range []string{v1alpha1.ConditionReconciling, v1alpha1.ConditionStalled} {
		old := meta.FindStatusCondition(o.status.Conditions, conditionType)
		if old != nil && (cause == nil || cause.condition != conditionType || cause.reason != old.Reason) {
			meta.RemoveStatusCondition(&o.status.Conditions, conditionType)
		}
	}
	if cause == nil {
		set(v1alpha1.ConditionReady, metav1.ConditionTrue, o.reason, o.message)
		return
	}
	set(v1alpha1.ConditionReady, metav1.ConditionFalse, cause.reason, cause.message)
	set(cause.condition, metav1.ConditionTrue, cause.reason, cause.message)
}
