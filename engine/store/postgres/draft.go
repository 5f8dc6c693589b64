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

// Read is a write, which keeps the draft from counting as abandoned.
func (d *draft) Read(ctx context.Context, after int64) ([]record.Record, error) {
	var isIntact bool
	var page decodedRecords
	err := d.client.write(ctx, func(t *transaction) error {
		t.queue(`UPDATE warm.stores SET since = now() `+whereIntact+`RETURNING true`,
			d.row.key, d.row.id, d.row.totals.Records).QueryRow(into(&isIntact))
		t.queue(selectWithVectors+fromPageAfter+joinVectors+withinPage, d.row.key, after, pageBytes, pageRows).
			Query(page.decode(d.row.key))
		return nil
	})
	if err != nil {
		return nil, err
	}
	if !isIntact {
		return nil, errDraftLost
	}
	return page.records, page.damage
}

func (d *draft) Publish(ctx context.Context, replace bool) (store.Swap, error) {
	var swap store.Swap
	err := withTenantLock(ctx, d.client, d.tenant, func(t *transaction, current storeRow) error {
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
