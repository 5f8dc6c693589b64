package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// This file reads the records and the journals of replaced stores, and erases their history.

func erases(batch store.Batch) bool { return len(batch.Deletes) > 0 || batch.ForgetUser != "" }

// historyEraser is the recorder of a replaced store. It lists no write, and only erases.
type historyEraser struct{ journal *journal }

func (e historyEraser) Record(ctx context.Context, part store.Batch, _ store.Plan) error {
	_, err := history.Erase(ctx, e.journal, part.Deletes, part.ForgetUser)
	return e.journal.dropIfDamaged(err)
}

func (historyEraser) Finish(_ context.Context, last store.Plan, _ store.Version) (history.Outcome, error) {
	return history.Outcome{Totals: last.Totals, Result: last.Result}, nil
}

// readReplaced returns the rows of a tenant's replaced stores.
func readReplaced(ctx context.Context, c *client, tenant string) (rows []storeRow, err error) {
	var row storeRow
	var b pgx.Batch
	b.Queue(c.sql(selectStore+`WHERE `+isKept), tenant, store.KeepReplaced).
		Query(each(row.columns(), func() { rows = append(rows, row) }))
	err = c.query(ctx, &b)
	return rows, err
}

// ReadReplacedJournals implements store.Backend.
func (d *Database) ReadReplacedJournals(
	ctx context.Context, tenant string, read func(store.JournalReader) error,
) (unreadable []string, err error) {
	rows, err := readReplaced(ctx, d.client, tenant)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		err := whenCaughtUp(ctx, d.client, row.key, func() error {
			return readReplacedJournal(ctx, d.client, row.storeRef, read)
		})
		if errors.Is(err, record.ErrDamaged) {
			unreadable = append(unreadable, row.id)
		} else if err != nil {
			return nil, err
		}
	}
	return unreadable, nil
}

// readReplacedJournal reads nothing of a store that has been restored or discarded meanwhile.
func readReplacedJournal(ctx context.Context, c *client, ref storeRef, read func(store.JournalReader) error) error {
	t, err := c.beginSnapshot(ctx, readLane)
	if err != nil {
		return err
	}
	defer t.end()
	var row storeRow
	t.queue(selectStore+`WHERE key = $1 AND id = $2 AND state = 'replaced'`, ref.key, ref.id).
		QueryRow(into(row.columns()...))
	if err := t.flush(ctx, readTimeout); err != nil || !row.exists() {
		return err
	}
	j := newJournal(t, ref.key)
	if err := checkCaughtUp(ctx, j, row.totals.Version); err != nil {
		return err
	}
	return read(j)
}

// ScanReplaced implements store.Backend.
func (d *Database) ScanReplaced(
	ctx context.Context, tenant string, keys []record.Key, overlayBytes int64, visit func(record.Record),
) (unreadable []string, err error) {
	rows, err := readReplaced(ctx, d.client, tenant)
	if err != nil {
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
