package postgres

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// trustIdle is how long a connection may be idle, and still be used without a test.
	trustIdle   = time.Second
	pingTimeout = 3 * time.Second
	// These are the waits before the next dial: during an outage, while the database is full, and while the
	// connections that are open can do the work.
	outageDelay, fullDelay, spareDelay = 50 * time.Millisecond, 100 * time.Millisecond, time.Second
	// When every connection that the database allows is some replica's only one, each gives its own up for
	// stepAsideTime once it has had it for turnTime. That is long enough for a waiting replica to dial again.
	turnTime, stepAsideTime = 2 * time.Second, 3 * fullDelay
)

// A pool holds the open connections, and makes more when they are needed, one at a time. A caller that waits gets the
// first that is free or new. So a dial that is slow, or is refused, fails no caller while another connection works.
type pool struct {
	dial     func(context.Context) (*connection, error)
	shares   *shares
	idleTime time.Duration
	log      *slog.Logger

	running context.Context
	stop    context.CancelFunc
	dialing sync.WaitGroup

	// mu guards the fields below. Only the lock of shares is taken under it.
	mu   sync.Mutex
	open int
	// idle ends with the most recently used, which is taken first so that the others can expire.
	idle      []*connection
	waiters   []chan grant
	isDialing bool
	nextDial  time.Time
	// dialErr is the result of the last dial.
	dialErr error
	// lastBreak is when a connection was last found broken. Those that were idle then may be broken too.
	lastBreak time.Time
}

// A grant is a connection, or the reason why there is none.
type grant struct {
	conn *connection
	err  error
}

func newPool(config Config) (*pool, error) {
	parsed, err := parseURL(config.URL, config.CAFile)
	if err != nil {
		return nil, err
	}
	p := &pool{shares: newShares(parsed.maxConnections, config.Log), idleTime: parsed.idleTime, log: config.Log}
	p.running, p.stop = context.WithCancel(context.Background())
	p.dial = func(ctx context.Context) (*connection, error) {
		// The files of the CA and the password may have changed.
		if fresh, err := parseURL(config.URL, config.CAFile); err == nil {
			parsed = fresh
		} else {
			p.log.Warn("the database's last good settings stay in force", "error", err)
		}
		return dial(ctx, parsed)
	}
	return p, nil
}

// acquire waits for the tenant's turn, and then for a connection.
func (p *pool) acquire(ctx context.Context, l lane) (lease, error) {
	release, err := p.shares.acquire(ctx, l)
	if err != nil {
		return lease{}, err
	}
	conn, err := p.get(ctx)
	if err != nil {
		release()
		return lease{}, err
	}
	return lease{connection: conn, Release: func() {
		p.put(conn)
		release()
	}}, nil
}

// get returns a connection that has worked lately. The caller must put it back.
func (p *pool) get(ctx context.Context) (*connection, error) {
	for {
		conn, err := p.await(ctx)
		if err != nil || p.isTrusted(conn) {
			return conn, err
		}
		limited, cancel := context.WithTimeoutCause(ctx, pingTimeout, errTimeout)
		_, err = checkPrimary(limited, conn.PgConn())
		cancel()
		if err == nil {
			return conn, nil
		}
		hasFailed := ctx.Err() == nil
		conn.isSpoilt = conn.isSpoilt || hasFailed
		p.put(conn)
		if hasFailed && pgconn.Timeout(err) {
			// The server has vanished, and to test each connection would take longer than a request has.
			p.closeIdle(func(*connection) bool { return true })
		}
	}
}

func (p *pool) isTrusted(conn *connection) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return conn.lastUsed.After(p.lastBreak) && time.Since(conn.lastUsed) < trustIdle
}

func (p *pool) await(ctx context.Context) (*connection, error) {
	if err := errors.Join(ctx.Err(), p.running.Err()); err != nil {
		return nil, err
	}
	granted := make(chan grant, 1)
	p.update(func() { p.waiters = append(p.waiters, granted) })
	select {
	case g := <-granted:
		return g.conn, g.err
	case <-ctx.Done():
	}
	p.update(func() {
		p.waiters = slices.DeleteFunc(p.waiters, func(waiter chan grant) bool { return waiter == granted })
	})
	if len(granted) > 0 {
		g := <-granted
		return g.conn, g.err
	}
	return nil, ctx.Err()
}

