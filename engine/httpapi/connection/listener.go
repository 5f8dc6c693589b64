package connection

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
)

// minWait is how soon something that gives no signal is looked at again.
const minWait = time.Millisecond

// Config is a listener's settings.
type Config struct {
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// HeaderTimeout is how long a new connection may stay silent.
	HeaderTimeout time.Duration
	// OnEvict is told the state of each connection that is closed to make room. It is one of States.
	OnEvict func(state string)
	Log     *slog.Logger
}

// A listener returns a connection once it has a place in the table.
type listener struct {
	net.Listener
	config   Config
	table    *Table
	lobby    *lobby
	failures chan error
	closed   <-chan struct{}
	stop     context.CancelFunc
}

// Listen makes server keep its connections in the table, if it serves the returned listener.
// The sockets must be TCP or Unix ones, with no TLS on them.
func (t *Table) Listen(server *http.Server, sockets net.Listener, config Config) net.Listener {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		c := conn.(*httpConn).conn
		ctx, c.cancel = context.WithCancel(budget.WithClient(context.WithValue(ctx, connKey{}, c), c))
		return ctx
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateIdle {
			conn.(*httpConn).awaitRequest()
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &listener{
		Listener: sockets, config: config, table: t, lobby: newLobby(config, t.limit),
		failures: make(chan error), closed: ctx.Done(), stop: stop,
	}
	go l.receive(ctx)
	return l
}

// receive empties the kernel's queue, where a connection would wait behind silent ones.
func (l *listener) receive(ctx context.Context) {
	defer l.lobby.close()
	for {
		s, err := l.nextSocket()
		if err == nil {
			l.lobby.add(ctx, s)
			continue
		}
		select {
		case l.failures <- err: // net/http decides whether to go on, and how soon
		case <-ctx.Done():
			return
		}
	}
}

func (l *listener) nextSocket() (socket, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return socket{}, err
	}
	_ = conn.SetReadDeadline(time.Now().Add(l.config.HeaderTimeout)) // net/http sets its own after the lobby
	s, err := newSocket(conn)
	if err != nil {
		return socket{}, errors.Join(err, conn.Close())
	}
	return s, nil
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case s := <-l.lobby.ready:
		return l.admit(s)
	case err := <-l.failures:
		return nil, err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// admit waits only while the connections that should give way are still within their grace.
func (l *listener) admit(s socket) (net.Conn, error) {
	c := &Conn{socket: s, table: l.table, onEvict: l.config.OnEvict, cancel: func() {}}
	for !l.table.add(c) {
		if victim, state := l.table.takeVictim(); victim != nil {
			victim.evict(state)
			continue
		}
		select {
		case <-l.table.freed:
		case <-time.After(minWait):
		case <-l.closed:
			_ = s.Close()
			return nil, net.ErrClosed
		}
	}
	return newHTTPConn(c, l.config), nil
}

func (l *listener) Close() error {
	l.stop()
	return l.Listener.Close()
}
