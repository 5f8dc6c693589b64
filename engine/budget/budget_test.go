package budget

import (
	"errors"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

func TestAnAccountHoldsUpOnlyItself(t *testing.T) {
	pool := NewPool(1600, time.Millisecond)
	stalled, other := pool.Account(), pool.Account()
	expect := func(want, got error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	bulk, othersBulk := stalled.Reservation(), other.Reservation()
	expect(nil, bulk.Estimate(t.Context(), 1e9))
	expect(record.ErrBusy, stalled.Reservation().Set(t.Context(), 101))
	for _, want := range []error{nil, nil, record.ErrBusy} {
		expect(want, stalled.Reservation().Set(t.Context(), 100))
	}
	expect(nil, other.Reservation().Set(t.Context(), 100))
	expect(nil, othersBulk.Estimate(t.Context(), 1e9))

	expect(record.ErrBusy, othersBulk.Cover(t.Context(), othersBulk.Largest()))
	expect(nil, bulk.Cover(t.Context(), bulk.Largest()))
	expect(record.ErrBusy, othersBulk.Set(t.Context(), 101))
	bulk.Release()
	expect(nil, othersBulk.Set(t.Context(), othersBulk.Largest()))
}
