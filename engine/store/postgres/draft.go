package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// draftVersion is the version of all of a draft's records. A draft has no commit at version 0,
// so that no reader takes it to have begun empty.
const draftVersion = 1

// whereIntact finds no row for a draft that has been erased as abandoned, or has lost records to a failover.
const whereIntact = `WHERE key = $1 AND id = $2 AND state = 'draft' AND records = $3 `

var errDraftLost = fmt.Errorf("%w: it has lost a part of the import; send it again", record.ErrUnavailable)

// draft implements store.Draft. It is filled in many short transactions, so that an import
// holds no connection while it waits for its client.
type draft struct {
	client  *client
	cleaner cleaner
	// running ends when the Database is closed.
	running     context.Context
	tenant      string
	row         storeRow
	isPublished bool
}

func (d *draft) Add(ctx context.Context, records []record.Record) error {
	totals := d.row.totals
	for _, r := range records {
		totals.LastNumber = r.Number
		totals.Records++
		totals.Bytes += r.Size()
	}
	err := d.client.write(ctx, func(t *transaction) error {
		var isIntact bool
		t.queue(`UPDATE warm.stores SET since = now(), last_number = $4, records = $5, bytes = $6 `+
			whereIntact+`RETURNING true`,
			d.row.key, d.row.id, d.row.totals.Records, totals.LastNumber, totals.Records, totals.Bytes).
			QueryRow(into(&isIntact))
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		}
		if !isIntact {
			return errDraftLost
		}
		if err := t.copyRows(ctx, "records", recordFields, d.rowsOf(records, recordRow)); err != nil {
			return err
		}
		return t.copyRows(ctx, "vectors", vectorFields, d.rowsOf(records, vectorRow))
	})
	if serverError(err, uniqueViolation) != nil {
		return store.ErrRepeatedKey
	}
	if err == nil {
		d.row.totals = totals
	}
	return err
}

func (d *draft) rowsOf(records []record.Record, row rowFunc) pgx.CopyFromSource {
	return pgx.CopyFromSlice(len(records), func(i int) ([]any, error) {
		return row(d.row.key, draftVersion, records[i]), nil
	})
}

// write runs work in a transaction, which keeps the draft from counting as abandoned.
func (d *draft) write(ctx context.Context, work func(*transaction) error) error {
	return d.client.write(ctx, func(t *transaction) error {
		var isIntact bool
		t.queue(`UPDATE warm.stores SET since = now() `+whereIntact+`RETURNING true`,
			d.row.key, d.row.id, d.row.totals.Records).QueryRow(into(&isIntact))
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		}
		if !isIntact {
			return errDraftLost
		}
		return work(t)
	})
}

func (d *draft) Read(ctx context.Context, after int64) (page []record.Record, _ error) {
	const query = selectWithVectors + fromPageAfter + joinVectors + withinPage
	err := d.write(ctx, func(t *transaction) (err error) {
		page, err = t.readRecords(ctx, d.row.key, query, d.row.key, after, pageBytes, pageRows)
		return err
	})
	return page, err
}

func (d *draft) WriteJournal(ctx context.Context, write func(store.Journal) error) error {
	return d.write(ctx, func(t *transaction) error {
		j := newJournal(t, d.row.key)
		defer j.queueWrites()
		return write(j)
	})
}

func (d *draft) Publish(ctx context.Context, replace bool) (store.Swap, error) {
	var swap store.Swap
	err := withSwapLock(ctx, d.client, d.tenant, func(t *transaction, current storeRow) error {
		if current.totals.Records > 0 && !replace {
			return record.ErrNotEmpty
		}
		var incoming storeRow
		t.queue(`UPDATE warm.stores SET version = $4 `+whereIntact+`RETURNING `+storeColumns,
			d.row.key, d.row.id, d.row.totals.Records, draftVersion).QueryRow(into(incoming.columns()...))
		if err := t.flush(ctx, lockTimeout); err != nil {
			return err
		}
		if !incoming.exists() {
			return errDraftLost
		}
		queueFirstCommit(t, d.row.key, draftVersion)
		j := newJournal(t, d.row.key)
		if err := markOf(incoming.totals).write(ctx, j); err != nil {
			return err
		}
		j.queueWrites()
		swap = queueSwap(t, d.tenant, current, incoming)
		return nil
	})
	d.isPublished = err == nil
	return swap, err
}

// Close erases the store only if it is still a draft. A Publish that returned an error may have committed.
func (d *draft) Close() error {
	if d.isPublished {
		return nil
	}
	ctx := fair.WithTenant(d.running, d.tenant)
	err := d.cleaner.erase(ctx, d.tenant, `tenant = $1 AND id = $2 AND state = 'draft'`, d.row.id)
	if errors.Is(err, store.ErrNotExist) {
		return nil
	}
	return err
}
