package fair

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A machine runs made-up work on a scheduler, in a test's simulated time.
type machine struct {
	*scheduler
	t *testing.T

	counting sync.Mutex
	steps    map[string]int
}

// step is how long the made-up work runs between two calls of Yield.
const step = turnLength / 4

func simulate(t *testing.T, cores int, test func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		test(&machine{scheduler: newScheduler(cores), t: t, steps: map[string]int{}})
	})
}

// flood starts requests that never end, and returns once their tenant is busy. Each step first calls wait.
func (m *machine) flood(tenant string, requests int, wait func(context.Context)) {
	for range requests {
		ctx, end := m.begin(m.t.Context(), tenant)
		go func() {
			defer end()
			for Yield(ctx) == nil {
				wait(ctx)
				lasting(step)(ctx)
				m.counting.Lock()
				m.steps[tenant]++
				m.counting.Unlock()
			}
		}()
	}
	time.Sleep(3 * highDebt)
}

func onCore(context.Context) {}

// lasting returns a wait that takes so long, unless its context ends first.
func lasting(duration time.Duration) func(context.Context) {
	return func(ctx context.Context) {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
}

// request returns how long a short request waited for its turn.
func (m *machine) request(tenant string) time.Duration {
	ctx, end := m.begin(m.t.Context(), tenant)
	defer end()
	began := time.Now()
	if err := Yield(ctx); err != nil {
		m.t.Fatal(err)
	}
	return time.Since(began)
}

// wantAtOnce checks how many steps of each tenant are under way on average.
func (m *machine) wantAtOnce(want map[string]float64) {
	m.t.Helper()
	const period = 200 * time.Millisecond
	count := func() map[string]int {
		m.counting.Lock()
		defer m.counting.Unlock()
		return maps.Clone(m.steps)
	}
	time.Sleep(surveyEvery + watchEvery)
	before := count()
	time.Sleep(period)
	for tenant, after := range count() {
		got := float64(after-before[tenant]) * float64(step) / float64(period)
		if got < 0.95*want[tenant] || got > 1.05*want[tenant] {
			m.t.Errorf("%s has %.2f steps under way, want %.2f", tenant, got, want[tenant])
		}
	}
}

func TestALoneTenantHasAllTheCores(t *testing.T) {
	simulate(t, 4, func(m *machine) {
		m.flood("a", 16, onCore)
		m.wantAtOnce(map[string]float64{"a": 4})
	})
}

func TestBusyTenantsShareEquallyHoweverManyRequestsTheyHave(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.flood("a", 32, onCore)
		m.flood("b", 2, onCore)
		m.flood("c", 8, onCore)
		m.flood("d", 4, onCore)
		time.Sleep(2 * maxDebt)
		m.wantAtOnce(map[string]float64{"a": 0.5, "b": 0.5, "c": 0.5, "d": 0.5})
	})
}

func TestATenantGainsNothingByLongSteps(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.request("quiet")
		m.flood("short", 4, onCore)
		m.flood("long", 4, func(context.Context) { time.Sleep(19 * step) })
		m.wantAtOnce(map[string]float64{"short": 0.5, "long": 0.5 / 20})
	})
}

func TestBusyTenantsStandAsideOnlyForAFewQuietTurns(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		// Each of these quiet tenants has work under way for a quarter of the time.
		visit := func(tenant string) {
			for m.t.Context().Err() == nil {
				ctx, end := m.begin(m.t.Context(), tenant)
				_ = Yield(ctx)
				time.Sleep(40 * step)
				end()
				time.Sleep(120 * step)
			}
		}
		var visitors sync.WaitGroup
		m.t.Cleanup(visitors.Wait)
		visitors.Go(func() { visit("first") })
		m.flood("a", 4, onCore)
		m.wantAtOnce(map[string]float64{"a": 0.76})
		for _, tenant := range []string{"second", "third", "fourth"} {
			visitors.Go(func() { visit(tenant) })
			time.Sleep(40 * step)
		}
		m.wantAtOnce(map[string]float64{"a": 1})
	})
}

func TestACoreIsKeptWhileAQuietTenantIsActive(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.flood("a", 16, onCore)
		m.flood("b", 16, onCore)
		if waited := m.request("quiet"); waited != 0 {
			t.Errorf("the quiet tenant waited for %v", waited)
		}
		m.wantAtOnce(map[string]float64{"a": 0.5, "b": 0.5})
		m.mu.Lock()
		m.accounts["quiet"].debt.updated -= activeFor
		m.mu.Unlock()
		m.wantAtOnce(map[string]float64{"a": 1, "b": 1})
	})
}

// stall makes a tenant busy by one request that waits for the store.
func (m *machine) stall(tenant string, duration time.Duration) {
	ctx, end := m.begin(m.t.Context(), tenant)
	defer end()
	AwaitStore(ctx)
	time.Sleep(duration)
}

func TestATenantThatWasSlowedOnceIsSoonQuietAgain(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.request("slowed")
		for _, tenant := range []string{"a", "b"} {
			m.flood(tenant, 4, lasting(lapseAfter/2))
		}
		m.stall("slowed", 5*highDebt)
		var waited time.Duration
		for range 20 {
			waited = m.request("slowed")
			time.Sleep(highDebt / 2)
		}
		if waited != 0 {
			t.Errorf("it still waited for %v", waited)
		}
	})
}

