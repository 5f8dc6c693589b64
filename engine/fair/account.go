package fair

import (
	"sync/atomic"
	"time"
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

// A work is one request or background job. Its scheduler's lock guards all but the atomic fields.
type work struct {
	scheduler *scheduler
	account   *account
	state     state
	// since is when the state was set, and admitted when the work last came from the back of its tenant's queue.
	since, admitted time.Duration
	// isBusy means that its tenant was busy when its last turn began, and givesWay that a quiet one was active too.
	isBusy   bool
	givesWay atomic.Bool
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
	// debt counts the work that is neither paused nor ended. The tenant is busy while it is high.
	debt debt
	// served is how long the tenant has run while it was busy, to compare with the other tenants.
	served    time.Duration
	lastLapse time.Duration
}

// quietLoad is how much work a tenant can have under way on average, and stay quiet.
const quietLoad = 0.5

func newAccount() *account { return &account{debt: debt{rate: quietLoad}} }

func (a *account) isBusy(now time.Duration) bool { return a.debt.isHigh(now) }

// needsRoom is true of a quiet tenant, and of one that has only just become busy. That may be because its
// neighbours slowed it for a moment, and it would not recover if they then took its room.
func (a *account) needsRoom(now time.Duration) bool { return a.debt.at(now) < maxDebt/2 }

// isGone reports whether the tenant has had no work for so long.
func (a *account) isGone(now, after time.Duration) bool {
	return a.debt.underWay+a.count[paused] == 0 && now-a.debt.updated > after
}

// move counts a change in the state of one work.
func (a *account) move(from, to state, now time.Duration) {
	a.count[from]--
	a.count[to]++
	underWay := a.count[queued] + a.count[running] + a.count[inStore] + a.count[lapsed]
	a.debt.add(underWay-a.debt.underWay, now)
	// A wait behind other tenants says nothing of this one's load. If it counted, a busy tenant would stay so.
	a.debt.isFrozen = underWay > 0 && underWay == a.count[queued]
}

// next is the queued work whose turn it is.
func (a *account) next() *work {
	if len(a.resuming) > 0 {
		return a.resuming[0]
	}
	return a.queue[0]
}
