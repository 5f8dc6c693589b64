package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// This file reads the records of replaced stores, and deletes from them.

// replacedRows holds the rows of a tenant's replaced stores.
type replacedRows []storeRow

// collect is a callback for a Query of storeColumns.
func (rows *replacedRows) collect() func(pgx.Rows) error {
	var row storeRow
	return each(row.columns(), func() { *rows = append(*rows, row) })
}

// queueLockReplaced locks the stores that a locked store has replaced. The next flush fills in rows.
func queueLockReplaced(t *transaction, rows *replacedRows, currentKey int64) {
	t.queue(selectStore+`WHERE state = 'replaced' AND since > now() - $2::interval AND tenant =
		(SELECT tenant FROM warm.stores WHERE key = $1 AND state = 'current') ORDER BY key FOR UPDATE`,
		currentKey, store.KeepReplaced).Query(rows.collect())
}

// deleteFromReplaced gives each store that loses records a commit, as a replica may yet follow it after an undo.
func deleteFromReplaced(ctx context.Context, t *transaction, rows replacedRows, keys []record.Key) error {
	for _, row := range rows {
		replaced := &lockedStore{tx: t, storeKey: row.key, row: row}
		if _, err := replaced.apply(ctx, store.Batch{Deletes: keys}); err != nil {
			return err
		}
	}
	return nil
}

// ScanReplaced implements store.Backend.
func (d *Database) ScanReplaced(
	ctx context.Context, tenant string, keys []record.Key, overlayBytes int64, visit func(record.Record),
) (unreadable []string, err error) {
	var rows replacedRows
	var b pgx.Batch
	b.Queue(d.client.sql(selectStore+`WHERE `+isKept), tenant, store.KeepReplaced).Query(rows.collect())
	if err := d.client.query(ctx, &b); err != nil {
		return nil, err
	}
	for _, row := range rows {
		scan := metadataScan{client: d.client, storeKey: row.key}
		if overlayBytes > 0 {
			err = scan.runWithTouches(ctx, row.id, overlayBytes, visit)
		} else {
			err = scan.run(ctx, keys, visit)
		}
		if err != nil {
			return nil, err
		}
		if scan.isDamaged {
			unreadable = append(unreadable, row.id)
		}
	}
	return unreadable, nil
}

// metadataScan visits one store's records without their texts and vectors.
type metadataScan struct {
	client   *client
	storeKey int64

	lastNumber int64
	isDamaged  bool
}

const selectMetadata = `SELECT r.number, r.version, r.name, r.metadata_checksum, r.metadata `

// run visits the records with these keys, or all if keys is nil. It holds one row at a time.
func (s *metadataScan) run(ctx context.Context, keys []record.Key, visit func(record.Record)) error {
	const rowsPerQuery = 2000
	for part := range slices.Chunk(keys, rowsPerQuery) {
		if err := s.query(ctx, visit, selectMetadata+fromNames, namesOf(s.storeKey, part)); err != nil {
			return err
		}
	}
	for after := int64(-1); keys == nil && s.lastNumber > after; {
		after = s.lastNumber
		const fromPage = `FROM warm.records r WHERE store = $1 AND number > $2 ORDER BY number LIMIT $3`
		if err := s.query(ctx, visit, selectMetadata+fromPage, s.storeKey, after, rowsPerQuery); err != nil {
			return err
		}
	}
	return nil
}

// runWithTouches visits a page only once it has all of it, because reading the touches takes a connection too.
func (s *metadataScan) runWithTouches(
	ctx context.Context, storeID string, overlayBytes int64, visit func(record.Record),
) error {
	read := func(ctx context.Context, after store.TouchPosition) (store.TouchPage, error) {
		var b pgx.Batch
		b.Queue(forceIndexScans)
		page := queueTouchPage(s.client, &b, s.storeKey, after)
		err := s.client.query(ctx, &b)
		return *page, err
	}
	visitTouched := store.WithTouches(ctx, read, storeID, overlayBytes, func(r record.Record) error {
		visit(r)
		return nil
	})
	for after := int64(-1); s.lastNumber > after; {
		after = s.lastNumber
		var page []record.Record
		keep := func(r record.Record) { page = append(page, r) }
		err := s.query(ctx, keep, selectMetadata+fromPageAfter+withinPage, s.storeKey, after, pageBytes, pageRows)
		if err != nil {
			return err
		}
		for _, r := range page {
			if err := visitTouched(r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *metadataScan) query(ctx context.Context, visit func(record.Record), query string, args ...any) error {
	if err := fair.Yield(ctx); err != nil {
		return err
	}
	var name pgtype.DriverBytes
	var metadata []byte
	var version, sum int64
	var b pgx.Batch
	b.Queue(forceIndexScans)
	b.Queue(s.client.sql(query), args...).Query(each([]any{&s.lastNumber, &version, &name, &sum, &metadata}, func() {
		key, err := keyOf(s.storeKey, name)
		if err != nil || sum != store.Checksum(metadata) {
			s.isDamaged = true
			return
		}
		visit(record.Record{Key: key, Number: s.lastNumber, Version: version, Metadata: metadata})
	}))
	return s.client.query(ctx, &b)
}
