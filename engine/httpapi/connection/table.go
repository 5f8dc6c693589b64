package connection

import (
	"sync"
	"syscall"
	"time"
)

// minShare is how much any owner may hold, however many owners there are. Those with no more count as equals.
const minShare = 4

// Table holds a server's open connections, and counts them and their requests by owner. It is safe for concurrent use.
type Table struct {
	limit int
	// freed wakes the listener when a connection has left.
	freed chan struct{}

	// mu guards the fields below, every account, and each Conn's owner. No other lock is taken under it.
	mu    sync.Mutex
	conns map[*Conn]struct{}
	all   account
	// arrivals has the connections that have yet to send a request.
	arrivals map[*Conn]struct{}
	grace    arrivalGrace
	// hasWaiter means that a new connection has found no place, and no connection that could give way.
	hasWaiter bool
}

// NewTable returns a table for limit connections, or for half of the files that the process may open if that is less.
func NewTable(limit int) *Table {
	return &Table{
		limit: min(limit, maxOpenFiles()/2), freed: make(chan struct{}, 1),
		conns: map[*Conn]struct{}{}, arrivals: map[*Conn]struct{}{},
	}
}

func maxOpenFiles() int {
	files := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files)
	return int(min(files.Cur, 1<<30)) //nolint:gosec // it has just been bounded
}

// Limit is how many connections the table can hold.
func (t *Table) Limit() int { return t.limit }

// Len is how many it holds.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.conns)
}

// add reports whether there was room.
func (t *Table) add(c *Conn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.conns) >= t.limit {
		return false
	}
	t.hasWaiter = false
	t.conns[c] = struct{}{}
	t.arrivals[c] = struct{}{}
	t.assign(c, Owner{Member: c.host()})
	c.enter(arriving)
	return true
}

func (t *Table) remove(c *Conn) (wasOpen bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.owner == nil {
		return false
	}
	delete(t.conns, c)
	delete(t.arrivals, c)
	c.owner.add(-1, 0)
	c.owner = nil
	select {
	case t.freed <- struct{}{}:
	default:
	}
	return true
}

// beginRequest returns the account to give to endRequest.
func (t *Table) beginRequest(c *Conn, owner Owner) (member *account, isOverShare bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.owner == nil {
		return nil, true // the connection has just been closed
	}
	if _, isFirst := t.arrivals[c]; isFirst {
		delete(t.arrivals, c)
		t.grace.noteSpeech()
	}
	if owner != (Owner{}) {
		t.assign(c, owner)
	}
	c.owner.add(0, 1)
	c.enter(serving)
	return c.owner, t.isCrowded() && t.isOverShare(c.owner, t.isSaturated)
}

func (t *Table) endRequest(c *Conn, member *account) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if member != nil {
		member.add(0, -1)
	}
	c.enter(answered)
}

// shouldClose spares small owners unless it must. When there are many, it is better to close a connection that has
// long been idle than one that is in use.
func (t *Table) shouldClose(c *Conn) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.owner == nil || !t.isCrowded() {
		return false
	}
	return c.owner.exceedsConnections(t.crowd()) && (c.owner.connections > minShare || t.hasWaiter)
}

// takeVictim returns the connection that the caller should close to make room, or nil if none should be yet.
func (t *Table) takeVictim() (victim *Conn, state string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.conns) < t.limit {
		return nil, ""
	}
	at := now()
	isSaturated := sync.OnceValue(t.isSaturated)
	candidates := make([]candidate, 0, len(t.conns))
	for c := range t.conns {
		next := candidate{
			conn: c, phase: c.currentPhase(), age: at - time.Duration(c.phaseStart.Load()),
			groupSize: c.owner.parent.connections, memberSize: c.owner.connections,
		}
		next.waitingSince, next.waited = c.waitOnClient(at)
		next.isOverShare = next.isWorking() && t.isOverShare(c.owner, isSaturated)
		candidates = append(candidates, next)
	}
	chosen, found := chooseVictim(candidates, t.grace.current(at))
	if !found || (chosen.phase != draining && chosen.conn.isAboutToRead()) {
		t.hasWaiter = true
		return nil, ""
	}
	if chosen.phase == arriving {
		t.grace.noteSilence(at)
	}
	return chosen.conn, chosen.state()
}

// The methods below need the lock.

func (t *Table) assign(c *Conn, owner Owner) {
	member := t.all.child(owner.Group).child(owner.Member)
	member.add(1, 0)
	if c.owner != nil {
		c.owner.add(-1, 0)
	}
	c.owner = member
}

// crowd is how many connections may be in use before shares apply.
func (t *Table) crowd() int { return t.limit - t.limit/4 }

func (t *Table) isCrowded() bool { return len(t.conns)-len(t.arrivals) > t.crowd() }

// isOverShare lets a member have minShare requests, unless the server is saturated.
func (t *Table) isOverShare(member *account, isSaturated func() bool) bool {
	return member.exceedsRequests(t.limit/2) && (member.requests > minShare || isSaturated())
}

// isSaturated reports whether requests that are not stalled crowd the table. Stalled ones can make room at any time.
func (t *Table) isSaturated() bool {
	if t.all.requests <= t.crowd() {
		return false
	}
	working, at := 0, now()
	for c := range t.conns {
		if since, _ := c.waitOnClient(at); since == 0 && c.currentPhase() == serving {
			working++
		}
	}
	return working > t.crowd()
}
