package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// reader has the methods of store.Store that read in one round trip.
type reader struct {
	client   *client
	storeKey int64
	cursor   *cursor
}

// read sends what queue adds, and then checks that the store which answered is still the one that was opened.
func (r *reader) read(ctx context.Context, queue func(*pgx.Batch)) (store.Version, error) {
	var b pgx.Batch
	b.Queue(forceIndexScans)
	queue(&b)
	found := r.cursor.queueHead(&b)
	if err := r.client.query(ctx, &b); err != nil {
		return 0, err
	}
	return found.version, found.check()
}

func (r *reader) Version(ctx context.Context) (store.Version, error) {
	return r.read(ctx, func(*pgx.Batch) {})
}

func (r *reader) Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	query := selectInOrder(fromNames, withVectors)
	found := decodedRecords{records: make([]record.Record, 0, len(keys))}
	_, err := r.read(ctx, func(b *pgx.Batch) {
		b.Queue(r.client.sql(query), namesOf(r.storeKey, keys)).Query(found.decode(r.storeKey))
	})
	if err != nil {
		return nil, err
	}
	return found.records, found.damage
}

func (r *reader) Vectors(ctx context.Context, numbers []int64, at store.Version) ([][]float32, error) {
	const query = `SELECT place, checksum, vector FROM unnest($2::bigint[]) WITH ORDINALITY k (wanted, place),
		LATERAL (SELECT * FROM warm.vectors WHERE store = $1 AND number = wanted AND version <= $3 LIMIT 1) v`
	vectors := make([][]float32, len(numbers))
	var place, found int
	var sum int64
	var data pgtype.DriverBytes
	var damage error
	_, err := r.read(ctx, func(b *pgx.Batch) {
		b.Queue(r.client.sql(query), r.storeKey, numbers, at).Query(each([]any{&place, &sum, &data}, func() {
			if sum != store.Checksum(data) {
				damage = store.ChecksumError(numbers[place-1])
			}
			vectors[place-1] = record.DecodeVector(data)
			found++
		}))
	})
	switch {
	case err != nil:
		return nil, err
	case damage != nil:
		return nil, damage
	case found < len(numbers):
		return nil, store.ErrConflict
	}
	return vectors, nil
}

func (r *reader) Replay(ctx context.Context, idempotency store.IdempotencyRecord) (store.Result, error) {
	var saved *store.SavedResult
	_, err := r.read(ctx, func(b *pgx.Batch) { saved = queueFindResult(r.client, b, r.storeKey, idempotency.Key) })
	if err != nil {
		return store.Result{}, err
	}
	return idempotency.Replay(*saved)
}
