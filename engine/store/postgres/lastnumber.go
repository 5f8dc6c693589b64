package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/store"
)

// This file has the table warm_last_numbers, which outlives a tenant's store and holds the last record number that
// it gave. Its key is a hash, so that an erased tenant does not leave its id. Like warm_storage, it is outside the
// formats, and has a prefix because a schema that is in use may have other tables.

const (
	createLastNumbers = `CREATE TABLE warm.warm_last_numbers (tenant_hash bytea PRIMARY KEY, number bigint NOT NULL)`
	hashOfTenant      = `sha256(convert_to($1, 'UTF8'))`
	selectLastNumber  = `SELECT number FROM warm.warm_last_numbers WHERE tenant_hash = ` + hashOfTenant
)

// prepareLastNumbers adds the table to a locked schema that lacks it.
func prepareLastNumbers(ctx context.Context, t *transaction) error {
	return addTable(ctx, t, "warm_last_numbers", createLastNumbers)
}

func queueKeepLastNumber(t *transaction, tenant string, number int64) {
	t.queue(`INSERT INTO warm.warm_last_numbers VALUES (`+hashOfTenant+`, $2)
		ON CONFLICT (tenant_hash) DO UPDATE SET number = $2`, tenant, number)
}

// insertCurrentStore gives a locked tenant an empty store, whose numbers follow those of the last that it had.
func insertCurrentStore(ctx context.Context, t *transaction, row *storeRow, tenant string, space store.Space) error {
	var last int64
	t.queue(selectLastNumber, tenant).QueryRow(into(&last))
	queueInsertStore(t, row, tenant, "current", space)
	if err := t.flush(ctx, writeTimeout); err != nil || last == 0 {
		return err
	}
	row.totals.LastNumber = store.ResumeAfter(last, time.Now())
	t.queue(`UPDATE warm.stores SET last_number = $2 WHERE key = $1`, row.key, row.totals.LastNumber)
	return nil
}

// MarkLost implements store.Backend.
func (d *Database) MarkLost(ctx context.Context, tenant string) error {
	var last int64
	var b pgx.Batch
	b.Queue(d.client.sql(selectLastNumber), tenant).QueryRow(into(&last))
	if err := d.client.query(ctx, &b); err != nil || last == store.UnknownNumber {
		return err
	}
	return d.client.write(ctx, func(t *transaction) error {
		queueKeepLastNumber(t, tenant, store.UnknownNumber)
		return nil
	})
}
