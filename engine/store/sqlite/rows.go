package sqlite

import (
	"context"
	"database/sql"
	"errors"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// This file reads records and vectors, and checks their checksums.

// Both give the columns that scanRecords reads. The checksum of no vector is 0, so -1 makes a lost vector fail.
const (
	selectWithVectors = `SELECT number, version, kind, id, records.checksum, metadata, text,
		coalesce(vectors.checksum, -1), vector FROM records LEFT JOIN vectors USING (number) `
	selectWithoutVectors = `SELECT number, version, kind, id, checksum, metadata, text, 0, NULL FROM records `
)

func selectRecords(withVectors bool) string {
	if withVectors {
		return selectWithVectors
	}
	return selectWithoutVectors
}

// pageBytes is where a read that returns a page at a time ends it, by returning errPageFull from its visitor.
const pageBytes = 1 << 20

var errPageFull = errors.New("the page is full")

// isLive leaves out the records that are deleted but not yet scrubbed.
const isLive = `number NOT IN unscrubbed `

const byKey = `WHERE kind = ? AND id = ? AND ` + isLive

// Both give the columns that readVector reads.
const (
	selectVector = `SELECT checksum, vector FROM vectors WHERE number = ?1 `
	// selectVectorAsOf finds a deleted record's vector until it is scrubbed, as it is still what it was.
	selectVectorAsOf = selectVector + `AND EXISTS (SELECT 1 FROM records WHERE number = ?1 AND version <= ?2)`
)

func readVersion(c *connection) (version store.Version, err error) {
	err = c.Get([]any{&version}, `SELECT version FROM store`)
	return version, err
}

func readVector(c *connection, query string, number int64, args ...any) (vector []float32, found bool, err error) {
	var sum int64
	var data sql.RawBytes
	err = c.Each([]any{&sum, &data}, func() error {
		if sum != store.Checksum(data) {
			return store.ChecksumError(number)
		}
		vector = record.DecodeVector(data)
		found = true
		return nil
	}, query, append([]any{number}, args...)...)
	return vector, found, err
}

// fetch returns the records that exist, in the order of keys.
func fetch(ctx context.Context, c *connection, keys []record.Key, withVectors bool) ([]record.Record, error) {
	records := make([]record.Record, 0, len(keys))
	err := scanKeys(ctx, c, keys, withVectors, appendTo(&records))
	return records, err
}

func scanKeys(
	ctx context.Context, c *connection, keys []record.Key, withVectors bool, visit func(record.Record) error,
) error {
	query := selectRecords(withVectors) + byKey
	for _, key := range keys {
		if err := scanRecords(ctx, c, visit, query, int64(key.Kind), []byte(key.ID)); err != nil {
			return err
		}
	}
	return nil
}

func appendTo(records *[]record.Record) func(record.Record) error {
	return func(r record.Record) error {
		*records = append(*records, r)
		return nil
	}
}

// scanAll is scanRecords for a query that should find every record of the store, and checks that it does.
func scanAll(ctx context.Context, c *connection, query string, visit func(record.Record) error) error {
	var written, read int64
	if err := c.Get([]any{&written}, `SELECT records FROM store`); err != nil {
		return err
	}
	err := scanRecords(ctx, c, func(r record.Record) error {
		read++
		return visit(r)
	}, query+`ORDER BY number`)
	if err != nil {
		return err
	}
	return store.CheckCount(read, written)
}

func scanRecords(ctx context.Context, c *connection, visit func(record.Record) error, query string, args ...any) error {
	var r record.Record
	var id, text, vector sql.RawBytes
	var kind, recordSum, vectorSum int64
	columns := []any{&r.Number, &r.Version, &kind, &id, &recordSum, &r.Metadata, &text, &vectorSum, &vector}
	return c.Each(columns, func() error {
		r.Kind = record.Kind(kind) //nolint:gosec // the checksum covers it
		if recordSum != recordChecksum(r.Kind, id, r.Metadata, text) || vectorSum != store.Checksum(vector) {
			return store.ChecksumError(r.Number)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		r.ID = string(id)
		r.Text = string(text)
		r.Vector = record.DecodeVector(vector)
		return visit(r)
	}, query, args...)
}
