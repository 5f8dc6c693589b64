package tenant

import (
	"context"
	"sync"

	"crewmemory.dev/warm-operator/engine/fair"
)

// WriteLocks order this process's changes to one tenant's store. An open tenant shares them with an expiry, which
// deletes without an index, and may outlast the tenant's closing or loading. The zero value is ready for use.
type WriteLocks struct {
	// writes is shared by writes that do not depend on what is stored, so that they can commit together.
	// It is held alone by those that do, and by a read that has already conflicted with a write.
	writes sync.RWMutex
	// touches is held alone by an expiry, so that no touch is acknowledged between its last check and its commit.
	touches sync.RWMutex
}

// WithSharedWrites runs work while no write that depends on what is stored is under way.
func (l *WriteLocks) WithSharedWrites(ctx context.Context, work func() error) error {
	fair.Lock(ctx, l.writes.TryRLock, l.writes.RLock)
	defer l.writes.RUnlock()
	return work()
}

// withExclusiveWrites runs work while this process makes no other write.
func (l *WriteLocks) withExclusiveWrites(ctx context.Context, work func() error) error {
	fair.Lock(ctx, l.writes.TryLock, l.writes.Lock)
	defer l.writes.Unlock()
	return work()
}

// WithNoWritesOrTouches runs work while this process makes no other write, and no touch.
func (l *WriteLocks) WithNoWritesOrTouches(ctx context.Context, work func() error) error {
	return l.withExclusiveWrites(ctx, func() error {
		fair.Lock(ctx, l.touches.TryLock, l.touches.Lock)
		defer l.touches.Unlock()
		return work()
	})
}

// withTouches runs work while no expiry is about to commit.
func (l *WriteLocks) withTouches(ctx context.Context, work func() error) error {
	fair.Lock(ctx, l.touches.TryRLock, l.touches.RLock)
	defer l.touches.RUnlock()
	return work()
}
