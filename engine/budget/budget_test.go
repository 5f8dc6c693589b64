package budget

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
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

func TestManyAccountsTogetherLeaveRoomForASmallReservation(t *testing.T) {
	for _, size := range []int64{1000, 700, 300, 100} {
		pool := NewPool(16000, 0)
		for range 8 {
			noisy := pool.Account()
			for _, bytes := range []int64{pool.Largest(), size} {
				for noisy.Reservation().Set(t.Context(), bytes) == nil {
					continue
				}
			}
		}
		if err := pool.Account().Reservation().Set(t.Context(), size/2); err != nil {
			t.Errorf("beside reservations of %d bytes: %v", size, err)
		}
	}
}

func TestAReservationDoesNotWaitBehindAnotherAccountsLargerOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(1600, time.Second)
		stalled, greedy := pool.Account().Reservation(), pool.Account().Reservation()
		quiet := pool.Account().Reservation()
		if err := stalled.Set(t.Context(), stalled.Share()); err != nil {
			t.Fatal(err)
		}
		waited := make(chan error)
		go func() { waited <- greedy.Set(t.Context(), greedy.Largest()) }()
		synctest.Wait()
		if err := quiet.Set(t.Context(), 200); err != nil {
			t.Error(err)
		}
		quiet.Release()
		stalled.Release()
		if err := <-waited; err != nil || pool.Reserved() != pool.Largest() {
			t.Errorf("the larger one got %v, and %d bytes are reserved", err, pool.Reserved())
		}
	})
}

func TestOverlappingReservationsOfOneAccountDoNotStarveAnothersLargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(1600, time.Second)
		noisy := pool.Account()
		// Each of the noisy account's reservations begins before the last has ended.
		var noise sync.WaitGroup
		defer noise.Wait()
		for i := range 3 {
			noise.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				r := noisy.Reservation()
				defer r.Release()
				for range 500 {
					_ = r.Set(t.Context(), 200)
					time.Sleep(3 * time.Millisecond)
				}
			})
		}
		time.Sleep(10 * time.Millisecond)
		large := pool.Account().Reservation()
		defer large.Release()
		if err := large.Set(t.Context(), pool.Largest()); err != nil {
			t.Error(err)
		}
	})
}