// update makes a change under the lock, and then serves the waiters.
func (p *pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	for len(p.waiters) > 0 && len(p.idle) > 0 {
		last := len(p.idle) - 1
		p.waiters[0] <- grant{conn: p.idle[last]}
		p.waiters, p.idle = p.waiters[1:], slices.Delete(p.idle, last, last+1)
	}
	if !p.isDialing && p.needsMore() {
		p.isDialing = true
		delay := time.Until(p.nextDial)
		p.dialing.Go(func() { p.grow(delay) })
	}
}

// needsMore needs the lock.
func (p *pool) needsMore() bool {
	return len(p.waiters) > 0 && p.open < p.shares.capacity() && p.running.Err() == nil
}

func (p *pool) grow(delay time.Duration) {
	defer p.update(func() { p.isDialing = false })
	select {
	case <-p.running.Done():
	case <-time.After(delay):
	}
	var isNeeded bool
	p.update(func() { isNeeded = p.needsMore() })
	if !isNeeded {
		return
	}
	conn, err := p.dial(p.running)
	p.update(func() {
		p.dialErr = err
		if err != nil {
			p.backOff(err)
			return
		}
		p.open++
		p.idle = append(p.idle, conn)
	})
}

// backOff deals with a failed dial. It needs the lock.
func (p *pool) backOff(err error) {
	delay := outageDelay
	switch {
	case isFull(err):
		p.shares.refused(p.open)
		delay = fullDelay + rand.N(fullDelay) //nolint:gosec // this only keeps replicas out of step
	case p.open > p.shares.scansHeld():
		p.log.Warn("a further connection to the database failed", "error", err)
		delay = spareDelay
	default:
		p.failWaiters(err)
	}
	p.nextDial = time.Now().Add(delay)
}

// failWaiters needs the lock.
func (p *pool) failWaiters(err error) {
	for _, waiter := range p.waiters {
		waiter <- grant{err: err}
	}
	p.waiters = nil
}

// outage returns why no connection can be made. It is nil if those that are open are merely in use.
func (p *pool) outage() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.open > 0:
		return nil
	case p.dialErr != nil:
		return p.dialErr
	}
	return context.DeadlineExceeded
}

func (p *pool) put(conn *connection) {
	var isKept bool
	p.update(func() {
		if conn.IsClosed() || conn.isSpoilt {
			p.lastBreak = time.Now()
		}
		isKept = conn.isReusable() && p.open <= p.shares.capacity() && p.running.Err() == nil
		if isKept {
			p.idle = append(p.idle, conn)
		} else {
			p.open--
		}
	})
	if !isKept {
		conn.close()
	}
}

// adapt takes the result of a survey, which is nil if there is none, and the connection that made it.
func (p *pool) adapt(conn *connection, found *room) {
	p.update(func() {
		p.shares.adapt(p.open, found)
		if found != nil && found.isCrowded && p.open == 1 && time.Since(conn.opened) >= turnTime {
			conn.expires = time.Now()
			p.nextDial = time.Now().Add(stepAsideTime)
		}
	})
	p.closeIdle(func(idle *connection) bool {
		return !idle.isReusable() || time.Since(idle.lastUsed) > p.idleTime || p.open > p.shares.capacity()
	})
}

// closeIdle calls isUnwanted under the lock.
func (p *pool) closeIdle(isUnwanted func(*connection) bool) {
	var unwanted []*connection
	p.update(func() {
		p.idle = slices.DeleteFunc(p.idle, func(conn *connection) bool {
			if !isUnwanted(conn) {
				return false
			}
			unwanted = append(unwanted, conn)
			p.open--
			return true
		})
	})
	for _, conn := range unwanted {
		conn.close()
	}
}

// close leaves the connections in use to be closed when they are put back.
func (p *pool) close() {
	p.update(func() {
		p.stop()
		p.failWaiters(p.running.Err())
	})
	p.dialing.Wait()
	p.closeIdle(func(*connection) bool { return true })
}