func TestRoomIsKeptForATenantThatHasJustBecomeBusy(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.request("slowed")
		m.flood("a", 16, onCore)
		m.flood("b", 16, onCore)
		m.stall("slowed", 2*surveyEvery)
		m.mu.Lock()
		defer m.mu.Unlock()
		if !m.accounts["slowed"].isBusy(m.now()) || m.busyTurns[running] != 1 {
			t.Errorf("the other tenants have %d cores", m.busyTurns[running])
		}
	})
}

func TestOnlyABusyTenantBesideAQuietOneTakesShortSteps(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		want := func(tenant string, size int, isContended bool) {
			m.t.Helper()
			ctx, end := m.begin(m.t.Context(), tenant)
			defer end()
			time.Sleep(watchEvery)
			if got := StepSize(ctx, 80); got != size || m.isContended() != isContended {
				m.t.Errorf("%s takes steps of %d, and contention is %t", tenant, got, m.isContended())
			}
		}
		m.flood("a", 4, onCore)
		want("a", 80, false)
		m.request("quiet")
		want("a", 10, true)
		want("quiet", 80, true)
	})
}

func TestALongCommitDoesNotStarveOtherBusyTenants(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.request("quiet")
		m.flood("other", 4, onCore)
		m.stall("a", 10*highDebt)
		ctx, end := m.begin(m.t.Context(), "a")
		_ = Yield(ctx)
		go func() {
			defer end()
			for ctx.Err() == nil {
				AwaitStore(ctx)
				lasting(time.Millisecond)(ctx)
			}
		}()
		time.Sleep(lapsedFor)
		m.wantAtOnce(map[string]float64{"other": 1})
	})
}

func TestBusyTenantsLeaveHalfOfASmallLimit(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.limit(0.5)
		m.flood("a", 16, onCore)
		m.wantAtOnce(map[string]float64{"a": 2})
		if waited := m.request("quiet"); waited != 0 {
			t.Errorf("the quiet tenant waited for %v", waited)
		}
		m.wantAtOnce(map[string]float64{"a": 0.25})
	})
}

func TestWorkInTheStoreIsBoundedOnlyBesideOtherTenants(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		m.flood("a", 16, AwaitStore)
		m.wantAtOnce(map[string]float64{"a": 16})
	})
	simulate(t, 2, func(m *machine) {
		m.request("quiet")
		var most, present int
		var counting sync.Mutex
		add := func(change int) {
			counting.Lock()
			defer counting.Unlock()
			present += change
			most = max(most, present)
		}
		m.flood("a", 1, onCore)
		var writes sync.WaitGroup
		for range 16 {
			ctx, end := m.begin(m.t.Context(), "a")
			writes.Go(func() {
				defer end()
				_ = Yield(ctx)
				add(1)
				AwaitStore(ctx)
				time.Sleep(turnLength)
				add(-1)
			})
		}
		writes.Wait()
		if most != 1 {
			t.Errorf("a busy tenant had %d writes in the store at once", most)
		}
	})
}

func TestWorkThatNeverYieldsStopsNoOther(t *testing.T) {
	simulate(t, 1, func(m *machine) {
		ctx, end := m.begin(m.t.Context(), "a")
		defer end()
		_ = Yield(ctx)
		if waited := m.request("a"); waited == 0 || waited > 2*lapseAfter {
			t.Errorf("the next request waited for %v", waited)
		}
	})
}

func TestStepsThatOutlastTheirTurnsDoNotPileUp(t *testing.T) {
	simulate(t, 2, func(m *machine) {
		const long = 5 * lapseAfter
		m.request("quiet")
		m.flood("a", 16, lasting(long))
		for range 100 {
			time.Sleep(watchEvery)
			m.mu.Lock()
			count := m.accounts["a"].count
			m.mu.Unlock()
			if atOnce := count[running] + count[lapsed]; atOnce > 2 {
				t.Fatalf("%d steps are under way", atOnce)
			}
		}
	})
}

func TestWorkThatWaitsForItsClientHoldsNoTurn(t *testing.T) {
	simulate(t, 1, func(m *machine) {
		m.flood("a", 8, Pause)
		if waited := m.request("a"); waited != 0 {
			t.Errorf("the request waited for %v", waited)
		}
	})
}

func TestQueuedWorkStopsWhenItsClientHasGone(t *testing.T) {
	simulate(t, 1, func(m *machine) {
		first, endFirst := m.begin(m.t.Context(), "a")
		_ = Yield(first)
		limited, cancel := context.WithTimeout(m.t.Context(), turnLength)
		defer cancel()
		second, endSecond := m.begin(limited, "a")
		if err := Yield(second); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Yield returned %v", err)
		}
		endFirst()
		endSecond()
		time.Sleep(2 * activeFor)
		m.request("b")
		if len(m.accounts) != 1 || len(m.waiting)+len(m.holding)+m.busyTurns[running] != 0 {
			t.Errorf("%d accounts and %d turns are left", len(m.accounts), len(m.holding))
		}
	})
}
