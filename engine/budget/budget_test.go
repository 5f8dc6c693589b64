package budget

import (
	"errors"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

func TestALargeLoanHoldsUpOnlyLargeOnes(t *testing.T) {
	pool := NewPool(1600, time.Millisecond)
	bulk, second, search := pool.Loan(), pool.Loan(), pool.Loan()
	if err := errors.Join(bulk.Set(t.Context(), 1e9), search.Set(t.Context(), 100)); err != nil {
		t.Fatal(err)
	}
	if err := second.Set(t.Context(), 101); !errors.Is(err, record.ErrBusy) {
		t.Errorf("got %v, want ErrBusy", err)
	}
	bulk.Release()
	if err := second.Set(t.Context(), 101); err != nil {
		t.Error(err)
	}
}
