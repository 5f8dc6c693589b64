package httpapi

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// minIdleTime is how long a connection must have had no request before it is closed for another.
// Any sooner, and its client may be about to use it.
const minIdleTime = 2 * time.Second

// connections bounds how many connections are open. At the limit, a new one waits while idle ones are closed,
// so that clients' idle pools cannot shut out a probe.
type connections struct {
	// slots holds one element for each open connection.
	slots chan struct{}
	// hasWaiter means that a new connection is waiting for a slot. Replies then close their connections.
	hasWaiter atomic.Bool

	// mu guards idleSince. No other lock is taken under it.
	mu        sync.Mutex
	idleSince map[net.Conn]time.Time
}

func newConnections(limit int) *connections {
	return &connections{slots: make(chan struct{}, limit), idleSince: map[net.Conn]time.Time{}}
}

func (c *connections) count() int { return len(c.slots) }

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.idleSince, conn)
	switch state {
	case http.StateNew, http.StateIdle:
		c.idleSince[conn] = time.Now()
	case http.StateClosed, http.StateHijacked:
		<-c.slots
	}
}

func (c *connections) closeIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn, since := range c.idleSince {
		if time.Since(since) >= minIdleTime {
			delete(c.idleSince, conn)
			go conn.Close() // closing a TLS connection writes to it, which can block
		}
	}
}

// A limitedListener returns a connection only once it has a slot.
type limitedListener struct {
	net.Listener
	connections *connections
	isClosed    atomic.Bool
}

func (l *limitedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := l.connections
	defer c.hasWaiter.Store(false)
	for !l.isClosed.Load() {
		if len(c.slots) == cap(c.slots) {
			c.hasWaiter.Store(true)
			c.closeIdle()
		}
		select {
		case c.slots <- struct{}{}:
			return conn, nil
		case <-time.After(minIdleTime / 20):
		}
	}
	_ = conn.Close()
	return nil, net.ErrClosed
}

func (l *limitedListener) Close() error {
	l.isClosed.Store(true)
	return l.Listener.Close()
}
