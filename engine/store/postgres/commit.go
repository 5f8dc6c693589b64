package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A hold is a transaction that has locked its store's row, or will with its first flush.
type hold struct {
	*handle
	*transaction
	locked entry
}

func (h *handle) beginHold(ctx context.Context) (*hold, error) {
	waiting, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if h.writing.take(waiting) != nil {
		return nil, fmt.Errorf("%w: the tenant's earlier writes are still waiting for the database; try again", record.ErrBusy)
	}
	t, err := h.database.beginWrite(ctx)
	if err != nil {
		h.writing.give()
		return nil, err
	}
	held := &hold{handle: h, transaction: t}
	t.queue(selectEntry+`WHERE key = $1 AND id = $2 AND state = 'current' FOR UPDATE`, h.key, h.id).QueryRow(into(held.locked.columns()...))
	return held, nil
}

func (h *hold) awaitLock(ctx context.Context) error {
	if err := h.flush(ctx, lockTimeout); err != nil {
		return err
	} else if h.locked.key == 0 {
		return store.ErrStale
	}
	return nil
}

func (h *handle) Lock(ctx context.Context) (store.WriteLock, error) {
	held, err := h.beginHold(ctx)
	if err != nil {
		return nil, err
	}
	if err := held.awaitLock(ctx); err != nil {
		held.Release()
		return nil, err
	}
	return held, nil
}

func (h *hold) Release() {
	h.end()
	h.writing.give()
}

func (h *handle) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	held, err := h.beginHold(ctx)
	if err != nil {
		return store.Result{}, err
	}
	defer held.Release()
	return held.Commit(ctx, batch)
}

// Commit commits even when nothing changes. The row's lock is a write, so that waits for the standbys,
// and they then have the earlier commit that a replay or a repeated insert vouches for.
func (h *hold) Commit(ctx context.Context, batch store.Batch) (result store.Result, err error) {
	var saved *savedReceipt
	if batch.Idempotency != nil {
		saved = h.queueReceipt(h.pending, batch.Idempotency)
	}
	occupants, err := h.findOccupants(ctx, keysOf(batch))
	if err == nil && batch.Idempotency != nil {
		result, err = batch.Idempotency.Replay(saved.digest, saved.result)
	}
	if err == nil && !result.Replayed {
		result, err = h.apply(ctx, batch, occupants)
	}
	if err == nil {
		err = h.commit(ctx)
	}
	if err != nil {
		return store.Result{}, err
	}
	return result, nil
}

// findOccupants also takes the lock, if that is still to do.
func (h *hold) findOccupants(ctx context.Context, keys []record.Key) (map[record.Key]occupant, error) {
	occupants := make(map[record.Key]occupant, len(keys))
	for part := range slices.Chunk(keys, rowsAtOnce) {
		var place int
		var found occupant
		h.queue(`SELECT place, number, size, octet_length(metadata) `+fromNames, namesOf(h.key, part)).
			Query(each([]any{&place, &found.number, &found.size, &found.metadataBytes}, func() { occupants[part[place-1]] = found }))
		if err := h.awaitLock(ctx); err != nil {
			return nil, err
		}
	}
	return occupants, h.awaitLock(ctx)
}

func (h *hold) apply(ctx context.Context, batch store.Batch, occupants map[record.Key]occupant) (store.Result, error) {
	p := plan{entry: h.locked, occupants: occupants}
	result := p.apply(batch)
	if err := batch.Quota.Check(h.locked.usage, p.usage); err != nil {
		return result, err
	}
	if result.Version = h.locked.version; len(p.deleted)+len(p.puts)+len(p.patches) > 0 {
		result.Version++
		if err := h.writeRows(ctx, &p, result.Version); err != nil {
			return result, err
		}
	}
	if batch.Idempotency == nil {
		return result, nil
	}
	saved, err := json.Marshal(result)
	h.queue(`INSERT INTO warm.receipts (store, key, digest, expires, result) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (store, key) DO UPDATE SET digest = $3, expires = $4, result = $5`,
		h.key, []byte(batch.Idempotency.Key), notNull(batch.Idempotency.Digest), batch.Idempotency.Expires, saved)
	return result, err
}
