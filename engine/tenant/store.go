package tenant

import (
	"context"
	"errors"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A storeHandle is an open tenant's store, which may not exist yet. It deals with the store's errors
// that only ask for another attempt, so that no layer above it has to know them.
// All methods but open, exists, cache and close need the store to exist.
type storeHandle struct {
	backend   store.Backend
	space     store.Space
	tenant    string
	lifecycle *lifecycle

	// opened is nil while there is no store.
	opened atomic.Pointer[store.Store]
}

func vectorBytes(space store.Space) int64 { return 4 * int64(space.Dimension) }

func (h *storeHandle) exists() bool { return h.opened.Load() != nil }

func (h *storeHandle) get() store.Store { return *h.opened.Load() }

// open reports whether there is a store. Calls must not overlap.
func (h *storeHandle) open(ctx context.Context, create bool) (exists bool, err error) {
	opened, err := h.backend.Open(ctx, h.tenant, h.space, create)
	if errors.Is(err, store.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, h.check(err)
	}
	h.opened.Store(&opened)
	return true, nil
}

func (h *storeHandle) close() error {
	if opened := h.opened.Swap(nil); opened != nil {
		return (*opened).Close()
	}
	return nil
}

// check has the tenant reopened if the store says that the index can no longer follow it.
func (h *storeHandle) check(err error) error {
	switch {
	case errors.Is(err, store.ErrStale):
		return h.lifecycle.reopen("its store has been erased, replaced or rolled back")
	case errors.Is(err, store.ErrChangesGone):
		return h.lifecycle.reopen("its index is too far behind its store")
	}
	return err
}

func (h *storeHandle) id() string { return h.get().ID() }

// cache is nil if there is no store, or it has no place for saved codes.
func (h *storeHandle) cache() store.Cache {
	if !h.exists() {
		return nil
	}
	return h.get().Cache()
}

func (h *storeHandle) touchLog() store.TouchLog { return h.get().Touches() }

// head returns the store's version, with the next touches after a position.
func (h *storeHandle) head(ctx context.Context, after store.TouchPosition) (store.TouchPage, error) {
	page, err := h.touchLog().Read(ctx, after)
	return page, h.check(err)
}

func (h *storeHandle) changes(
	ctx context.Context, since store.Version, visit func(store.Change) error,
) (store.Version, error) {
	version, err := h.get().Changes(ctx, since, visit)
	return version, h.check(err)
}

func (h *storeHandle) snapshot(
	ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error,
) (store.Version, error) {
	version, err := h.get().Snapshot(ctx, skipVector, visit)
	return version, h.check(err)
}

func (h *storeHandle) fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	records, err := h.get().Fetch(ctx, keys, withVectors)
	return records, h.check(err)
}

// vectors reports a conflict if one of them has changed since the version.
func (h *storeHandle) vectors(
	ctx context.Context, numbers []int64, at store.Version,
) (vectors [][]float32, hasConflict bool, err error) {
	vectors, err = h.get().Vectors(ctx, numbers, at)
	if errors.Is(err, store.ErrConflict) {
		return nil, true, nil
	}
	return vectors, false, h.check(err)
}

func (h *storeHandle) readJournal(ctx context.Context, read func(store.JournalReader) error) error {
	return h.check(h.get().ReadJournal(ctx, read))
}

func (h *storeHandle) lock(ctx context.Context) (store.WriteLock, error) {
	lock, err := h.get().Lock(ctx)
	return lock, h.check(err)
}

func (h *storeHandle) replay(ctx context.Context, idempotency IdempotencyRecord) (Result, error) {
	result, err := h.get().Replay(ctx, idempotency)
	return result, h.check(err)
}

// commit goes through the lock, unless that is nil. It returns an error only if the batch is sure not to have
// taken effect and may be sent again. Any other failure is final, and is part of the outcome.
func (h *storeHandle) commit(ctx context.Context, lock store.WriteLock, batch store.Batch) (writeOutcome, error) {
	var committer store.Committer = h.get()
	if lock != nil {
		committer = lock
	}
	result, err := committer.Commit(ctx, batch)
	if errors.Is(err, store.ErrStale) {
		return writeOutcome{}, h.check(err)
	}
	if errors.Is(err, record.ErrUnavailable) || (err != nil && ctx.Err() != nil) {
		err = inDoubtError{err}
	}
	return writeOutcome{result: result, err: err}, nil
}
