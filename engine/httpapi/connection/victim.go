package connection

import (
	"cmp"
	"time"
)

// A connection is closed for another only after a grace. shortGrace covers a pause between two packets.
// longGrace covers a client that is short of CPU, as one is when it opens many connections at once.
const (
	shortGrace = 25 * time.Millisecond
	longGrace  = 500 * time.Millisecond
)

// The states in which a connection can be closed to make room.
const (
	stateNew      = "new"
	stateIdle     = "idle"
	stateStalled  = "stalled"
	stateDraining = "draining"
	stateWorking  = "working"
)

// States lists what Config.OnEvict can be told.
func States() []string {
	return []string{stateNew, stateIdle, stateStalled, stateDraining, stateWorking}
}

// A candidate is a connection as it was when the table was full.
type candidate struct {
	conn  *Conn
	phase phase
	// age is the time in this phase. waitingSince is 0 unless the server is waiting for the client.
	age, waitingSince, waited time.Duration
	// These count the connections of its owner.
	groupSize, memberSize int
	isOverShare           bool

	// isDue means that its grace is over.
	isDue bool
}

// chooseVictim picks the connection to close. It prefers, in this order:
//
//  1. one whose request has been answered already, and is only being discarded;
//  2. one of the group with the most connections, and then of its member with the most;
//  3. one that has waited for its client longest, and only then one whose request is being worked on.
//
// If that connection is still in its grace, it picks none, so that a smaller owner does not pay for a larger one.
func chooseVictim(candidates []candidate, newGrace time.Duration) (victim candidate, found bool) {
	passing := 0
	for _, c := range candidates {
		if c.isPassing() {
			passing++
		}
	}
	isBurst := passing >= max(1, len(candidates)/8)
	for _, c := range candidates {
		var isEligible bool
		c.isDue, isEligible = c.judge(isBurst, newGrace)
		if isEligible && (!found || compareVictims(c, victim) < 0) {
			victim, found = c, true
		}
	}
	return victim, found && victim.isDue
}

// judge says whether the connection's grace is over, and whether it should be chosen even if that means a wait.
// In a burst, so many connections are passing that room will soon appear, and only what is clearly stalled gives way.
func (c candidate) judge(isBurst bool, newGrace time.Duration) (isDue, isEligible bool) {
	switch {
	case c.phase == draining:
		return true, true
	case c.isPassing():
		isDue = c.waited >= newGrace
		return isDue, isDue || isBurst
	case c.isWorking():
		return c.age >= longGrace, c.isOverShare && !isBurst
	case isBurst:
		isDue = c.waited >= longGrace
		return isDue, isDue
	}
	return c.waited >= shortGrace, true
}

// isPassing is for a connection that is about to begin its first request, or to end one.
func (c candidate) isPassing() bool {
	return c.phase == arriving || (c.phase == answered && c.waitingSince == 0)
}

func (c candidate) isWorking() bool { return c.phase == serving && c.waitingSince == 0 }

func (c candidate) state() string {
	switch {
	case c.phase == arriving:
		return stateNew
	case c.phase == idle:
		return stateIdle
	case c.phase == draining:
		return stateDraining
	case c.isWorking():
		return stateWorking
	}
	return stateStalled
}

func compareVictims(a, b candidate) int {
	return cmp.Or(
		trueFirst(a.phase == draining, b.phase == draining),
		cmp.Compare(max(b.groupSize, minShare), max(a.groupSize, minShare)),
		cmp.Compare(max(b.memberSize, minShare), max(a.memberSize, minShare)),
		trueFirst(!a.isWorking(), !b.isWorking()),
		trueFirst(a.isDue, b.isDue),
		cmp.Compare(a.waitingSince, b.waitingSince),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
