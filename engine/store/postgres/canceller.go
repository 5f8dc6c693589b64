package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// cancelDelay lets most statements end by themselves, which is cheaper than a request to cancel them.
	cancelDelay = 50 * time.Millisecond
	// cancelTimeout is how long a cancelled statement may take to end before its connection is given up.
	cancelTimeout = 3 * time.Second
)

// A canceller stops a statement in the database when its caller has gone, and keeps the connection.
//
// pgx's own hangs up on its request to cancel as soon as the statement ends. That crashes PgBouncer 1.18, and
// leaves the request free to hit the connection's next statement.
type canceller struct {
	session *pgconn.PgConn
	conn    *connection
	// ended is closed when the statement has ended, and settled when no request to cancel is under way.
	ended, settled chan struct{}
	deadline       time.Time
}

func (c *canceller) HandleCancel(ctx context.Context) {
	c.ended, c.settled = make(chan struct{}), make(chan struct{})
	c.deadline = time.Now().Add(cancelTimeout)
	if errors.Is(context.Cause(ctx), errTimeout) {
		// pgx then closes the connection, and cancels the statement in the background.
		_ = c.session.Conn().SetDeadline(time.Now())
		close(c.settled)
		return
	}
	_ = c.session.Conn().SetDeadline(c.deadline)
	go c.cancelUntil(context.WithoutCancel(ctx), c.ended, c.settled)
}

// cancelUntil repeats its request, since the server ignores one that comes between two statements of a batch.
func (c *canceller) cancelUntil(ctx context.Context, ended <-chan struct{}, settled chan<- struct{}) {
	defer close(settled)
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	for delay := cancelDelay; ; delay *= 2 {
		select {
		case <-ended:
			return
		case <-time.After(delay):
			_ = c.session.CancelRequest(ctx) // if none gets through, the deadline ends the connection
		}
	}
}

func (c *canceller) HandleUnwatchAfterCancel() {
	close(c.ended)
	select {
	case <-c.settled:
		_ = c.session.Conn().SetDeadline(time.Time{})
	case <-time.After(time.Until(c.deadline)):
		// The deadline stays, so that no later statement is sent for the request to hit.
		c.conn.isSpoilt = true
	}
}
