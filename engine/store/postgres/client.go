package postgres

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
)

// A database that has vanished sends no error, so every round trip has a limit.
const (
	readTimeout = 10 * time.Second
	// lockTimeout is longer than a replica that has vanished can keep a lock.
	lockTimeout = 30 * time.Second
	// writeTimeout allows for deleting millions of records at once.
	writeTimeout = 2 * time.Minute
)

// forceIndexScans makes every lookup in a transaction use its index. A tenant can grow from nothing to a million
// rows between two runs of ANALYZE, and a query plan that was made for an empty table would then read them all.
const forceIndexScans = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
	set_config('plan_cache_mode', 'force_generic_plan', true)`

// writeSettings has a commit wait until it is durable, and frees the locks of a replica that has frozen or lost its
// node. A replica that freezes while it sends a statement is caught only by transaction_timeout, from PostgreSQL 17.
const writeSettings = `set_config('idle_in_transaction_session_timeout', '15s', true),
	set_config('tcp_keepalives_idle', '5', true), set_config('tcp_keepalives_interval', '2', true),
	set_config('tcp_keepalives_count', '5', true),
	CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
		THEN set_config('transaction_timeout', '2min', true) END,
	CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
		THEN set_config('synchronous_commit', 'on', true) END`

// writeOpening asks for READ COMMITTED, so that what follows a lock sees what the lock's last holder wrote.
var writeOpening = []string{`BEGIN ISOLATION LEVEL READ COMMITTED`, forceIndexScans + `, ` + writeSettings}

// client sends statements to one schema. It limits their time, and turns their errors into the engine's.
// Every wait for the database is in acquire or in exchange.
type client struct {
	*schemaAccess
	// lender is nil unless the client is that of an open store.
	lender *lender
}

// schemaAccess is what the clients of a Database share.
type schemaAccess struct {
	schema, owner string
	pool          *pool
	// statements holds each statement with the schema's name filled in.
	statements sync.Map
	// storageID is nil until the schema has been prepared.
	storageID       atomic.Pointer[string]
	hidesStatistics atomic.Bool

	log *slog.Logger
	// lastOutage is the cause that was last logged, so that each request does not repeat it.
	lastOutage atomic.Pointer[outageError]
}

func newClient(config Config) (*client, error) {
	pool, err := newPool(config)
	if err != nil {
		return nil, err
	}
	access := &schemaAccess{schema: config.Schema, owner: config.Owner, pool: pool, log: config.Log}
	return &client{schemaAccess: access}, nil
}

// forStore returns a client for one open store.
func (c *client) forStore() *client {
	return &client{schemaAccess: c.schemaAccess, lender: newLender()}
}

func (c *client) close() { c.pool.close() }

// sql puts the schema in place of each "warm.".
func (c *client) sql(statement string) string {
	qualified, found := c.statements.Load(statement)
	if !found {
		qualified = strings.ReplaceAll(statement, "warm.", pgx.Identifier{c.schema}.Sanitize()+".")
		c.statements.Store(statement, qualified)
	}
	return qualified.(string)
}

// queueCheck makes the batch fail if the prepared schema has been dropped, replaced, taken over or upgraded.
func (c *client) queueCheck(b *pgx.Batch) {
	if id := c.storageID.Load(); id != nil {
		b.Queue(c.sql(selectCheck)).QueryRow(checkUnchanged(*id, c.owner))
	}
}

// query runs a batch of reads in one round trip, as one transaction.
func (c *client) query(ctx context.Context, b *pgx.Batch) error {
	conn, err := c.acquire(ctx, readLane, readTimeout)
	if err != nil {
		return err
	}
	defer conn.Release()
	c.queueCheck(b)
	return c.send(ctx, conn, b, readTimeout)
}

// write commits what work has queued, if it succeeds.
func (c *client) write(ctx context.Context, work func(*transaction) error) error {
	return c.writeUnchecked(ctx, func(t *transaction) error {
		c.queueCheck(t.pending)
		// The check must have passed before a COMMIT is sent.
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		}
		return work(t)
	})
}

// writeUnchecked is write for a schema that may not be the prepared one.
func (c *client) writeUnchecked(ctx context.Context, work func(*transaction) error) error {
	t, err := c.beginUnchecked(ctx, writeLane, writeOpening...)
	if err != nil {
		return err
	}
	defer t.end()
	if err := work(t); err != nil {
		return err
	}
	return t.commit(ctx)
}

func (c *client) beginWrite(ctx context.Context) (*transaction, error) {
	return c.begin(ctx, writeLane, writeOpening...)
}

// beginSnapshot starts a transaction that sees one version.
func (c *client) beginSnapshot(ctx context.Context, l lane) (*transaction, error) {
	return c.begin(ctx, l, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`, forceIndexScans,
		`SET LOCAL idle_in_transaction_session_timeout = '5min'`)
}

