package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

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

func (s *fileStore) Vectors(ctx context.Context, numbers []int64, at store.Version) ([][]float32, error) {
	vectors := make([][]float32, len(numbers))
	return vectors, s.readers.read(ctx, func(c *connection) error {
		var version store.Version
		err := c.get([]any{&version}, `SELECT version FROM store`)
		for i := 0; err == nil && i < len(numbers); i++ {
			if version == at {
				vectors[i], err = readVector(c, vectorByNumber, numbers[i])
			} else {
				vectors[i], err = readVector(c, vectorByNumber+isUnchanged, numbers[i], at)
			}
		}
		return err
	})
}

const (
	vectorByNumber = `SELECT checksum, vector FROM vectors WHERE number = ?1 `
	// A deleted record passes until it is scrubbed, as its vector is still what it was.
	isUnchanged = `AND EXISTS (SELECT 1 FROM records WHERE number = ?1 AND version <= ?2)`
)

func readVector(c *connection, query string, number int64, args ...any) (vector []float32, err error) {
	var sum int64
	var data sql.RawBytes
	outcome := store.ErrConflict
	err = c.each([]any{&sum, &data}, func() error {
		if outcome = nil; sum != store.Checksum(data) {
			return store.FailsChecksum(number)
		}
		vector = record.DecodeVector(data)
		return nil
	}, query, append([]any{number}, args...)...)
	return vector, cmp.Or(err, outcome)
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
			return store.ErrChangesGone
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

func (s *fileStore) Snapshot(ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error) (store.Version, error) {
	var version store.Version
	err := s.readers.read(ctx, func(c *connection) error {
		if err := c.get([]any{&version}, `SELECT version FROM store`); err != nil {
			return err
		}
		if skipVector == nil {
			return scanAll(ctx, c, selectWithVectors+`WHERE `+isLive, visit)
		}
		return scanAll(ctx, c, selectWithoutVectors+`WHERE `+isLive, func(r record.Record) (err error) {
			if !skipVector(r) {
				if r.Vector, err = readVector(c, vectorByNumber, r.Number); errors.Is(err, store.ErrConflict) {
					return store.FailsChecksum(r.Number) // no write overtakes a snapshot, so the vector is lost
				} else if err != nil {
					return err
				}
			}
			return visit(r)
		})
	})
	if err == nil && skipVector == nil {
		s.home.markSound()
	}
	return version, err
}

func (s *fileStore) readWhole(ctx context.Context) error {
	_, err := s.Snapshot(ctx, nil, func(record.Record) error { return nil })
	return err
}

func scanAll(ctx context.Context, c *connection, query string, visit func(record.Record) error) error {
	var want, got int64
	if err := c.get([]any{&want}, `SELECT records FROM store`); err != nil {
		return err
	}
	err := scanRecords(ctx, c, func(r record.Record) error {
		got++
		return visit(r)
	}, query+`ORDER BY number`)
	return cmp.Or(err, store.CheckCount(got, want))
}

func scanRecords(ctx context.Context, c *connection, visit func(record.Record) error, query string, args ...any) error {
	var r record.Record
	var id, text, vector sql.RawBytes
	var kind, recordSum, vectorSum int64
	columns := []any{&r.Number, &r.Version, &kind, &id, &recordSum, &r.Metadata, &text, &vectorSum, &vector}
	return c.each(columns, func() error {
		r.Kind = record.Kind(kind) //nolint:gosec // the checksum covers it
		if recordSum != recordChecksum(r.Kind, id, r.Metadata, text) || vectorSum != store.Checksum(vector) {
			return store.FailsChecksum(r.Number)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		r.ID, r.Text, r.Vector = string(id), string(text), record.DecodeVector(vector)
		return visit(r)
	}, query, args...)
}
