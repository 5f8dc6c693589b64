package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/spool"
	"crewmemory.dev/warm-operator/engine/store"
)

// recreateDelay leaves time to begin restoring a dump of a dropped schema, which a new one would be in the way of.
const recreateDelay = 30 * time.Second

// Database is a schema in a PostgreSQL database. It implements store.Backend.
type Database struct {
	config  Config
	client  *client
	cleaner cleaner
	spools  *spool.Area
	// goneSince is when Check first missed the schema's tables, or zero.
	goneSince time.Time

	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Connect checks its settings, and dials only when a connection is needed. Call Prepare or Find next.
func Connect(config Config) (*Database, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	client, err := newClient(config)
	if err != nil {
		return nil, err
	}
	// With a name of its own, background work does not hold up the operator's calls.
	running, stop := context.WithCancel(fair.WithTenant(context.Background(), "/cleanup"))
	return &Database{
		config: config, client: client, cleaner: cleaner{client}, spools: newSpoolArea(), running: running, stop: stop,
	}, nil
}

// Prepare makes the schema, or brings it to the present format, and claims it. Of processes that start together, one
// does that and the others wait. It may be called again after a record.ErrUnavailable.
func (d *Database) Prepare(ctx context.Context) error {
	var id string
	err := d.client.writeUnchecked(ctx, func(t *transaction) (err error) {
		id, err = prepareSchema(ctx, t, d.config)
		return err
	})
	if refusal := serverError(err, duplicateTable); refusal != nil {
		return fmt.Errorf("schema %q holds another program's tables (%s); name a schema of its own",
			d.config.Schema, refusal.Message)
	}
	if err == nil && d.client.storageID.Swap(&id) == nil {
		d.background.Go(func() { d.cleaner.keepCleaning(d.running, d.config.Log) })
	}
	return err
}

// Find is Prepare for a process that only erases. It claims nothing, and adds only the table that an erasure writes.
// It returns store.ErrNotExist if the schema has no tables.
func (d *Database) Find(ctx context.Context) error {
	return d.client.writeUnchecked(ctx, func(t *transaction) error {
		schema, err := lockSchema(ctx, t, d.config.Schema)
		if err != nil {
			return err
		}
		if schema.format == 0 {
			return store.ErrNotExist
		}
		found, err := readIdentity(ctx, t, schema)
		if err != nil {
			return err
		}
		if err := checkOwner(d.config.Owner, found.owner); err != nil {
			return err
		}
		return prepareLastNumbers(ctx, t)
	})
}

// Check returns an error that names the cause, unless the schema can be written to. If the prepared schema is lost and
// the server is guarded, Check prepares another. Call it every second or so, since it also fits the pool to the
// database's limits and closes idle connections. Calls must not overlap.
func (d *Database) Check(ctx context.Context) error {
	err := d.client.check(ctx, readTimeout)
	isGone := errors.Is(err, tablesGone)
	if !isGone {
		d.goneSince = time.Time{}
	} else if d.goneSince.IsZero() {
		d.goneSince = time.Now()
	}
	isLost := errors.Is(err, errSchemaReplaced) || (isGone && time.Since(d.goneSince) >= recreateDelay)
	if !isLost || d.config.IsGuarded == nil || !d.config.IsGuarded() {
		return err
	}
	if err := d.Prepare(ctx); err != nil {
		return err
	}
	d.config.Log.Error("the schema was lost, and the server goes on with another", "storage_id", d.StorageID())
	return nil
}

// Cleanup deletes old commits, expired idempotency records, and the stores that are erased, abandoned or no longer
// kept. It also has journals catch up. It runs by itself every minute.
func (d *Database) Cleanup(ctx context.Context) error { return d.cleaner.clean(ctx) }

// Close stops the background work and closes the connections. Close the stores first.
func (d *Database) Close() error {
	d.stop()
	d.background.Wait()
	d.client.close()
	return nil
}

// StorageID implements store.Backend.
func (d *Database) StorageID() string {
	if id := d.client.storageID.Load(); id != nil {
		return *id
	}
	return ""
}

// Inventory implements store.Backend.
func (d *Database) Inventory(ctx context.Context, space store.Space) (store.Inventory, error) {
	const query = `SELECT tenant, ` + storeColumns + ` FROM warm.stores WHERE state = 'current' ORDER BY tenant`
	inventory := store.Inventory{StorageID: d.StorageID()}
	var tenant string
	var row storeRow
	var b pgx.Batch
	b.Queue(d.client.sql(query)).Query(each(append([]any{&tenant}, row.columns()...), func() {
		inventory.Stores = append(inventory.Stores, store.Summary{
			Tenant: tenant, ID: row.id, Version: row.totals.Version, Usage: row.totals.Usage,
			Refusal: row.space.Check(space),
		})
	}))
	err := d.client.query(ctx, &b)
	if err == nil && inventory.StorageID != d.StorageID() {
		err = errSchemaReplaced // these may be the stores of either
	}
	return inventory, err
}

// Disk implements store.Backend. PostgreSQL does not tell its clients how much of its disk is free.
func (*Database) Disk() *store.Disk { return nil }

// Room implements store.Backend.
func (*Database) Room(string) int64 { return 0 }

// Open implements store.Backend.
func (d *Database) Open(ctx context.Context, tenant string, space store.Space, create bool) (store.Store, error) {
	var row storeRow
	var token int64
	var b pgx.Batch
	b.Queue(forceIndexScans)
	b.Queue(d.client.sql(`SELECT `+storeColumns+`,
		(SELECT token FROM warm.commits c WHERE c.store = s.key AND c.version = s.version)
		FROM warm.stores s `+whereCurrent), tenant).QueryRow(into(append(row.columns(), &token)...))
	err := d.client.query(ctx, &b)
	if err == nil && !row.exists() {
		if !create {
			return nil, store.ErrNotExist
		}
		row, token, err = d.create(ctx, tenant, space)
	}
	if err != nil {
		return nil, err
	}
	if err := row.space.Check(space); err != nil {
		return nil, err
	}
	return newTenantStore(d.client, row.storeRef, commitID{row.totals.Version, token}), nil
}

// create returns a new store and the token of its last commit, or those of the store that another process made first.
func (d *Database) create(ctx context.Context, tenant string, space store.Space) (row storeRow, token int64, _ error) {
	err := withTenantLock(ctx, d.client, tenant, func(t *transaction, current storeRow) error {
		if current.exists() {
			row = current
			t.queue(`SELECT token FROM warm.commits WHERE store = $1 AND version = $2`, row.key, row.totals.Version).
				QueryRow(into(&token))
			return nil
		}
		if err := insertCurrentStore(ctx, t, &row, tenant, space); err != nil {
			return err
		}
		token = queueFirstCommit(t, row.key, 0)
		return nil
	})
	return row, token, err
}

// Tenants implements store.Backend.
func (d *Database) Tenants(ctx context.Context) (tenants []string, err error) {
	var tenant string
	var b pgx.Batch
	b.Queue(d.client.sql(`SELECT tenant FROM warm.stores WHERE state = 'current' ORDER BY tenant`)).
		Query(each([]any{&tenant}, func() { tenants = append(tenants, tenant) }))
	err = d.client.query(ctx, &b)
	return tenants, err
}

// Usage implements store.Backend.
func (d *Database) Usage(ctx context.Context, tenant string, space store.Space) (store.Usage, error) {
	var row storeRow
	var b pgx.Batch
	b.Queue(d.client.sql(selectStore+whereCurrent), tenant).QueryRow(into(row.columns()...))
	if err := d.client.query(ctx, &b); err != nil || !row.exists() {
		return store.Usage{}, err
	}
	return row.totals.Usage, row.space.Check(space)
}

// CheckRoom implements store.Backend.
func (*Database) CheckRoom(context.Context, string, int64) error { return nil }

// Delete implements store.Backend.
func (d *Database) Delete(ctx context.Context, tenant, id string) error {
	return d.cleaner.eraseTenant(ctx, tenant, id)
}

// Draft implements store.Backend.
func (d *Database) Draft(ctx context.Context, tenant string, space store.Space) (store.Draft, error) {
	begun := &draft{client: d.client, cleaner: d.cleaner, running: d.running, tenant: tenant}
	err := d.client.write(ctx, func(t *transaction) error {
		queueInsertStore(t, &begun.row, tenant, "draft", space)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return begun, nil
}

const (
	// isKept takes the tenant and store.KeepReplaced. Only the database's clock counts, so that replicas agree.
	isKept = `tenant = $1 AND state = 'replaced' AND since > now() - $2::interval `
	// isKeptWithID also takes an id, as bytes. The id comes from a request, and may not be valid as text.
	isKeptWithID = isKept + `AND convert_to(id, 'UTF8') = $3 `
)

// Replaced implements store.Backend.
func (d *Database) Replaced(ctx context.Context, tenant string) (replaced []store.Replaced, err error) {
	const query = `SELECT id, records, bytes, since FROM warm.stores WHERE ` + isKept + `ORDER BY since DESC`
	var r store.Replaced
	var b pgx.Batch
	b.Queue(d.client.sql(query), tenant, store.KeepReplaced).
		Query(each([]any{&r.ID, &r.Records, &r.Bytes, &r.At}, func() { replaced = append(replaced, r) }))
	err = d.client.query(ctx, &b)
	return replaced, err
}

// Restore implements store.Backend.
func (d *Database) Restore(ctx context.Context, tenant string, space store.Space, id string) (store.Swap, error) {
	var swap store.Swap
	err := withSwapLock(ctx, d.client, tenant, func(t *transaction, current storeRow) error {
		var incoming storeRow
		t.queue(selectStore+`WHERE `+isKeptWithID+`FOR UPDATE`, tenant, store.KeepReplaced, []byte(id)).
			QueryRow(into(incoming.columns()...))
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		}
		if !incoming.exists() {
			return store.ErrNotExist
		}
		if err := incoming.space.Check(space); err != nil {
			return err
		}
		swap = queueSwap(t, tenant, current, incoming)
		return nil
	})
	return swap, err
}

// Discard implements store.Backend.
func (d *Database) Discard(ctx context.Context, tenant, id string) error {
	return d.cleaner.erase(ctx, tenant, isKeptWithID, store.KeepReplaced, []byte(id))
}
