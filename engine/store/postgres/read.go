package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Lookups are lateral joins with a LIMIT, which the planner cannot turn into a scan of the tenant.
const (
	// recordColumns and then one of the next two are what scanRecords reads. The checksum of no vector is 0.
	recordColumns = `r.number, r.version, r.name, r.checksum, r.metadata_checksum, r.metadata, r.text, `
	noVector      = `0::bigint, NULL::bytea `
	itsVector     = `coalesce(v.checksum, -1), v.vector `
	joinVector    = ` LEFT JOIN LATERAL (SELECT * FROM warm.vectors WHERE store = r.store AND number = r.number LIMIT 1) v ON true `
	fromNames     = `FROM unnest($1::bytea[]) WITH ORDINALITY k (wanted, place), LATERAL (SELECT * FROM warm.records WHERE name = wanted LIMIT 1) r `
)

// scanned is the records of a query, or the damage that was found among them.
type scanned struct {
	records []record.Record
	damage  error
}

func (s *scanned) from(storeKey int64) func(pgx.Rows) error {
	var r record.Record
	var name, text, vector pgtype.DriverBytes
	var sum, metadataSum, vectorSum int64
	return each([]any{&r.Number, &r.Version, &name, &sum, &metadataSum, &r.Metadata, &text, &vectorSum, &vector}, func() {
		if sum != store.Checksum(name, text) || metadataSum != store.Checksum(r.Metadata) || vectorSum != store.Checksum(vector) {
			s.damage = store.FailsChecksum(r.Number)
		}
		key, err := keyOf(storeKey, name)
		r.Key, r.Text, r.Vector = key, string(text), record.DecodeVector(vector)
		s.records, s.damage = append(s.records, r), cmp.Or(s.damage, err)
	})
}

func (h *handle) Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	query := `SELECT ` + recordColumns + noVector + fromNames + `ORDER BY place`
	if withVectors {
		query = `SELECT ` + recordColumns + itsVector + fromNames + joinVector + `ORDER BY place`
	}
	found := scanned{records: make([]record.Record, 0, len(keys))}
	_, err := h.read(ctx, func(b *pgx.Batch) { b.Queue(h.database.sql(query), namesOf(h.key, keys)).Query(found.from(h.key)) })
	return found.records, cmp.Or(err, found.damage)
}

func (h *handle) Vectors(ctx context.Context, numbers []int64, at store.Version) ([][]float32, error) {
	vectors, missing := make([][]float32, len(numbers)), len(numbers)
	var place int
	var sum int64
	var data pgtype.DriverBytes
	var damage error
	_, err := h.read(ctx, func(b *pgx.Batch) {
		b.Queue(h.database.sql(`SELECT place, checksum, vector FROM unnest($2::bigint[]) WITH ORDINALITY k (wanted, place),
			LATERAL (SELECT * FROM warm.vectors WHERE store = $1 AND number = wanted AND version <= $3 LIMIT 1) v`), h.key, numbers, at).
			Query(each([]any{&place, &sum, &data}, func() {
				if sum != store.Checksum(data) {
					damage = store.FailsChecksum(numbers[place-1])
				}
				vectors[place-1], missing = record.DecodeVector(data), missing-1
			}))
	})
	if err = cmp.Or(err, damage); err == nil && missing > 0 {
		err = store.ErrConflict
	}
	return vectors, err
}

// A savedReceipt is empty if there is none.
type savedReceipt struct{ digest, result []byte }

func (h *handle) queueReceipt(b *pgx.Batch, receipt *store.IdempotencyRecord) *savedReceipt {
	saved := &savedReceipt{}
	b.Queue(h.database.sql(`SELECT digest, result FROM warm.receipts WHERE store = $1 AND key = $2 AND expires > $3`),
		h.key, []byte(receipt.Key), time.Now()).QueryRow(into(&saved.digest, &saved.result))
	return saved
}

func (h *handle) Replay(ctx context.Context, receipt store.IdempotencyRecord) (store.Result, error) {
	var saved *savedReceipt
	if _, err := h.read(ctx, func(b *pgx.Batch) { saved = h.queueReceipt(b, &receipt) }); err != nil {
		return store.Result{}, err
	}
	return receipt.Replay(saved.digest, saved.result)
}
