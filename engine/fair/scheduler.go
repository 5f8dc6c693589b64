package fair

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// turnLength is how long work runs before Yield lets other work have the core.
	turnLength = 250 * time.Microsecond
	// lapseAfter is how long work keeps its turn without a Yield. It is longer than most commits.
	lapseAfter = 40 * time.Millisecond
	// watchEvery is how often queued work is looked at while nothing else happens. Busy tenants may owe that
	// much rest, so that they lose nothing by it.
	watchEvery = 5 * time.Millisecond
	// lapsedFor is how long lapsed work keeps its tenant from starting more, as it may be running after all.
	// It is also how long work that never yields can take a turn again by going back to the store.
	lapsedFor = 250 * time.Millisecond
	// keepPlaceFor is how long work may go to the store and back without going behind its tenant's other work.
	keepPlaceFor = 20 * time.Millisecond
	// standAsideShare is the most of their time that busy tenants give up to stand aside for quiet ones.
	standAsideShare = 1.0 / 3
	// activeFor is how long room is kept for a tenant after its last work. Crews think between their recalls.
	activeFor = time.Minute
	// contendedFor is how long the cores count as contended after a busy tenant's turn beside a quiet one.
	contendedFor = time.Second
	// surveyEvery bounds how often all the accounts are read.
	surveyEvery = 100 * time.Millisecond
)

// A scheduler gives turns on the cores. Work that is in the store counts as being on one in the last two rules,
// which bounds the load on the disk and the database too.
//
//   - A quiet tenant's work runs at once, on up to all the cores. So does that of a tenant that is alone.
//   - Busy tenants get equal time, and none gets all the cores.
//   - While any quiet tenant is active, busy tenants leave a core free, or half of the time if there are less than
//     two. They leave another for each quiet turn, as the collector and the kernel work for them on the free one.
type scheduler struct {
	cores   int
	started time.Time

	// mu guards the fields below, and those of every account and work. No other lock is taken under it.
	mu       sync.Mutex
	accounts map[string]*account
	// waiting has the accounts with queued work.
	waiting []*account
	// served is that of the last busy account to get a turn. No account saves up time by falling behind it.
	served time.Duration
	// holding has the work that is running or in the store, oldest first.
	holding []*work
	// busyTurns counts those of them that are busy tenants', by their state, and quietTurns counts the others.
	busyTurns  [states]int
	quietTurns debt
	// rest is how long busy tenants must stand back for each unit of time that they run, and restEnds is when
	// they have done so.
	rest     float64
	restEnds time.Duration
	// hasQuiet means that some active tenant was quiet at the last survey, or could soon be again.
	hasQuiet       bool
	surveyed       time.Duration
	contendedUntil time.Duration
	// isWatching means that watch is due to run.
	isWatching bool
}

func newScheduler(cores int) *scheduler {
	return &scheduler{
		cores: cores, started: time.Now(), accounts: map[string]*account{}, quietTurns: debt{rate: standAsideShare},
	}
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
		a = newAccount()
		s.accounts[tenant] = a
		s.hasQuiet = true
	}
	a.count[paused]++
	w := &work{scheduler: s, account: a}
	return context.WithValue(WithTenant(ctx, tenant), workKey{}, w), func() { s.leaveCore(w, ended) }
}

func (s *scheduler) parallelism() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.accounts) <= 1 {
		return s.cores
	}
	return max(1, s.cores-s.busyTurns[running]-s.busyTurns[inStore])
}

func (s *scheduler) mustGiveWay(a *account) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return a.isBusy(s.now()) && s.isBesideQuiet()
}

func (s *scheduler) isContended() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now() < s.contendedUntil
}

// awaitTurn returns once the work has a turn, has ended, or should stop.
func (s *scheduler) awaitTurn(ctx context.Context, w *work) {
	granted, resumesBesideOthers := s.enqueue(w)
	if granted != nil {
		select {
		case <-granted:
		case <-ctx.Done():
			s.leaveCore(w, paused)
		}
	} else if resumesBesideOthers {
		// The thread that watches the network runs the goroutine that it wakes, and for 10 ms or more no other
		// takes its place. This starts one, so that new requests are seen meanwhile.
		runtime.Gosched()
	}
	if w.givesWay.Load() {
		yieldThread()
	}
}

// enqueue returns no channel if there is no need to wait.
func (s *scheduler) enqueue(w *work) (granted <-chan struct{}, resumesBesideOthers bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	resumesBesideOthers = w.state != running && len(s.accounts) > 1
	s.set(w, queued)
	s.serve()
	if w.state == queued && w.granted == nil {
		w.granted = make(chan struct{})
	}
	return w.granted, resumesBesideOthers
}

