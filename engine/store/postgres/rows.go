package postgres

import (
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// This file turns records into rows of the tables records and vectors, and back.

// nameOf returns a record's name, STORE/KIND/ID.
func nameOf(storeKey int64, key record.Key) []byte {
	name := strconv.AppendInt(make([]byte, 0, 24+len(key.ID)), storeKey, 10)
	name = append(name, '/', '0'+byte(key.Kind), '/')
	return append(name, key.ID...)
}

func namesOf(storeKey int64, keys []record.Key) [][]byte {
	names := make([][]byte, len(keys))
	for i, key := range keys {
		names[i] = nameOf(storeKey, key)
	}
	return names
}

func keyOf(storeKey int64, name []byte) (record.Key, error) {
	start := len(nameOf(storeKey, record.Key{}))
	if len(name) < start {
		return record.Key{}, fmt.Errorf("%w: a record has lost its name", record.ErrDamaged)
	}
	return record.Key{Kind: record.Kind(name[start-2] - '0'), ID: string(name[start:])}, nil
}

// These name the values of recordRow and vectorRow.
var (
	recordFields = []string{
		"store", "number", "version", "size", "checksum", "metadata_checksum", "name", "metadata", "text",
	}
	vectorFields = []string{"store", "number", "version", "checksum", "vector"}
)

// rowFunc is recordRow or vectorRow.
type rowFunc func(storeKey int64, version store.Version, r record.Record) []any

func recordRow(storeKey int64, version store.Version, r record.Record) []any {
	name, text := nameOf(storeKey, r.Key), []byte(r.Text)
	return []any{
		storeKey, r.Number, version, r.Size(), store.Checksum(name, text), store.Checksum(r.Metadata),
		name, notNull(r.Metadata), text,
	}
}

func vectorRow(storeKey int64, version store.Version, r record.Record) []any {
	vector := record.EncodeVector(r.Vector)
	return []any{storeKey, r.Number, version, store.Checksum(vector), vector}
}

// notNull keeps pgx from sending a nil slice as NULL.
func notNull[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

const (
	// Both give the columns that decodedRecords reads, from a table r. The checksum of no vector is 0, so -1 makes a
	// lost vector fail. selectWithVectors needs joinVectors.
	selectWithVectors    = selectRecord + `coalesce(v.checksum, -1), v.vector `
	selectWithoutVectors = selectRecord + `0::bigint, NULL::bytea `

	selectRecord = `SELECT r.number, r.version, r.name, r.checksum, r.metadata_checksum, r.metadata, r.text, `
)

// Lookups are lateral joins with a LIMIT, which PostgreSQL cannot turn into a scan of the whole store.
const (
	joinVectors = ` LEFT JOIN LATERAL
		(SELECT * FROM warm.vectors WHERE store = r.store AND number = r.number LIMIT 1) v ON true `
	// fromNames takes an array of names. The column place is a name's position in it, from 1.
	fromNames = `FROM unnest($1::bytea[]) WITH ORDINALITY k (wanted, place),
		LATERAL (SELECT * FROM warm.records WHERE name = wanted LIMIT 1) r `
	// fromNumbers is fromNames for a store and an array of numbers.
	fromNumbers = `FROM unnest($2::bigint[]) WITH ORDINALITY k (wanted, place),
		LATERAL (SELECT * FROM warm.records WHERE store = $1 AND number = wanted LIMIT 1) r `
)

// selectInOrder takes fromNames or fromNumbers.
func selectInOrder(from string, withVectors bool) string {
	if withVectors {
		return selectWithVectors + from + joinVectors + `ORDER BY place`
	}
	return selectWithoutVectors + from + `ORDER BY place`
}

// decodedRecords holds the records of a query, and any damage that was found among them.
// The callback does not return the damage, because the client takes an error that it does not know for an outage.
type decodedRecords struct {
	records []record.Record
	damage  error
}

// decode is a callback for Query.
func (d *decodedRecords) decode(storeKey int64) func(pgx.Rows) error {
	var r record.Record
	var name, text, vector pgtype.DriverBytes
	var sum, metadataSum, vectorSum int64
	columns := []any{&r.Number, &r.Version, &name, &sum, &metadataSum, &r.Metadata, &text, &vectorSum, &vector}
	return each(columns, func() {
		if sum != store.Checksum(name, text) || metadataSum != store.Checksum(r.Metadata) ||
			vectorSum != store.Checksum(vector) {
			d.damage = store.ChecksumError(r.Number)
		}
		key, err := keyOf(storeKey, name)
		if d.damage == nil {
			d.damage = err
		}
		r.Key = key
		r.Text = string(text)
		r.Vector = record.DecodeVector(vector)
		d.records = append(d.records, r)
	})
}
