package postgres

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
)

// growthDelay is how long the pool stays small after a refusal, and between steps when it cannot see the limit.
const growthDelay = 5 * time.Second

// A lane is a kind of work.
type lane int

const (
	// readLane is for short work that waits for no lock, standby or caller. It may use every connection.
	readLane lane = iota
	// writeLane leaves a quarter of the connections for reads, as all commits may be waiting for a standby.
	writeLane
	// scanLane is for transactions that wait for their callers, and has half of the connections.
	scanLane
)

// shares decides how many connections there may be, and whose turn it is to use one.
//
// Replicas share a database's limit as tenants share [fair.Slots]: each holds no more than it leaves free. That needs
// no agreement among them, and leaves room for one that starts.
type shares struct {
	all, writes, scans *fair.Slots
	most               int
	log                *slog.Logger
	// waitingScans counts those that wait for their lane.
	waitingScans atomic.Int64

	// mu guards the fields below. Only the locks of the slots are taken under it.
	mu             sync.Mutex
	size, scanning int
	nextGrowth     time.Time
}

func newShares(most int, log *slog.Logger) *shares {
	s := &shares{all: fair.NewSlots(0), writes: fair.NewSlots(0), scans: fair.NewSlots(0), most: most, log: log}
	s.update(func() { s.size = most })
	return s
}

// acquire waits for the turn of the context's tenant. The caller must call release once.
func (s *shares) acquire(ctx context.Context, l lane) (release func(), err error) {
	leaveLane := func() {}
	switch l {
	case writeLane:
		leaveLane, err = s.writes.Acquire(ctx)
	case scanLane:
		leaveLane, err = s.enterScans(ctx)
		// A tenant's scans do not count against its requests, which would otherwise wait for them in a small pool.
		ctx = fair.WithTenant(ctx, fair.Tenant(ctx)+"/scans")
	}
	if err != nil {
		return nil, err
	}
	leave, err := s.all.Acquire(ctx)
	if err != nil {
		leaveLane()
		return nil, err
	}
	return func() {
		leave()
		leaveLane()
	}, nil
}

func (s *shares) enterScans(ctx context.Context) (leave func(), err error) {
	s.waitingScans.Add(1)
	release, err := s.scans.Acquire(ctx)
	s.waitingScans.Add(-1)
	if err != nil {
		return nil, err
	}
	s.update(func() { s.scanning++ })
	return func() {
		s.update(func() { s.scanning-- })
		release()
	}, nil
}

// update makes a change under the lock, and then sizes the slots.
func (s *shares) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.size
	change()
	s.size = min(max(s.size, 1), s.most)
	if before == s.most && s.size < before {
		s.log.Info("the database has few connections to spare, so fewer are used", "connections", s.size)
	}
	s.all.Resize(s.withRoomBesideScans())
	s.writes.Resize(max(1, s.size*3/4))
	s.scans.Resize(max(1, s.size/2))
}

// withRoomBesideScans needs the lock. It is more than the size only if scans would take every connection.
func (s *shares) withRoomBesideScans() int { return min(max(s.size, s.scanning+1), s.most) }

// capacity is how many connections may be open now.
func (s *shares) capacity() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.withRoomBesideScans()
}

func (s *shares) scansHeld() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scanning
}

func fairSize(open, spare int) int { return (open + spare + 1) / 2 }

// refused is for a dial that has found no connection to spare.
func (s *shares) refused(open int) {
	s.update(func() {
		s.size = fairSize(open, 0)
		s.nextGrowth = time.Now().Add(growthDelay)
	})
}

// adapt follows a survey. Without one, it tries one more connection at a time.
func (s *shares) adapt(open int, found *room) {
	s.update(func() {
		mayGrow := time.Now().After(s.nextGrowth)
		switch {
		case found != nil && (mayGrow || fairSize(open, found.spare) < s.size):
			s.size = fairSize(open, found.spare)
		case found == nil && mayGrow:
			s.size++
			s.nextGrowth = time.Now().Add(growthDelay)
		}
	})
}