func (s *scheduler) leaveCore(w *work, to state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A commit cannot wait for a turn between its statements. A long one stays lapsed, so that other tenants get turns.
	if to == inStore && w.state == lapsed && s.now()-w.admitted >= lapsedFor {
		return
	}
	s.set(w, to)
	s.serve()
}

// set needs the lock. It is the one place where work changes its state.
func (s *scheduler) set(w *work, to state) {
	from := w.state
	if from == to || from == ended {
		return
	}
	a, now := w.account, s.now()
	s.exit(w, now)
	a.move(from, to, now)
	w.state, w.since = to, now
	switch to {
	case queued:
		if from == inStore && now-w.admitted < keepPlaceFor {
			a.resuming = append(a.resuming, w)
		} else {
			a.queue = append(a.queue, w)
		}
		if a.count[queued] == 1 {
			a.served = max(a.served, s.served)
			s.waiting = append(s.waiting, a)
		}
	case running:
		w.turnEnds.Store(int64(now + turnLength))
		s.beginTurn(w, now)
	case inStore:
		s.beginTurn(w, now)
	case lapsed:
		a.lastLapse = now
	}
}

// exit needs the lock. It undoes what set did for the work's present state.
func (s *scheduler) exit(w *work, now time.Duration) {
	a := w.account
	switch w.state {
	case queued:
		a.resuming, a.queue = without(a.resuming, w), without(a.queue, w)
		if a.count[queued] == 1 {
			s.waiting = without(s.waiting, a)
		}
		if w.granted != nil {
			close(w.granted)
			w.granted = nil
		}
	case running, inStore:
		s.endTurn(w, now)
	}
}

func (s *scheduler) beginTurn(w *work, now time.Duration) {
	s.holding = append(s.holding, w)
	w.isBusy = w.account.isBusy(now)
	w.givesWay.Store(w.isBusy && s.isBesideQuiet())
	if w.givesWay.Load() {
		s.contendedUntil = now + contendedFor
	}
	if w.isBusy {
		s.busyTurns[w.state]++
		s.served = max(s.served, w.account.served)
	} else {
		s.quietTurns.add(1, now)
	}
}

func (s *scheduler) endTurn(w *work, now time.Duration) {
	s.holding = without(s.holding, w)
	w.turnEnds.Store(0)
	if !w.isBusy {
		s.quietTurns.add(-1, now)
		return
	}
	s.busyTurns[w.state]--
	ran := now - w.since
	w.account.served += ran
	if s.rest > 0 && w.state == running && w.givesWay.Load() {
		s.restEnds = max(s.restEnds, w.since) + time.Duration(float64(ran)*(1+s.rest))
	}
}

func (s *scheduler) isBesideQuiet() bool { return s.hasQuiet && len(s.accounts) > 1 }

// serve needs the lock. It gives every turn that can be given.
func (s *scheduler) serve() {
	now := s.now()
	s.survey(now)
	for a := s.nextAccount(now); a != nil; a = s.nextAccount(now) {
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

// nextAccount returns the least served of those that may run, or nil.
func (s *scheduler) nextAccount(now time.Duration) (next *account) {
	for _, a := range s.waiting {
		if (next == nil || a.served < next.served) && s.mayRun(a, now) {
			next = a
		}
	}
	return next
}

func (s *scheduler) mayRun(a *account, now time.Duration) bool {
	allButOne := max(1, s.cores-1)
	switch {
	case len(s.accounts) == 1 || !a.isBusy(now):
		return a.count[running] < s.cores
	case a.count[running] >= allButOne, a.count[lapsed] > allButOne && now-a.lastLapse < lapsedFor:
		return false
	case a.count[running]+a.count[inStore] >= allButOne && len(a.resuming) == 0:
		return false
	case !s.hasQuiet:
		return s.busyTurns[running] < s.cores
	}
	used := s.busyTurns[running] + s.busyTurns[inStore]
	if !s.quietTurns.isHigh(now) {
		used += s.quietTurns.underWay
	}
	return used < allButOne && now+watchEvery >= s.restEnds
}

// survey needs the lock. It forgets the tenants that are no longer active, and looks for a quiet one.
func (s *scheduler) survey(now time.Duration) {
	if now-s.surveyed < surveyEvery {
		return
	}
	s.surveyed = now
	s.hasQuiet = false
	for tenant, a := range s.accounts {
		if a.isGone(now, activeFor) {
			delete(s.accounts, tenant)
		} else if !s.hasQuiet && a.needsRoom(now) {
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
