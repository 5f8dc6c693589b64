package postgres

import (
	"context"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// writer has the methods of store.Store that write.
type writer struct {
	client *client
	ref    storeRef
	// lock is not what keeps commits apart: the store's row does that. It keeps a busy tenant's
	// commits from all waiting for that row, which would use up the connections for writes.
	lock mutex
}

// Commit locks the store's row in the same round trip in which it reads the batch's rows.
func (w *writer) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	locked, err := w.begin(ctx)
	if err != nil {
		return store.Result{}, err
	}
	defer w.end(locked)
	return locked.Commit(ctx, batch)
}

func (w *writer) Lock(ctx context.Context) (store.WriteLock, error) {
	locked, err := w.begin(ctx)
	if err != nil {
		return nil, err
	}
	if err := locked.flushAndCheck(ctx); err != nil {
		w.end(locked)
		return nil, err
	}
	return writeLock{locked, w}, nil
}

func (w *writer) begin(ctx context.Context) (*lockedStore, error) {
	waiting, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if w.lock.acquire(waiting) != nil {
		return nil, fmt.Errorf("%w: the tenant's earlier writes are still waiting for the database; try again",
			record.ErrBusy)
	}
	t, err := w.client.beginWrite(ctx)
	if err != nil {
		w.lock.release()
		return nil, err
	}
	return queueLockStore(t, w.ref), nil
}

func (w *writer) end(locked *lockedStore) {
	locked.tx.end()
	w.lock.release()
}

// writeLock implements store.WriteLock.
type writeLock struct {
	*lockedStore
	writer *writer
}

func (l writeLock) Release() { l.writer.end(l.lockedStore) }
