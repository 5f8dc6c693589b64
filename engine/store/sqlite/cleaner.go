package sqlite

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// cleanupInterval lets a run of small writes share one checkpoint.
	cleanupInterval = time.Second
	// cleanupSlice keeps one tenant's huge delete from holding up another's small one.
	cleanupSlice = 100 * time.Millisecond
	// reclaimTimeout is how long a write on a full disk waits for cleanup to free space.
	reclaimTimeout = 10 * time.Second
)

// cleaner decides when each store is cleaned. The work itself is writer.cleanupStep.
type cleaner struct {
	// running ends when the Directory is closed.
	running  context.Context
	catalog  *catalog
	replaced *replacedStores
	log      *slog.Logger

	// mu allows one store to be cleaned at a time, however many writes are waiting for space. So cleanup takes at
	// most one core, and one step's worth of the disk's reserve. It also guards failing.
	mu sync.Mutex
	// failing holds the stores whose last cleanup failed, so that a lasting failure is logged once.
	failing map[*tenantDir]bool
}

func newCleaner(running context.Context, catalog *catalog, replaced *replacedStores, log *slog.Logger) *cleaner {
	return &cleaner{running: running, catalog: catalog, replaced: replaced, log: log, failing: map[*tenantDir]bool{}}
}

// cleanAll gives the stores a slice of time each, in turn, until none can make progress or ctx ends.
func (c *cleaner) cleanAll(ctx context.Context) {
	for more := true; more && ctx.Err() == nil; {
		more = false
		for _, dir := range append(c.catalog.usedDirs(), c.replaced.usedDirs()...) {
			if dir.state.needsCleanup.Load() && ctx.Err() == nil && c.cleanSlice(dir) {
				more = true
			}
		}
	}
}

// cleanSlice reports whether the store has more work that can be done now.
func (c *cleaner) cleanSlice(dir *tenantDir) (more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := dir.clean(c.running, func(w *writer) (err error) {
		end := time.Now().Add(cleanupSlice)
		for {
			more, err = w.cleanupStep()
			if !more || err != nil || !time.Now().Before(end) {
				return err
			}
		}
	})
	if err == nil {
		delete(c.failing, dir)
		return more
	}
	if errors.Is(err, record.ErrDamaged) {
		dir.state.needsCleanup.Store(false)
	}
	if !c.failing[dir] {
		c.failing[dir] = true
		c.logFailure(dir.tenant, err)
	}
	return false
}

// reclaim cleans on behalf of a request, for a limited time.
func (c *cleaner) reclaim(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	c.cleanAll(ctx)
}

// withReclaim runs a write. If the disk is full, it frees the space of deleted records and runs the write once more.
func (c *cleaner) withReclaim(ctx context.Context, write func() error) error {
	if err := write(); !errors.Is(err, record.ErrDiskFull) {
		return err
	}
	c.reclaim(ctx)
	return beforeSpools(c.catalog.disk.spools, write)
}

// resume verifies the stores that an earlier process left unscrubbed, which lets cleanAll take them up.
func (c *cleaner) resume(space store.Space) {
	tenants, err := c.catalog.tenants()
	if err != nil {
		c.log.Error("cannot list the stores", "error", err)
	}
	for _, tenant := range tenants {
		dir := c.catalog.dir(tenant)
		if !dir.state.needsScrub.Load() || dir.state.isVerified.Load() {
			continue
		}
		if err := dir.verify(c.running, space); err != nil {
			c.logFailure(tenant, err)
		}
	}
}

func (c *cleaner) logFailure(tenant string, err error) {
	if c.running.Err() == nil {
		c.log.Error("deleted records are not yet erased", "tenant", tenant, "error", err)
	}
}
