package postgres

import (
	"context"
	"fmt"
	"sync"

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
func (w *writer) Commit(ctx context.Context, batch store.Batch) (result store.Result, err error) {
	if err := w.awaitTurn(ctx); err != nil {
		return store.Result{}, err
	}
	defer w.lock.release()
	err = whileLocked(ctx, func() error {
		t, err := w.client.beginWrite(ctx)
		if err != nil {
			return err
		}
		defer t.end()
		result, err = queueLockStore(t, w.ref).Commit(ctx, batch)
		return err
	})
	return result, err
}

func (w *writer) Lock(ctx context.Context) (store.WriteLock, error) {
	if err := w.awaitTurn(ctx); err != nil {
		return nil, err
	}
	var locked *lockedStore
	err := whileLocked(ctx, func() error {
		t, err := w.client.beginWrite(ctx)
		if err != nil {
			return err
		}
		locked = queueLockStore(t, w.ref)
		if err = prepareToLend(ctx, locked); err != nil {
			t.end()
		}
		return err
	})
	if err != nil {
		w.lock.release()
		return nil, err
	}
	reclaim := sync.OnceFunc(w.client.lender.lend(locked.tx.conn.connection))
	return writeLock{locked: locked, writer: w, reclaim: reclaim}, nil
}

// prepareToLend has the journal catch up, since a read that borrows the lock's connection could not.
func prepareToLend(ctx context.Context, s *lockedStore) error {
	s.journal.queuePrefetch([][]byte{markKey})
	if err := s.flushAndCheck(ctx); err != nil {
		return err
	}
	if err := catchUp(ctx, s); err != nil {
		return err
	}
	return s.tx.flush(ctx, writeTimeout)
}

func (w *writer) awaitTurn(ctx context.Context) error {
	waiting, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if w.lock.acquire(waiting) != nil {
		return fmt.Errorf("%w: the tenant's earlier writes are still waiting for the database; try again",
			record.ErrBusy)
	}
	return nil
}

// writeLock implements store.WriteLock. Until it commits, the store's reads use its connection.
type writeLock struct {
	locked  *lockedStore
	writer  *writer
	reclaim func()
}

func (l writeLock) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	l.reclaim()
	result, err := l.locked.Commit(ctx, batch)
	// The caller reads its own write before it releases the lock, and must not hold a connection then.
	l.locked.tx.end()
	return result, err
}

func (l writeLock) Release() {
	l.reclaim()
	l.locked.tx.end()
	l.writer.lock.release()
}
