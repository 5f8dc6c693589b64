package fair

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// A tenant is busy while it has more than this much work under way on average, counting work that waits for a
	// turn. A client that sends one short request after another stays below it.
	busyDemand = 0.75
	// demandMemory is about how far back that average looks.
	demandMemory = 250 * time.Millisecond
)

type state int

const (
	// paused work has no turn and wants none.
	paused state = iota
	queued
	running
	inStore
	// lapsed work has lost its turn because it did not yield. It is probably waiting for a lock.
	lapsed
	ended
	states
)

// A work is one request or background job. Its scheduler's lock guards all but turnEnds.
type work struct {
	scheduler *scheduler
	account   *account
	state     state
	// since is when the state was set, and admitted when the work last came from the back of its tenant's queue.
	since, admitted time.Duration
	// isMetered means that the running turn is one of those that busy tenants share.
	isMetered bool
	// granted is closed when queued work leaves the queue. It is nil unless something waits for that.
	granted chan struct{}
	// turnEnds is zero unless the work is running.
	turnEnds atomic.Int64
}

func (w *work) isTurnOver() bool { return w.scheduler.now() >= time.Duration(w.turnEnds.Load()) }

// An account is one tenant's work. Its scheduler's lock guards it.
type account struct {
	count [states]int
	// resuming is the queued work that comes back from the store. It may hold locks, so for a
	// while it goes before the rest.
	resuming, queue []*work
	// demand is the moving average of the work that is neither paused nor ended, as of updated.
	demand  float64
	updated time.Duration
}

func (a *account) underWay() int {
	return a.count[queued] + a.count[running] + a.count[inStore] + a.count[lapsed]
}

func (a *account) demandAt(now time.Duration) float64 {
	present := float64(a.underWay())
	return present + (a.demand-present)*math.Exp(-float64(now-a.updated)/float64(demandMemory))
}

func (a *account) isBusy(now time.Duration) bool { return a.demandAt(now) > busyDemand }

// move counts a change in the state of one work.
func (a *account) move(from, to state, now time.Duration) {
	a.demand = a.demandAt(now)
	a.updated = now
	a.count[from]--
	a.count[to]++
}

// next is the queued work whose turn it is.
func (a *account) next() *work {
	if len(a.resuming) > 0 {
		return a.resuming[0]
	}
	return a.queue[0]
}
