package sqlite

import (
	"context"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// reader has the methods of store.Store that read. Each sees one version, and none waits for the writer.
type reader struct {
	pool  *connectionPool
	state *storeState
}

func (r *reader) Fetch(ctx context.Context, keys []record.Key, withVectors bool) (found []record.Record, err error) {
	err = r.pool.read(ctx, func(c *connection) (err error) {
		found, err = fetch(ctx, c, keys, withVectors)
		return err
	})
	return found, err
}

func (r *reader) ReadJournal(ctx context.Context, read func(store.JournalReader) error) error {
	return r.pool.read(ctx, func(c *connection) error { return withJournal(c, read) })
}

func (r *reader) Vectors(ctx context.Context, numbers []int64, at store.Version) ([][]float32, error) {
	vectors := make([][]float32, len(numbers))
	err := r.pool.read(ctx, func(c *connection) error {
		version, err := readVersion(c)
		if err != nil {
			return err
		}
		for i, number := range numbers {
			var found bool
			if version == at || r.state.replacements.isKeptSince(number, at) {
				vectors[i], found, err = readVector(c, selectVector, number)
			} else {
				vectors[i], found, err = readVector(c, selectVectorAsOf, number, at)
			}
			if err != nil {
				return err
			}
			if !found {
				return store.ErrConflict
			}
		}
		return nil
	})
	return vectors, err
}

func (r *reader) Replay(ctx context.Context, idempotency store.IdempotencyRecord) (result store.Result, err error) {
	err = r.pool.read(ctx, func(c *connection) (err error) {
		result, err = replay(c, idempotency)
		return err
	})
	return result, err
}

func (r *reader) Changes(
	ctx context.Context, since store.Version, visit func(store.Change) error,
) (store.Version, error) {
	var version, forgotten store.Version
	err := r.pool.read(ctx, func(c *connection) error {
		if err := c.Get([]any{&version, &forgotten}, `SELECT version, forgotten FROM store`); err != nil {
			return err
		}
		if since > version || since < forgotten {
			return store.ErrChangesGone
		}
		deletion := store.Change{Deleted: true}
		if err := c.Each([]any{&deletion.Record.Number}, func() error { return visit(deletion) },
			`SELECT number FROM deletions WHERE version > ?`, since); err != nil {
			return err
		}
		visitWritten := func(written record.Record) error {
			isPatch := r.state.replacements.isKeptSince(written.Number, since)
			return visit(store.Change{Record: written, IsPatch: isPatch})
		}
		return scanRecords(
			ctx,
			c,
			visitWritten,
			selectWithVectors+`WHERE version > ? AND `+isLive+`ORDER BY version`,
			since,
		)
	})
	return version, err
}

func (r *reader) Snapshot(
	ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error,
) (store.Version, error) {
	var version store.Version
	err := r.pool.scan(ctx, func(c *connection) (err error) {
		version, err = readVersion(c)
		if err != nil {
			return err
		}
		if skipVector == nil {
			return scanWhole(ctx, c, visit)
		}
		return scanAll(ctx, c, selectWithoutVectors+`WHERE `+isLive, func(found record.Record) error {
			if skipVector(found) {
				return visit(found)
			}
			vector, exists, err := readVector(c, selectVector, found.Number)
			if err != nil {
				return err
			}
			if !exists {
				// No write changes what a snapshot sees, so the vector is lost.
				return store.ChecksumError(found.Number)
			}
			found.Vector = vector
			return visit(found)
		})
	})
	if err == nil && skipVector == nil {
		r.state.markVerified()
	}
	return version, err
}

// export is a Snapshot of everything, after which it lets read see the journal of the same version.
func (r *reader) export(
	ctx context.Context, visit func(record.Record) error, read func(store.JournalReader) error,
) error {
	return r.pool.scan(ctx, func(c *connection) error {
		if err := scanWhole(ctx, c, visit); err != nil {
			return err
		}
		r.state.markVerified()
		return withJournal(c, read)
	})
}

// scanWhole visits every record, and checks every checksum.
func scanWhole(ctx context.Context, c *connection, visit func(record.Record) error) error {
	if err := scanAll(ctx, c, selectWithVectors+`WHERE `+isLive, visit); err != nil {
		return err
	}
	return verifyJournal(ctx, c)
}

// verify checks every checksum of the store.
func (r *reader) verify(ctx context.Context) error {
	_, err := r.Snapshot(ctx, nil, func(record.Record) error { return fair.Yield(ctx) })
	return err
}
