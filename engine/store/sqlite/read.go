package sqlite

import (
	"context"
	"database/sql"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Both give the columns that scanRecords reads. The checksum of no vector is 0.
const (
	selectWithVectors = `SELECT number, version, kind, id, records.checksum, metadata, text, coalesce(vectors.checksum, -1), vector
		FROM records LEFT JOIN vectors USING (number) `
	selectWithoutVectors = `SELECT number, version, kind, id, checksum, metadata, text, 0, NULL FROM records `
)

const (
	isLive = `number NOT IN unscrubbed `
	byKey  = `WHERE kind = ? AND id = ? AND ` + isLive
)

func (s *fileStore) Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	query := selectWithoutVectors + byKey
	if withVectors {
		query = selectWithVectors + byKey
	}
	records := make([]record.Record, 0, len(keys))
	err := s.readers.read(ctx, func(c *connection) error {
		for _, key := range keys {
			if err := scanRecords(ctx, c, appendTo(&records), query, int64(key.Kind), []byte(key.ID)); err != nil {
				return err
			}
		}
		return nil
	})
	return records, err
}

func appendTo(records *[]record.Record) func(record.Record) error {
	return func(r record.Record) error {
		*records = append(*records, r)
		return nil
	}
}

func (s *fileStore) Changes(ctx context.Context, since store.Version, visit func(store.Change) error) (store.Version, error) {
	var version, forgotten store.Version
	err := s.readers.read(ctx, func(c *connection) error {
		if err := c.get([]any{&version, &forgotten}, `SELECT version, forgotten FROM store`); err != nil {
			return err
		}
		if since > version || since < forgotten {
			return store.ErrHistoryGone
		}
		deletion := store.Change{Deleted: true}
		if err := c.each([]any{&deletion.Record.Number}, func() error { return visit(deletion) },
			`SELECT number FROM deletions WHERE version > ?`, since); err != nil {
			return err
		}
		return scanRecords(ctx, c, func(r record.Record) error { return visit(store.Change{Record: r}) },
			selectWithVectors+`WHERE version > ? AND `+isLive+`ORDER BY version`, since)
	})
	return version, err
}

func (s *fileStore) Snapshot(ctx context.Context, visit func(record.Record) error) (store.Version, error) {
	var version store.Version
	err := s.readers.read(ctx, func(c *connection) error {
		if err := c.get([]any{&version}, `SELECT version FROM store`); err != nil {
			return err
		}
		return scanAll(ctx, c, selectWithVectors+`WHERE `+isLive, visit)
	})
	if err == nil {
		s.home.markSound()
	}
	return version, err
}

// scanAll counts as it goes, since a damaged page can hide rows with no error.
func scanAll(ctx context.Context, c *connection, query string, visit func(record.Record) error) error {
	var want, got int64
	if err := c.get([]any{&want}, `SELECT records FROM store`); err != nil {
		return err
	}
	err := scanRecords(ctx, c, func(r record.Record) error {
		got++
		return visit(r)
	}, query+`ORDER BY number`)
	if err == nil && got != want {
		return fmt.Errorf("%w: it has %d records, where %d were written", record.ErrDamaged, got, want)
	}
	return err
}

func scanRecords(ctx context.Context, c *connection, visit func(record.Record) error, query string, args ...any) error {
	var r record.Record
	var id, text, vector sql.RawBytes
	var kind, recordSum, vectorSum int64
	columns := []any{&r.Number, &r.Version, &kind, &id, &recordSum, &r.Metadata, &text, &vectorSum, &vector}
	return c.each(columns, func() error {
		r.Kind = record.Kind(kind) //nolint:gosec // the checksum covers it
		if recordSum != recordChecksum(r.Kind, id, r.Metadata, text) || vectorSum != checksum(vector) {
			return fmt.Errorf("%w: record %d fails its checksum", record.ErrDamaged, r.Number)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		r.ID, r.Text, r.Vector = string(id), string(text), record.DecodeVector(vector)
		return visit(r)
	}, query, args...)
}
