package budget_test

import (
	"errors"
	"testing"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
)

type cacheSize int64

func (c *cacheSize) Resize(bytes int64) { *c = cacheSize(bytes) }

func TestAReservationWaitsForTheTenantThatIsClosedForIt(t *testing.T) {
	var cache cacheSize
	var idle, busy budget.Charges
	tracker := budget.NewTracker(100, &cache)
	tracker.Set(&idle, budget.ForIndex, 70)
	var shortfalls []int64
	isReserved, err := tracker.Reserve(t.Context(), &busy, budget.ForWrites, 50, func(bytes int64) {
		shortfalls = append(shortfalls, tracker.Shortfall(&busy, bytes))
		if len(shortfalls) == 1 {
			tracker.BeginClose(&idle)
		} else {
			tracker.ReleaseAll(&idle)
		}
	})
	if !isReserved || err != nil || busy.Total() != 50 || idle.Total() != 0 || cache != 50 {
		t.Errorf("got %v, %v, with charges %d and %d, and %d left", isReserved, err, busy.Total(), idle.Total(), cache)
	}
	if len(shortfalls) != 2 || shortfalls[0] != 20 || shortfalls[1] > 0 {
		t.Errorf("the shortfalls were %v; want 20, and then none once a tenant is closing", shortfalls)
	}
}

func TestAReservationThatCannotSucceedDoesNotWait(t *testing.T) {
	for name, c := range map[string]struct {
		purpose      budget.Purpose
		bytes        int64
		isClosing    bool
		wantReserved bool
		wantErr      error
	}{
		"a write up to the limit":     {purpose: budget.ForWrites, bytes: 100, wantReserved: true},
		"a write past it":             {purpose: budget.ForWrites, bytes: 101, wantErr: record.ErrMemoryFull},
		"a load half as far again":    {purpose: budget.ForIndex, bytes: 150, wantReserved: true},
		"a load past that":            {purpose: budget.ForIndex, bytes: 151, wantErr: record.ErrMemoryFull},
		"a write to a closing tenant": {purpose: budget.ForWrites, bytes: 1, isClosing: true},
	} {
		var charges budget.Charges
		tracker := budget.NewTracker(100, new(cacheSize))
		if c.isClosing {
			tracker.BeginClose(&charges)
		}
		makeRoom := func(int64) { t.Fatalf("%s: it waits", name) }
		isReserved, err := tracker.Reserve(t.Context(), &charges, c.purpose, c.bytes, makeRoom)
		if isReserved != c.wantReserved || !errors.Is(err, c.wantErr) {
			t.Errorf("%s: got %v, %v", name, isReserved, err)
		}
	}
}
