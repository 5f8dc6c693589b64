package postgres

import (
	"context"
	"crypto/rand"
	"encoding/binary"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/store"
)

// An entry is a row of the table of stores. Its key is 0 if there was none.
type entry struct {
	key        int64
	id         string
	space      store.Space
	version    store.Version
	lastNumber int64
	usage      store.Usage
}

const (
	entryColumns = `key, id, dimension, model, revision, version, last_number, records, bytes`
	selectEntry  = `SELECT ` + entryColumns + ` FROM warm.stores `
	isCurrent    = `WHERE tenant = $1 AND state = 'current' `
	insertEntry  = `INSERT INTO warm.stores (id, tenant, state, dimension, model, revision) VALUES ($1, $2, $3, $4, $5, $6) RETURNING ` + entryColumns
)

// rawText is a string that is kept as bytea, since the database's encoding may lack its characters.
type rawText string

func (t *rawText) ScanBytes(data []byte) error {
	*t = rawText(data)
	return nil
}

func (e *entry) columns() []any {
	return []any{&e.key, &e.id, &e.space.Dimension, (*rawText)(&e.space.Model), (*rawText)(&e.space.Revision), &e.version, &e.lastNumber, &e.usage.Records, &e.usage.Bytes}
}

func (t *transaction) insertEntry(e *entry, tenant, state string, space store.Space) {
	t.queue(insertEntry, rand.Text(), tenant, state, space.Dimension, []byte(space.Model), []byte(space.Revision)).QueryRow(into(e.columns()...))
}

func newToken() int64 {
	var random [8]byte
	rand.Read(random[:])
	return int64(binary.LittleEndian.Uint64(random[:])) //nolint:gosec // the bits are wanted
}

// Open implements store.Backend.
func (d *Database) Open(ctx context.Context, tenant string, space store.Space, create bool) (store.Store, error) {
	for {
		var found entry
		var token int64
		var b pgx.Batch
		b.Queue(steadyPlans)
		b.Queue(d.sql(`SELECT `+entryColumns+`, (SELECT token FROM warm.commits c WHERE c.store = s.key AND c.version = s.version)
			FROM warm.stores s `+isCurrent), tenant).QueryRow(into(append(found.columns(), &token)...))
		switch err := d.query(ctx, &b); {
		case err != nil:
			return nil, err
		case found.key != 0:
			if err := found.space.Check(space); err != nil {
				return nil, err
			}
			return newHandle(d, found, token), nil
		case !create:
			return nil, store.ErrNotExist
		}
		if err := d.create(ctx, tenant, space); err != nil {
			return nil, err
		}
	}
}

// create does nothing if another process has been first.
func (d *Database) create(ctx context.Context, tenant string, space store.Space) error {
	return d.withTenant(ctx, tenant, func(t *transaction, present entry) error {
		if present.key != 0 {
			return nil
		}
		t.insertEntry(&present, tenant, "current", space)
		err := t.flush(ctx, writeTimeout)
		t.queue(`INSERT INTO warm.commits (store, version, token) VALUES ($1, 0, $2)`, present.key, newToken())
		return err
	})
}

// withTenant runs a write while no other changes which store is the tenant's, or what that one holds.
func (d *Database) withTenant(ctx context.Context, tenant string, work func(t *transaction, present entry) error) error {
	return d.write(ctx, func(t *transaction) error {
		var present entry
		t.lockName(tenant)
		t.queue(selectEntry+isCurrent+`FOR UPDATE`, tenant).QueryRow(into(present.columns()...))
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		}
		return work(t, present)
	})
}

// Tenants implements store.Backend.
func (d *Database) Tenants(ctx context.Context) (tenants []string, err error) {
	var tenant string
	var b pgx.Batch
	b.Queue(d.sql(`SELECT tenant FROM warm.stores WHERE state = 'current' ORDER BY tenant`)).
		Query(each([]any{&tenant}, func() { tenants = append(tenants, tenant) }))
	err = d.query(ctx, &b)
	return tenants, err
}

// Usage implements store.Backend.
func (d *Database) Usage(ctx context.Context, tenant string, space store.Space) (store.Usage, error) {
	var found entry
	var b pgx.Batch
	b.Queue(d.sql(selectEntry+isCurrent), tenant).QueryRow(into(found.columns()...))
	if err := d.query(ctx, &b); err != nil || found.key == 0 {
		return store.Usage{}, err
	}
	return found.usage, found.space.Check(space)
}

// CheckRoom implements store.Backend. PostgreSQL does not tell its clients how much of its disk is free.
func (*Database) CheckRoom(context.Context, string, int64) error { return nil }

// Delete implements store.Backend.
func (d *Database) Delete(ctx context.Context, tenant string) error {
	return d.erase(ctx, tenant, `tenant = $1 AND state IN ('current', 'replaced')`)
}

// erase takes effect at once, and then deletes the stores' rows. If that is cut short, a janitor finishes it.
func (d *Database) erase(ctx context.Context, tenant, condition string, args ...any) error {
	var key int64
	var keys []int64
	if err := d.withTenant(ctx, tenant, func(t *transaction, _ entry) error {
		t.queue(`UPDATE warm.stores SET state = 'erased' WHERE `+condition+` RETURNING key`, append([]any{tenant}, args...)...).
			Query(each([]any{&key}, func() { keys = append(keys, key) }))
		return nil
	}); err != nil {
		return err
	} else if len(keys) == 0 {
		return store.ErrNotExist
	}
	return d.sweep(ctx, keys)
}
