package room

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/kube"
)

// calmIntervals is for how many intervals no pod may thrash before the condition goes. An engine goes on saying so for
// some minutes by itself. This bridges the time between two questions to it, and an answer that is missed.
const calmIntervals = 3

var memoryTooSmall = Shortage{v1alpha1.ReasonMemoryTooSmall,
	"the active tenants do not fit in memory together, so the engine keeps closing and loading them, which makes " +
		"their requests slow; raise resources.limits.memory, or move tenants to another CrewMemory"}

// Thrashing keeps one CrewMemory's condition Thrashing. The zero value is for one that has not been looked at.
type Thrashing struct {
	// seenAt is when a pod last said that it thrashes, and askedAt when all the pods were last asked.
	seenAt, askedAt time.Time
}

// Observation is what a reconcile can tell of thrashing.
type Observation struct {
	Now time.Time
	// IsThrashing is the word of the pod that was probed.
	IsThrashing bool
	// AskOthers reports whether another pod thrashes. That costs requests, so it is called once in each Interval.
	AskOthers func() bool
	Interval  time.Duration
}

// Report sets or removes the condition.
func (t *Thrashing) Report(ctx context.Context, events kube.Recorder, crew *v1alpha1.CrewMemory, seen Observation) {
	var shortage Shortage
	if t.observe(crew, seen) {
		shortage = memoryTooSmall
	}
	report(ctx, events, crew, v1alpha1.ConditionThrashing, shortage)
}

func (t *Thrashing) observe(crew *v1alpha1.CrewMemory, seen Observation) (isThrashing bool) {
	isFirst := t.askedAt.IsZero()
	isThrashing = seen.IsThrashing
	if isFirst || seen.Now.Sub(t.askedAt) >= seen.Interval {
		t.askedAt = seen.Now
		isThrashing = isThrashing || seen.AskOthers()
	}
	switch {
	case crew.IsHibernated():
		t.seenAt = time.Time{}
	// An operator that has just started goes on from the status.
	case isThrashing, isFirst && meta.IsStatusConditionTrue(crew.Status.Conditions, v1alpha1.ConditionThrashing):
		t.seenAt = seen.Now
	}
	return seen.Now.Sub(t.seenAt) < calmIntervals*seen.Interval
}