// begin only queues the opening statements and the check. They are sent with the transaction's first flush.
func (c *client) begin(ctx context.Context, l lane, opening ...string) (*transaction, error) {
	t, err := c.beginUnchecked(ctx, l, opening...)
	if err == nil {
		c.queueCheck(t.pending)
	}
	return t, err
}

func (c *client) beginUnchecked(ctx context.Context, l lane, opening ...string) (*transaction, error) {
	conn, err := c.acquire(ctx, l, lockTimeout)
	if err != nil {
		return nil, err
	}
	t := &transaction{client: c, conn: conn, pending: &pgx.Batch{}}
	if conn.isBorrowed {
		return t, nil
	}
	for _, statement := range opening {
		t.queue(statement)
	}
	return t, nil
}

// acquire waits for a connection. The caller must not hold another.
func (c *client) acquire(ctx context.Context, l lane, timeout time.Duration) (conn lease, err error) {
	fair.AwaitStore(ctx)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	fromPool := func(ctx context.Context) (lease, error) { return c.pool.acquire(ctx, l) }
	if l == readLane && c.lender != nil {
		conn, err = c.lender.borrowOr(limited, fromPool)
	} else {
		conn, err = fromPool(limited)
	}
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		if err = c.pool.outage(); err == nil {
			return lease{}, errPoolBusy
		}
	}
	return conn, c.handleError(ctx, nil, err)
}

func (c *client) send(ctx context.Context, conn lease, b *pgx.Batch, timeout time.Duration) error {
	return c.exchange(ctx, conn, timeout, func(ctx context.Context) error { return conn.sendBatch(ctx, b) })
}

// exchange runs a function that talks to the database. If ctx ends, the statement is stopped in the database too.
func (c *client) exchange(
	ctx context.Context, conn lease, timeout time.Duration, talk func(context.Context) error,
) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	fair.AwaitStore(ctx)
	if conn.isBorrowed {
		ctx = context.WithoutCancel(ctx) // to cancel a statement would end the lender's transaction
	}
	limited, cancel := context.WithTimeoutCause(ctx, timeout, errTimeout)
	defer cancel()
	err := talk(limited)
	if err == nil {
		conn.lastUsed = time.Now()
	}
	return c.handleError(ctx, conn.connection, err)
}

// handleError classifies an error of pgx, from a connection unless that is nil. If the database is unavailable, the
// log gets the details.
func (c *client) handleError(ctx context.Context, conn *connection, err error) error {
	// The check of the schema gives errors that have their class already.
	if err == nil || errors.Is(err, record.ErrUnavailable) {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if conn != nil && spoilsSession(err) {
		conn.isSpoilt = true
	}
	outage, classified := classify(err)
	if outage == "" {
		return classified
	}
	if last := c.lastOutage.Swap(&outage); last == nil || *last != outage {
		c.log.Error("the database is unavailable", "cause", string(outage), "error", err)
	}
	return classified
}
