package postgres

import (
	"context"
	"errors"
	"hash/fnv"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
)

// advisoryLock names a lock on something in the schema that may have no row to lock.
// Replicas of every release must agree on these names, and on how they are hashed.
type advisoryLock string

// No tenant has one of these as its id.
const (
	schemaLock  advisoryLock = ""
	cleanupLock advisoryLock = "/janitor"
)

func tenantLock(tenant string) advisoryLock { return advisoryLock(tenant) }

func (l advisoryLock) key(schema string) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(schema + "\x00" + string(l))) // a hash never fails
	return int64(hash.Sum64())                             //nolint:gosec // the bits are wanted
}

// transaction gathers statements, and sends them together at each flush. It must be ended.
type transaction struct {
	client   *client
	conn     lease
	pending  *pgx.Batch
	hasEnded bool
}

func (t *transaction) queue(statement string, args ...any) *pgx.QueuedQuery {
	return t.pending.Queue(t.client.sql(statement), args...)
}

// lock queues the wait for an advisory lock, which lasts until the transaction ends.
func (t *transaction) lock(name advisoryLock) {
	t.queue(`SELECT pg_advisory_xact_lock($1)`, name.key(t.client.schema))
}

// lockBriefly is for statements that take a tenant's locks, which may be held for long. They fail with errLockHeld
// after a short wait, so that they keep no connection from other tenants. Use it within whileLocked.
func (t *transaction) lockBriefly(queueLocks func()) {
	t.queue(`SET LOCAL lock_timeout = '200ms'`)
	queueLocks()
	t.queue(`SET LOCAL lock_timeout TO DEFAULT`)
}

// whileLocked repeats a transaction that fails with errLockHeld, for up to lockTimeout.
func whileLocked(ctx context.Context, attempt func() error) error {
	const pause = 200 * time.Millisecond
	deadline := time.Now().Add(lockTimeout)
	for {
		if err := attempt(); !errors.Is(err, errLockHeld) || time.Now().After(deadline) {
			return err
		}
		fair.Pause(ctx)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// flush sends the queued statements in one round trip, and runs their callbacks.
func (t *transaction) flush(ctx context.Context, timeout time.Duration) error {
	if t.hasEnded {
		return errors.New("the transaction has ended")
	}
	if t.pending.Len() == 0 {
		return nil
	}
	sent := t.pending
	t.pending = &pgx.Batch{}
	return t.client.send(ctx, t.conn, sent, timeout)
}

// readRecords flushes with a query of a store's records.
func (t *transaction) readRecords(
	ctx context.Context, storeKey int64, query string, args ...any,
) ([]record.Record, error) {
	var page decodedRecords
	t.queue(query, args...).Query(page.decode(storeKey))
	if err := t.flush(ctx, readTimeout); err != nil {
		return nil, err
	}
	return page.records, page.damage
}

// copyRows sends many rows to a table at once. Flush first.
func (t *transaction) copyRows(ctx context.Context, table string, fields []string, rows pgx.CopyFromSource) error {
	return t.client.exchange(ctx, t.conn, writeTimeout, func(ctx context.Context) error {
		_, err := t.conn.CopyFrom(ctx, pgx.Identifier{t.client.schema, table}, fields, rows)
		return err
	})
}

// commit does not give up when ctx ends. A commit that is cancelled while it waits for a standby
// takes effect on the primary alone.
func (t *transaction) commit(ctx context.Context) error {
	t.queue(`COMMIT`)
	return t.flush(context.WithoutCancel(ctx), writeTimeout)
}

// end rolls back what is not committed, and gives the connection back. It may be called again.
func (t *transaction) end() {
	if t.hasEnded {
		return
	}
	t.hasEnded = true
	if !t.conn.isBorrowed && !t.conn.IsClosed() && t.conn.isInTransaction() {
		// If this fails, the pool closes the connection, which does the same.
		_ = t.client.exchange(context.Background(), t.conn, readTimeout, func(ctx context.Context) error {
			return t.conn.PgConn().Exec(ctx, `ROLLBACK`).Close()
		})
	}
	t.conn.Release()
}

// into is a callback for QueryRow that scans the row. Without one, it leaves the columns as they are.
func into(columns ...any) func(pgx.Row) error {
	return func(row pgx.Row) error {
		if err := row.Scan(columns...); !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		return nil
	}
}

// each is a callback for Query that scans every row into columns, and calls visit, which must not block.
func each(columns []any, visit func()) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, columns, func() error {
			visit()
			return nil
		})
		return err
	}
}
