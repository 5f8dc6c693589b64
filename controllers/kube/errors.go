// Package kube is how the reconcilers use the API server. It reads and applies the operator's objects, classifies
// errors, writes status and records Events.
//
// A step of a reconcile ends in success, or in one of three classes of error:
//
//   - Waiting: time will probably put things right. It shows as the condition Reconciling.
//   - Stalled: a person must act. It shows as the condition Stalled.
//   - Any other error is a failure, which is logged and retried with backoff.
package kube

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// NotReadyError is an expected reason for a resource not to be Ready.
type NotReadyError struct {
	// Condition is Reconciling or Stalled. It is empty for hibernation, which lasts until the spec changes.
	Condition string
	Reason    string
	Message   string
}

func (e *NotReadyError) Error() string { return e.Message }

// Waiting returns an error that time will probably put right.
func Waiting(reason, format string, args ...any) error {
	return &NotReadyError{v1alpha1.ConditionReconciling, reason, fmt.Sprintf(format, args...)}
}

// Stalled returns an error on which a person must act. The message says how.
func Stalled(reason, format string, args ...any) error {
	return &NotReadyError{v1alpha1.ConditionStalled, reason, fmt.Sprintf(format, args...)}
}

// NotServing says that a CrewMemory's engine is hibernated, or has not answered yet.
func NotServing(crew *v1alpha1.CrewMemory) error {
	if crew.IsHibernated() {
		message := fmt.Sprintf("CrewMemory %s is hibernated; raise its replicas to wake it", crew.Name)
		return &NotReadyError{Reason: v1alpha1.ReasonHibernated, Message: message}
	}
	return Waiting(v1alpha1.ReasonEngineStarting, "CrewMemory %s is not serving yet; its status says why", crew.Name)
}

// Cause returns how an error is shown in the conditions. For nil it returns the zero value.
func Cause(err error) NotReadyError {
	if err == nil {
		return NotReadyError{}
	}
	if expected, isExpected := errors.AsType[*NotReadyError](err); isExpected {
		return *expected
	}
	if apierrors.IsInvalid(err) {
		message := "correct the spec, as the API server refuses what it leads to: " + err.Error()
		return NotReadyError{v1alpha1.ConditionStalled, v1alpha1.ReasonSpecRefused, message}
	}
	return NotReadyError{v1alpha1.ConditionReconciling, v1alpha1.ReasonReconcileFailed, err.Error()}
}

// IsFailure reports whether err is an error that is neither a wait nor a stall.
func IsFailure(err error) bool { return Cause(err).Reason == v1alpha1.ReasonReconcileFailed }

// IsStalled reports whether a person must act on err.
func IsStalled(err error) bool { return Cause(err).Condition == v1alpha1.ConditionStalled }

// IgnoreNotReady returns err if it is a failure, and otherwise nil.
func IgnoreNotReady(err error) error {
	if IsFailure(err) {
		return err
	}
	return nil
}

// MostSevere picks the error to report for independent steps: the first failure, or else the first stall,
// or else the first wait.
func MostSevere(errs ...error) error {
	return slices.MaxFunc(errs, func(a, b error) int { return severity(a) - severity(b) })
}

func severity(err error) int {
	switch {
	case err == nil:
		return 0
	case IsFailure(err):
		return 3
	case IsStalled(err):
		return 2
	}
	return 1
}

var errNamespaceTerminating = errors.New("the namespace is being deleted")

// IsNamespaceTerminating reports whether a write was refused because its namespace is being deleted.
// The resource is about to go too, so there is nothing to report.
func IsNamespaceTerminating(err error) bool {
	return errors.Is(err, errNamespaceTerminating) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// IsStaleCache reports whether a write was refused because it was based on an outdated read.
func IsStaleCache(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}
