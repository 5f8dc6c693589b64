package cli

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

const pollInterval = 250 * time.Millisecond

// readiness is a resource's Ready condition.
type readiness struct {
	Ready   metav1.ConditionStatus `json:"ready"`
	Reason  string                 `json:"reason"`
	Message string                 `json:"message"`
}

// readinessOf ignores a condition that was written for an earlier spec, or before the resource was deleted.
func readinessOf(resource metav1.Object, status v1alpha1.Status) readiness {
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	isCurrent := ready != nil && status.ObservedGeneration >= resource.GetGeneration()
	if resource.GetDeletionTimestamp() != nil && (!isCurrent || ready.Status == metav1.ConditionTrue) {
		return readiness{metav1.ConditionFalse, "Terminating", "it is being deleted"}
	}
	if !isCurrent {
		return readiness{metav1.ConditionUnknown, "Pending", "the operator has not yet seen this spec"}
	}
	return readiness{ready.Status, ready.Reason, ready.Message}
}

func (r readiness) isReady() bool { return r.Ready == metav1.ConditionTrue }

func (r readiness) String() string { return r.Reason + ": " + r.Message }

// brief leaves out the message of a ready resource, which names nothing to wait for or to do.
func (r readiness) brief() string {
	if r.isReady() {
		return r.Reason
	}
	return r.String()
}

// withReadiness adds to an error why the tenant is not ready, if it is not.
func withReadiness(err error, tenant *v1alpha1.MemoryTenant) error {
	if state := readinessOf(tenant, tenant.Status.Status); !state.isReady() {
		return fmt.Errorf("%w; MemoryTenant %s is not ready (%s)", err, tenant.Name, state)
	}
	return err
}

// backupFailure returns the condition BackedUp if it is false, and otherwise nil.
func backupFailure(crew *v1alpha1.CrewMemory) *metav1.Condition {
	if !meta.IsStatusConditionFalse(crew.Status.Conditions, v1alpha1.ConditionBackedUp) {
		return nil
	}
	return meta.FindStatusCondition(crew.Status.Conditions, v1alpha1.ConditionBackedUp)
}

// explainIfTrue returns the reason and the message of a condition, or "" if it is not true.
func explainIfTrue(status v1alpha1.Status, conditionType string) string {
	found := meta.FindStatusCondition(status.Conditions, conditionType)
	if found == nil || found.Status != metav1.ConditionTrue {
		return ""
	}
	return found.Reason + ": " + found.Message
}

// poll calls isDone until it returns true or an error. A timeout of 0 means no limit.
func poll(ctx context.Context, timeout time.Duration, isDone wait.ConditionWithContextFunc) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if timeout > 0 {
		// This is not a deadline, because client-go would report one as an error of its rate limiter.
		timer := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("timed out after %s", timeout)) })
		defer timer.Stop()
	}
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, isDone)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
