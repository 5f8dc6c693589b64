package postgres

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

// This file has the statements on the table stores, which says which store is each tenant's.

const (
	storeColumns = `key, id, dimension, model, revision, version, last_number, records, bytes`
	selectStore  = `SELECT ` + storeColumns + ` FROM warm.stores `
	whereCurrent = `WHERE tenant = $1 AND state = 'current' `
)

// storeRef names a store. Other tables refer to it by its key. The id is needed too, because a database that has
// gone back in time can give the same key to another store.
type storeRef struct {
	key int64
	id  string
}

// storeRow is a row of the table stores.
type storeRow struct {
	storeRef
	space  store.Space
	totals store.Totals
}

// exists is false if the query found no row.
func (r *storeRow) exists() bool { return r.key != 0 }

// columns is where storeColumns are scanned to.
func (r *storeRow) columns() []any {
	return []any{
		&r.key, &r.id, &r.space.Dimension, (*rawText)(&r.space.Model), (*rawText)(&r.space.Revision),
		&r.totals.Version, &r.totals.LastNumber, &r.totals.Records, &r.totals.Bytes,
	}
}

// rawText is a string that is kept as bytea, since the database's encoding may lack its characters.
type rawText string

func (t *rawText) ScanBytes(data []byte) error {
	*t = rawText(data)
	return nil
}

// withTenantLock runs a write while no other can change which store is the tenant's, or what that store holds.
// It needs the advisory lock because the tenant may have no row to lock.
func withTenantLock(ctx context.Context, c *client, tenant string, work func(*transaction, storeRow) error) error {
	attempt := func(t *transaction) error {
		var current storeRow
		t.lockBriefly(func() {
			t.lock(tenantLock(tenant))
			t.queue(selectStore+whereCurrent+`FOR UPDATE`, tenant).QueryRow(into(current.columns()...))
		})
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		}
		return work(t, current)
	}
	return whileLocked(ctx, func() error { return c.write(ctx, attempt) })
}

// withSwapLock is withTenantLock for a swap. It first erases from the replaced stores what an older replica has deleted
// from the current one, so that a Restore does not bring that back.
func withSwapLock(ctx context.Context, c *client, tenant string, work func(*transaction, storeRow) error) error {
	return withTenantLock(ctx, c, tenant, func(t *transaction, current storeRow) error {
		if current.exists() {
			if err := catchUp(ctx, newLockedStore(t, current)); err != nil {
				return err
			}
		}
		return work(t, current)
	})
}

// queueInsertStore adds an empty store. The next flush fills in row.
func queueInsertStore(t *transaction, row *storeRow, tenant, state string, space store.Space) {
	t.queue(`INSERT INTO warm.stores (id, tenant, state, dimension, model, revision)
		VALUES ($1, $2, $3, $4, $5, $6) RETURNING `+storeColumns,
		rand.Text(), tenant, state, space.Dimension, []byte(space.Model), []byte(space.Revision)).
		QueryRow(into(row.columns()...))
}

// queueFirstCommit gives a new store a commit for cursors to start from, and returns its token.
func queueFirstCommit(t *transaction, storeKey int64, version store.Version) int64 {
	token := newToken()
	t.queue(`INSERT INTO warm.commits (store, version, token) VALUES ($1, $2, $3)`, storeKey, version, token)
	return token
}

func newToken() int64 {
	var random [8]byte
	rand.Read(random[:])
	return int64(binary.LittleEndian.Uint64(random[:])) //nolint:gosec // the bits are wanted
}

// queueSwap makes incoming the tenant's store. It keeps the current one as replaced, or erases it if it is empty.
// Both rows must be locked. The next flush fills in the result's Replaced.At.
func queueSwap(t *transaction, tenant string, current, incoming storeRow) store.Swap {
	swap := store.Swap{ID: incoming.id, Usage: incoming.totals.Usage}
	replaced := &store.Replaced{ID: current.id, Usage: current.totals.Usage}
	state := "erased"
	if current.totals.Records > 0 {
		state = "replaced"
		swap.Replaced = replaced
	}
	t.queue(`UPDATE warm.stores SET state = $2, since = clock_timestamp() WHERE key = $1 RETURNING since`,
		current.key, state).QueryRow(into(&replaced.At))
	t.queue(`UPDATE warm.stores SET state = 'current', since = clock_timestamp(),
		last_number = greatest($3, (`+selectLastNumber+`)) WHERE key = $2`,
		tenant, incoming.key, store.SkipAhead(incoming.totals.LastNumber, current.totals.LastNumber, time.Now()))
	return swap
}
