package connection

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// A phase is where a connection is in the cycle of requests.
type phase int64

const (
	// arriving lasts until the headers of the first request are whole.
	arriving phase = iota
	// serving lasts while a handler runs.
	serving
	// answered lasts while net/http sends the end of the reply.
	answered
	// draining means that the request has its reply, and the rest of it is being discarded.
	draining
	// idle lasts until the headers of the next request are whole.
	idle
)

// Conn is a client's socket. A nil Conn stands for a request that came by no listener of this package.
type Conn struct {
	socket
	table   *Table
	onEvict func(state string)
	// cancel ends the context of the connection's requests.
	cancel context.CancelFunc

	phase, phaseStart atomic.Int64
	reading, writing  stopwatch
	// isWatched means that a read is only net/http's watch for the client's leaving. The client owes no bytes.
	isWatched atomic.Bool

	// owner is nil once the connection has left the table, whose lock guards it.
	owner *account
}

type connKey struct{}

// FromContext returns the connection of a request, or nil.
func FromContext(ctx context.Context) *Conn {
	c, _ := ctx.Value(connKey{}).(*Conn)
	return c
}

func (c *Conn) Read(into []byte) (int, error) {
	if c.isWatched.Load() {
		return c.socket.Read(into)
	}
	c.reading.start()
	n, err := c.socket.Read(into)
	c.reading.stop(n)
	return n, err
}

// Write sends long data in pieces, so that its progress shows.
func (c *Conn) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, maxUnsentBytes) {
		c.writing.start()
		n, err := c.socket.Write(piece)
		c.writing.stop(n)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// CloseIfStalled is for a request that holds memory which another needs.
func (c *Conn) CloseIfStalled() bool {
	if _, waited := c.waitOnClient(now()); waited < longGrace || c.currentPhase() != serving || c.isAboutToRead() {
		return false
	}
	c.evict(stateStalled)
	return true
}

// evict closes the connection to make room.
func (c *Conn) evict(state string) {
	if wasOpen := c.table.remove(c); wasOpen {
		c.onEvict(state)
	}
	_ = c.Close()
}

// Close gives the connection's place to another, and ends the context of its request.
func (c *Conn) Close() error {
	c.table.remove(c)
	c.cancel()
	return c.socket.Close()
}

// BeginRequest counts a request against its owner, who gets the connection. With the zero Owner, the connection stays
// whose it was. The caller must call end, even if the request is over its owner's share and is refused.
func (c *Conn) BeginRequest(owner Owner) (end func(), isOverShare bool) {
	if c == nil {
		return func() {}, false
	}
	member, isOverShare := c.table.beginRequest(c, owner)
	stopWatching := c.watchForHangUp()
	return func() {
		stopWatching()
		c.table.endRequest(c, member)
	}, isOverShare
}

// ShouldClose reports whether a reply should close the connection, to leave room for others.
func (c *Conn) ShouldClose() bool { return c != nil && c.table.shouldClose(c) }

// watchForHangUp ends the request's context if its client leaves. net/http notices that only between the end of
// the body and the first byte of another request. It would miss a request that waits in a queue with its body unread.
func (c *Conn) watchForHangUp() (stop func()) {
	const interval = 100 * time.Millisecond
	ctx, cancel := context.WithCancel(context.Background())
	// Most requests end before this, and so need no goroutine.
	timer := time.AfterFunc(interval, func() {
		for !c.hasHungUp() {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
			}
		}
		c.cancel()
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

func (c *Conn) currentPhase() phase { return phase(c.phase.Load()) }

func (c *Conn) enter(next phase) {
	c.reading.total.Store(0)
	c.writing.total.Store(0)
	c.phaseStart.Store(int64(now()))
	c.phase.Store(int64(next))
}

// waitOnClient says since when the server has been waiting for the client, or 0 if it is not waiting.
// The total is for the whole phase, so that sending a byte now and then does not hide a stall.
func (c *Conn) waitOnClient(at time.Duration) (since, total time.Duration) {
	for _, direction := range []*stopwatch{&c.reading, &c.writing} {
		if since := time.Duration(direction.since.Load()); since != 0 {
			return since, time.Duration(direction.total.Load()) + at - since
		}
	}
	return 0, 0
}

// isAboutToRead reports whether the client has sent what the server waits for, which a busy server has yet to notice.
func (c *Conn) isAboutToRead() bool { return c.reading.since.Load() != 0 && c.isReadable() }

// minBytesPerSecond is the rate below which a client counts as stalling.
const minBytesPerSecond = 256 << 10

// A stopwatch adds up the time that calls take, less what their bytes would take at minBytesPerSecond.
// Speed earns no credit for later. Its since is 0 between calls.
type stopwatch struct{ since, total atomic.Int64 }

func (s *stopwatch) start() { s.since.Store(int64(now())) }

func (s *stopwatch) stop(bytes int) {
	excess := int64(now()) - s.since.Swap(0) - int64(bytes)*int64(time.Second)/minBytesPerSecond
	s.total.Store(max(0, s.total.Load()+excess))
}

var epoch = time.Now()

// now is monotonic, and fits an atomic integer.
func now() time.Duration { return time.Since(epoch) }
