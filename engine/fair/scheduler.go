package fair

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// turnLength is how long work runs before Yield lets other work have the core.
	turnLength = time.Millisecond
	// lapseAfter is how long work keeps its turn without a Yield. It is longer than most commits.
	lapseAfter = 20 * time.Millisecond
	// watchEvery is how often queued work is looked at while nothing else happens. Busy tenants may owe that
	// much rest, so that they lose nothing by it.
	watchEvery = 5 * time.Millisecond
	// activeFor is how long room is kept for a tenant after its last work. Crews think between their recalls.
	activeFor = time.Minute
	// surveyEvery bounds how often all the accounts are read.
	surveyEvery = 100 * time.Millisecond
)

// A scheduler gives turns on the cores:
//
//   - A quiet tenant's work runs at once, on up to all of them.
//   - Busy tenants take turns, and together leave one core free while any quiet tenant is active.
//     With less than two cores, they leave half of the time.
//   - Unless it is alone, one busy tenant has work on all the cores but one at most, counting work that is in the
//     store. That also bounds its load on the disk and the database.
type scheduler struct {
	cores   int
	started time.Time

	// mu guards the fields below, and those of every account and work. No other lock is taken under it.
	mu       sync.Mutex
	accounts map[string]*account
	// waiting has the accounts with queued work, in the order of their turns.
	waiting []*account
	// holding has the work that is running or in the store, oldest first.
	holding []*work
	// metered counts the running turns of busy tenants.
	metered int
	// rest is how long busy tenants must stand back for each unit of time that they run, and restEnds is when
	// they have done so.
	rest     float64
	restEnds time.Duration
	// hasQuiet means that some active tenant was not busy at the last survey.
	hasQuiet bool
	surveyed time.Duration
	// isWatching means that watch is due to run.
	isWatching bool
}

func newScheduler(cores int) *scheduler {
	return &scheduler{cores: cores, started: time.Now(), accounts: map[string]*account{}}
}

func (s *scheduler) limit(cores float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rest = max(0, 2/min(cores, float64(s.cores))-1)
}

func (s *scheduler) now() time.Duration { return time.Since(s.started) }

func (s *scheduler) begin(ctx context.Context, tenant string) (context.Context, func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.accounts[tenant]
	if a == nil {
		a = &account{}
		s.accounts[tenant] = a
		s.hasQuiet = true
	}
	a.count[paused]++
	w := &work{scheduler: s, account: a}
	return context.WithValue(WithTenant(ctx, tenant), workKey{}, w), func() { s.leaveCore(w, ended) }
}

// awaitTurn returns once the work has a turn, has ended, or should stop.
func (s *scheduler) awaitTurn(ctx context.Context, w *work) {
	if granted := s.enqueue(w); granted != nil {
		select {
		case <-granted:
		case <-ctx.Done():
			s.leaveCore(w, paused)
		}
	}
}

// enqueue returns nil if there is no need to wait.
func (s *scheduler) enqueue(w *work) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(w, queued)
	s.serve()
	if w.state == queued && w.granted == nil {
		w.granted = make(chan struct{})
	}
	return w.granted
}

func (s *scheduler) leaveCore(w *work, to state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(w, to)
	s.serve()
}

// set needs the lock. It is the one place where work changes its state.
func (s *scheduler) set(w *work, to state) {
	from := w.state
	if from == to || from == ended {
		return
	}
	s.exit(w)
	a, now := w.account, s.now()
	a.move(from, to, now)
	w.state, w.since = to, now
	switch to {
	case queued:
		if from == inStore && now-w.admitted < lapseAfter {
			a.resuming = append(a.resuming, w)
		} else {
			a.queue = append(a.queue, w)
		}
		if a.count[queued] == 1 {
			s.waiting = append(s.waiting, a)
		}
	case running:
		w.turnEnds.Store(int64(now + turnLength))
		w.isMetered = a.isBusy(now)
		if w.isMetered {
			s.metered++
		}
		s.holding = append(s.holding, w)
	case inStore:
		s.holding = append(s.holding, w)
	}
}

// exit needs the lock. It undoes what set did for the work's present state.
func (s *scheduler) exit(w *work) {
	a := w.account
	switch w.state {
	case queued:
		a.resuming, a.queue = without(a.resuming, w), without(a.queue, w)
		// A tenant that has more work goes to the back.
		s.waiting = without(s.waiting, a)
		if a.count[queued] > 1 {
			s.waiting = append(s.waiting, a)
		}
		if w.granted != nil {
			close(w.granted)
			w.granted = nil
		}
	case running, inStore:
		w.turnEnds.Store(0)
		if w.isMetered {
			w.isMetered = false
			s.metered--
			s.restAfter(w.since)
		}
		s.holding = without(s.holding, w)
	}
}

// restAfter needs the lock. It is for the end of a busy tenant's turn.
func (s *scheduler) restAfter(began time.Duration) {
	if s.rest > 0 && s.hasQuiet && len(s.accounts) > 1 {
		s.restEnds = max(s.restEnds, began) + time.Duration(float64(s.now()-began)*(1+s.rest))
	}
}

// serve needs the lock. It gives every turn that can be given.
func (s *scheduler) serve() {
	now := s.now()
	s.survey(now)
	for {
		i := slices.IndexFunc(s.waiting, func(a *account) bool { return s.mayRun(a, now) })
		if i < 0 {
			break
		}
		a := s.waiting[i]
		w := a.next()
		if len(a.resuming) == 0 {
			w.admitted = now
		}
		s.set(w, running)
	}
	if len(s.waiting) > 0 && !s.isWatching {
		s.isWatching = true
		time.AfterFunc(watchEvery, s.watch)
	}
}

func (s *scheduler) mayRun(a *account, now time.Duration) bool {
	allButOne := max(1, s.cores-1)
	switch {
	case len(s.accounts) == 1 || !a.isBusy(now):
		return a.count[running] < s.cores
	case a.count[running] >= allButOne:
		return false
	case a.count[running]+a.count[inStore] >= allButOne && len(a.resuming) == 0:
		return false
	case s.hasQuiet:
		return s.metered < allButOne && now+watchEvery >= s.restEnds
	}
	return s.metered < s.cores
}

// survey needs the lock. It forgets the tenants that are no longer active, and looks for a quiet one.
func (s *scheduler) survey(now time.Duration) {
	if now-s.surveyed < surveyEvery {
		return
	}
	s.surveyed = now
	s.hasQuiet = false
	for tenant, a := range s.accounts {
		if a.underWay()+a.count[paused] == 0 && now-a.updated > activeFor {
			delete(s.accounts, tenant)
		} else if !s.hasQuiet && !a.isBusy(now) {
			s.hasQuiet = true
		}
	}
}

// watch runs while work is queued, and takes the turns that have lapsed.
func (s *scheduler) watch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isWatching = false
	for len(s.holding) > 0 && s.now()-s.holding[0].since >= lapseAfter {
		s.set(s.holding[0], lapsed)
	}
	s.serve()
}
