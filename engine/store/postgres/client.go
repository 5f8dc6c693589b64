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

// client sends statements to one schema. It limits their time, and turns their errors into the engine's.
type client struct {
	schema               string
	reads, writes, scans *pgxpool.Pool
	// statements holds each statement with the schema's name filled in.
	statements sync.Map
	// checksFormat is set once the schema has its tables.
	checksFormat atomic.Bool

	log *slog.Logger
	// lastOutage is the cause that was last logged, so that each request does not repeat it.
	lastOutage atomic.Pointer[string]
}

func newClient(ctx context.Context, config *pgxpool.Config, schema string, log *slog.Logger) (*client, error) {
	var pools []*pgxpool.Pool
	for _, size := range []int32{readConnections, writeConnections, scanConnections} {
		sized := config.Copy()
		sized.MaxConns = size
		sized.MinConns, sized.MinIdleConns = 0, 0
		pool, err := pgxpool.NewWithConfig(ctx, sized)
		if err != nil {
			return nil, err
		}
		pools = append(pools, pool)
	}
	return &client{schema: schema, reads: pools[0], writes: pools[1], scans: pools[2], log: log}, nil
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

// startFormatChecks reports whether this is its first call.
func (c *client) startFormatChecks() bool { return !c.checksFormat.Swap(true) }

// queueFormatCheck makes the batch fail with errMigrated if a newer replica has upgraded the schema.
func (c *client) queueFormatCheck(b *pgx.Batch) {
	if c.checksFormat.Load() {
		b.Queue(c.sql(selectFormat)).QueryRow(checkNotMigrated)
	}
}

// check asks the database for the schema's format. If it answers, any outage is over.
func (c *client) check(ctx context.Context) error {
	var b pgx.Batch
	c.queueFormatCheck(&b)
	if err := c.query(ctx, &b); err != nil {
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
	return c.send(ctx, conn, b, readTimeout)
}

// write commits what work has queued, if it succeeds.
func (c *client) write(ctx context.Context, work func(*transaction) error) error {
	t, err := c.beginWrite(ctx)
	if err != nil {
		return err
	}
	defer t.end()
	// The format check must have passed before a COMMIT is sent.
	if err := t.flush(ctx, lockTimeout); err != nil {
		return err
	}
	if err := work(t); err != nil {
		return err
	}
	return t.commit(ctx)
}

// beginWrite asks for READ COMMITTED, so that what follows a lock sees what the lock's last holder wrote.
func (c *client) beginWrite(ctx context.Context) (*transaction, error) {
	return c.begin(ctx, c.writes, `BEGIN ISOLATION LEVEL READ COMMITTED`, forceIndexScans, writeSettings)
}

// begin only queues the opening statements. They are sent with the transaction's first flush.
func (c *client) begin(ctx context.Context, pool *pgxpool.Pool, opening ...string) (*transaction, error) {
	conn, err := c.acquire(ctx, pool, lockTimeout)
	if err != nil {
		return nil, err
	}
	t := &transaction{client: c, conn: conn, pending: &pgx.Batch{}}
	for _, statement := range opening {
		t.queue(statement)
	}
	c.queueFormatCheck(t.pending)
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
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return c.handleError(ctx, conn.SendBatch(limited, b).Close())
}

// handleError classifies an error of pgx. If the database is unavailable, the log gets the details.
func (c *client) handleError(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, errMigrated) {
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
