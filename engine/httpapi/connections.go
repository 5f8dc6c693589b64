package httpapi

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// quietEnough is how long a connection must have had no request before it is closed for another.
// Any sooner, and its client may be about to use it.
const quietEnough = 2 * time.Second

// connections bounds how many are open. A newcomer at the limit waits while others make way,
// so that clients' idle pools cannot shut out a probe.
type connections struct {
	slots chan struct{}
	// isAwaited makes replies close their connections.
	isAwaited atomic.Bool

	mu         sync.Mutex
	quietSince map[net.Conn]time.Time
}

func newConnections(limit int) *connections {
	return &connections{slots: make(chan struct{}, limit), quietSince: map[net.Conn]time.Time{}}
}

// Limit makes server keep to the plan's number of connections, if it serves the returned listener.
func (s *Server) Limit(server *http.Server, listener net.Listener) net.Listener {
	server.ConnState = s.connections.track
	return &limitedListener{Listener: listener, connections: s.connections}
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.quietSince, conn)
	switch state {
	case http.StateNew, http.StateIdle:
		c.quietSince[conn] = time.Now()
	case http.StateClosed, http.StateHijacked:
		<-c.slots
	}
}

func (c *connections) closeQuiet() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn, since := range c.quietSince {
		if time.Since(since) >= quietEnough {
			delete(c.quietSince, conn)
			go conn.Close() // TLS says goodbye, which can block
		}
	}
}

type limitedListener struct {
	net.Listener
	*connections
	isClosed atomic.Bool
}

func (l *limitedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	defer l.isAwaited.Store(false)
	for !l.isClosed.Load() {
		if len(l.slots) == cap(l.slots) {
			l.isAwaited.Store(true)
			l.closeQuiet()
		}
		select {
		case l.slots <- struct{}{}:
			return conn, nil
		case <-time.After(quietEnough / 20):
		}
	}
	_ = conn.Close()
	return nil, net.ErrClosed
}

func (l *limitedListener) Close() error {
	l.isClosed.Store(true)
	return l.Listener.Close()
}
