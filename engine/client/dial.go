package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// defaultStallTimeout leaves a server time to commit a large import.
const defaultStallTimeout = 5 * time.Minute

// DialFunc makes a connection.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// withConnectTimeout takes a timeout of 0 to mean none.
func withConnectTimeout(dial DialFunc, timeout time.Duration) DialFunc {
	if timeout <= 0 {
		return dial
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return dial(ctx, network, address)
	}
}

// WithStallTimeout makes connections that fail once no byte has moved for the timeout. dial may be nil.
// A timeout on a whole request would also end a large transfer that is going well.
func WithStallTimeout(dial DialFunc, timeout time.Duration) DialFunc {
	const maxConnectTimeout = 30 * time.Second
	if dial == nil {
		dial = (&net.Dialer{Timeout: min(timeout, maxConnectTimeout)}).DialContext
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &stallConn{Conn: conn, timeout: timeout}, nil
	}
}

// stallConn extends both deadlines at each call, because a read waits for the reply while the request is being sent.
type stallConn struct {
	net.Conn
	timeout    time.Duration
	hasStalled atomic.Bool
}

func (c *stallConn) Read(into []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout)) // it fails only if Read will
	return c.explain(c.Conn.Read(into))
}

func (c *stallConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout)) // it fails only if Write will
	return c.explain(c.Conn.Write(data))
}

// explain reports a stall in both directions. When one stalls, the other may see only a closed connection.
func (c *stallConn) explain(count int, err error) (int, error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.hasStalled.Store(true)
	}
	if err != nil && c.hasStalled.Load() {
		err = fmt.Errorf("nothing has passed for %s: %w", c.timeout, os.ErrDeadlineExceeded)
	}
	return count, err
}
