package registry

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/tenant"
)

const (
	// maxCopies bounds the exports and imports under way, since no budget covers their memory and connections.
	maxCopies = 4
	// copyTimeout is how long one of them waits to start.
	copyTimeout = 10 * time.Second
)

// transferLocks has a lock for each tenant, which is held while this process copies, swaps or erases its store.
type transferLocks struct {
	copies *semaphore.Weighted
	held   sync.WaitGroup

	mu sync.Mutex
	// unlocked has a channel for each lock that is held, which is closed when it is unlocked.
	unlocked   map[string]chan struct{}
	isStopping bool
}

func newTransferLocks(maxScans int64) *transferLocks {
	return &transferLocks{
		copies:   semaphore.NewWeighted(min(maxScans, maxCopies)),
		unlocked: map[string]chan struct{}{},
	}
}

// WithTransferLock implements tenant.Registry.
func (t *transferLocks) WithTransferLock(ctx context.Context, id string, work func() error) error {
	waiting, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	if err := t.lock(waiting, id); err != nil {
		return err
	}
	defer t.unlock(id)
	if t.copies.Acquire(waiting, 1) != nil {
		return tenant.ErrTransferBusy
	}
	defer t.copies.Release(1)
	return work()
}

func (t *transferLocks) lock(ctx context.Context, id string) error {
	for {
		unlocked, err := t.tryLock(id)
		if unlocked == nil {
			return err
		}
		if await(ctx, unlocked) != nil {
			return tenant.ErrTransferBusy
		}
	}
}

// tryLock returns a channel to wait on if another caller has the lock.
func (t *transferLocks) tryLock(id string) (unlocked <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isStopping {
		return nil, errStopping
	}
	if unlocked, isHeld := t.unlocked[id]; isHeld {
		return unlocked, nil
	}
	t.unlocked[id] = make(chan struct{})
	t.held.Add(1)
	return nil, nil
}

func (t *transferLocks) unlock(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.unlocked[id])
	delete(t.unlocked, id)
	t.held.Done()
}

// stop refuses every later lock.
func (t *transferLocks) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isStopping = true
}

// wait returns once no lock is held. It must follow stop.
func (t *transferLocks) wait() { t.held.Wait() }
