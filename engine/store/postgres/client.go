package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
)

// There are three pools, so that neither a wait for a lock nor a long snapshot holds up a read.
const (
	readConnections  = 6
	writeConnections = 4
	scanConnections  = 6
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
const writeSettings = `SELECT set_config('idle_in_transaction_session_timeout', '15s', true),
	set_config('tcp_keepalives_idle', '5', true), set_config('tcp_keepalives_interval', '2', true),
	set_config('tcp_keepalives_count', '5', true),
	CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
		THEN set_config('transaction_timeout', '2min', true) END,
	CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
		THEN set_config('synchronous_commit', 'on', true) END`

// writeOpening asks for READ COMMITTED, so that what follows a lock sees what the lock's last holder wrote.
var writeOpening = []string{`BEGIN ISOLATION LEVEL READ COMMITTED`, forceIndexScans, writeSettings}

// client sends statements to one schema. It limits their time, and turns their errors into the engine's.
type client struct {
	schema, owner        string
	reads, writes, scans *pgxpool.Pool
	// statements holds each statement with the schema's name filled in.
	statements sync.Map
	// storageID is nil until the schema has been prepared.
	storageID atomic.Pointer[string]

	log *slog.Logger
	// lastOutage is the cause that was last logged, so that each request does not repeat it.
	lastOutage atomic.Pointer[string]
}

func newClient(ctx context.Context, pool *pgxpool.Config, config Config) (*client, error) {
	var pools []*pgxpool.Pool
	for _, size := range []int32{readConnections, writeConnections, scanConnections} {
		sized := pool.Copy()
		sized.MaxConns = size
		sized.MinConns, sized.MinIdleConns = 0, 0
		made, err := pgxpool.NewWithConfig(ctx, sized)
		if err != nil {
			return nil, err
		}
		pools = append(pools, made)
	}
	return &client{
		schema: config.Schema, owner: config.Owner, reads: pools[0], writes: pools[1], scans: pools[2], log: config.Log,
	}, nil
}

func (c *client) pools() []*pgxpool.Pool { return []*pgxpool.Pool{c.reads, c.writes, c.scans} }

func (c *client) close() {
	for _, pool := range c.pools() {
		pool.Close()
	}
}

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

// check sends only the check of the schema. If that passes, any outage is over.
func (c *client) check(ctx context.Context) error {
	if err := c.query(ctx, &pgx.Batch{}); err != nil {
		return err
	}
	c.lastOutage.Store(nil)
	return nil
}

// query runs a batch of reads in one round trip, as one transaction.
func (c *client) query(ctx context.Context, b *pgx.Batch) error {
	conn, err := c.acquire(ctx, c.reads, readTimeout)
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
	t, err := c.beginUnchecked(ctx, c.writes, writeOpening...)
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
	return c.begin(ctx, c.writes, writeOpening...)
}

// begin only queues the opening statements and the check. They are sent with the transaction's first flush.
func (c *client) begin(ctx context.Context, pool *pgxpool.Pool, opening ...string) (*transaction, error) {
	t, err := c.beginUnchecked(ctx, pool, opening...)
	if err == nil {
		c.queueCheck(t.pending)
	}
	return t, err
}

func (c *client) beginUnchecked(ctx context.Context, pool *pgxpool.Pool, opening ...string) (*transaction, error) {
	conn, err := c.acquire(ctx, pool, lockTimeout)
	if err != nil {
		return nil, err
	}
	t := &transaction{client: c, conn: conn, pending: &pgx.Batch{}}
	for _, statement := range opening {
		t.queue(statement)
	}
	return t, nil
}

func (c *client) acquire(ctx context.Context, pool *pgxpool.Pool, timeout time.Duration) (*pgxpool.Conn, error) {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := pool.Acquire(limited)
	timedOut := err != nil && ctx.Err() == nil && limited.Err() != nil
	if timedOut && pool.Stat().AcquiredConns() == pool.Stat().MaxConns() {
		return nil, fmt.Errorf("%w: its connections to the database are all in use; try again", record.ErrBusy)
	}
	return conn, c.handleError(ctx, err)
}

func (c *client) send(ctx context.Context, conn *pgxpool.Conn, b *pgx.Batch, timeout time.Duration) error {
	fair.AwaitStore(ctx)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.handleError(ctx, conn.SendBatch(limited, b).Close())
}

// handleError classifies an error of pgx. If the database is unavailable, the log gets the details.
func (c *client) handleError(ctx context.Context, err error) error {
	// The check of the schema gives errors that have their class already.
	if err == nil || errors.Is(err, record.ErrUnavailable) {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	outage, classified := classify(err)
	if outage == "" {
		return classified
	}
	if last := c.lastOutage.Swap(&outage); last == nil || *last != outage {
		c.log.Error("the database is unavailable", "cause", outage, "error", err)
	}
	// The other connections are likely to be dead too, and each would cost a request.
	for _, pool := range c.pools() {
		pool.Reset()
	}
	return classified
}
