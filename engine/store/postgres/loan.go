package postgres

import (
	"context"
	"sync/atomic"
)

// A lease is the use of a connection, until Release is called.
type lease struct {
	*connection
	Release func()
	// isBorrowed means that the connection is in a lender's transaction, which must go on.
	isBorrowed bool
}

// A lender lets a store's reads use the connection that holds the store's write lock. Whoever holds that lock reads
// the store, and waits for others that do. If they needed a second connection, a small pool would deadlock.
//
// The lock keeps the store at one version, and its transaction has written none of its records yet. So such reads see
// what they would on any other connection.
type lender struct{ current atomic.Pointer[offer] }

// An offer is one period of lending. It exists before it is made, so that readers can wait for it.
type offer struct {
	// pending ends when the offer is made.
	pending   context.Context
	announce  context.CancelFunc
	conn      chan *connection
	withdrawn chan struct{}
}

func newLender() *lender {
	l := &lender{}
	l.renew()
	return l
}

func (l *lender) renew() {
	next := &offer{conn: make(chan *connection, 1), withdrawn: make(chan struct{})}
	next.pending, next.announce = context.WithCancel(context.Background())
	l.current.Store(next)
}

// lend offers a connection until reclaim is called, which waits for it. Loans must not overlap.
func (l *lender) lend(conn *connection) (reclaim func()) {
	o := l.current.Load()
	o.conn <- conn
	o.announce()
	return func() {
		l.renew()
		close(o.withdrawn)
		<-o.conn
	}
}

// borrowOr returns the lent connection, or else one from acquire, which it interrupts if a loan begins.
func (l *lender) borrowOr(ctx context.Context, acquire func(context.Context) (lease, error)) (lease, error) {
	for {
		o := l.current.Load()
		if o.pending.Err() == nil {
			waiting, cancel := context.WithCancel(ctx)
			stop := context.AfterFunc(o.pending, cancel)
			acquired, err := acquire(waiting)
			wasInterrupted := !stop()
			cancel()
			if err == nil || !wasInterrupted {
				return acquired, err
			}
		}
		select {
		case conn := <-o.conn:
			return lease{connection: conn, Release: func() { o.conn <- conn }, isBorrowed: true}, nil
		case <-o.withdrawn:
		case <-ctx.Done():
			return lease{}, ctx.Err()
		}
	}
}
