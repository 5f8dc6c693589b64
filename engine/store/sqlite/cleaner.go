package sqlite

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// cleanupInterval lets a run of small writes share one checkpoint.
	cleanupInterval = time.Second
	// reclaimTimeout is how long a write on a full disk waits for cleanup to free space.
	reclaimTimeout = 10 * time.Second
	// reclaimInterval is how often it tries again meanwhile.
	reclaimInterval = 50 * time.Millisecond
	// backgroundSteps bounds the memory and the part of the reserve that cleaning takes at once.
	backgroundSteps = 2
)

// cleaner decides when each store is cleaned. The work itself is writer.cleanupStep.
//
// Each store that is due gets a goroutine of its own, so that none waits for another's cleanup to end.
// A request cleans only its own tenant's stores.
type cleaner struct {
	// running ends when the Directory is closed.
	running  context.Context
	catalog  *catalog
	replaced *replacedStores
	ballast  *ballast
	log      *slog.Logger
	// space is nil until Directory.Resume. Only then are stores verified that no request has opened.
	space atomic.Pointer[store.Space]
	// Only the background waits for these.
	steps, verifications *semaphore.Weighted
	workers              sync.WaitGroup

	// mu guards the fields below.
	mu sync.Mutex
	// working has a channel for each store that has a goroutine, which is closed when that ends.
	working map[*tenantDir]chan struct{}
	// failing holds the stores whose last cleanup failed, so that a lasting failure is logged once.
	failing map[*tenantDir]bool
}

func newCleaner(running context.Context, catalog *catalog, replaced *replacedStores, log *slog.Logger) *cleaner {
	c := &cleaner{
		running: running, catalog: catalog, replaced: replaced, ballast: &ballast{disk: catalog.disk}, log: log,
		steps: semaphore.NewWeighted(backgroundSteps), verifications: semaphore.NewWeighted(1),
		working: map[*tenantDir]chan struct{}{}, failing: map[*tenantDir]bool{},
	}
	c.ballast.restore()
	return c
}

// run returns once the Directory is closed, and all cleaning has stopped.
func (c *cleaner) run() {
	for sleep(c.running, cleanupInterval) {
		for _, dir := range c.dueDirs() {
			c.start(dir)
		}
		c.ballast.restore()
	}
	// No goroutine starts after this lock has been taken.
	c.mu.Lock()
	c.mu.Unlock() //nolint:staticcheck // see above
	c.workers.Wait()
}

// resume lets the cleaner take up what an earlier process left undone.
func (c *cleaner) resume(space store.Space) {
	c.space.Store(&space)
	c.catalog.countRecords()
	for _, dir := range c.replaced.usedDirs() {
		_, _ = dir.summarise() // the disk learns of its history, unless it cannot be read
	}
}

func (c *cleaner) allDirs() []*tenantDir {
	return append(c.catalog.usedDirs(), c.replaced.usedDirs()...)
}

func (c *cleaner) dueDirs() []*tenantDir {
	return slices.DeleteFunc(c.allDirs(), func(dir *tenantDir) bool { return !dir.state.isDue() })
}

// start has a store cleaned in the background. The channel is closed once no more can be done for now.
func (c *cleaner) start(dir *tenantDir) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if done := c.working[dir]; done != nil {
		return done
	}
	done := make(chan struct{})
	if c.running.Err() != nil {
		close(done)
		return done
	}
	c.working[dir] = done
	c.workers.Go(func() {
		c.cleanInBackground(dir)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.working, dir)
		close(done)
	})
	return done
}

func (c *cleaner) cleanInBackground(dir *tenantDir) {
	ctx, end := fair.Begin(c.running, dir.tenant)
	defer end()
	acquire := func(slots *semaphore.Weighted) bool {
		if slots.TryAcquire(1) {
			return true
		}
		fair.Pause(ctx)
		return slots.Acquire(ctx, 1) == nil
	}
	if !dir.state.isVerified.Load() && acquire(c.verifications) {
		c.verify(ctx, dir)
		c.verifications.Release(1)
	}
	for more := true; more && fair.Yield(ctx) == nil && acquire(c.steps); {
		more = c.step(ctx, dir)
		c.steps.Release(1)
	}
}

// cleanNow cleans the stores in turn, until none can make progress or ctx ends.
func (c *cleaner) cleanNow(ctx context.Context, dirs []*tenantDir) {
	for _, dir := range dirs {
		if !dir.state.isVerified.Load() {
			c.verify(ctx, dir)
		}
		for more := true; more && fair.Yield(ctx) == nil; {
			more = c.step(ctx, dir)
		}
	}
}

// verify reads a store whole if it must, as nothing else may be cleaned.
func (c *cleaner) verify(ctx context.Context, dir *tenantDir) {
	if err := dir.verify(ctx, c.space.Load()); err != nil {
		c.report(ctx, dir, err)
	}
}

// step reports whether the store has more work that can be done now.
func (c *cleaner) step(ctx context.Context, dir *tenantDir) (more bool) {
	worked := false
	err := dir.clean(ctx, func(w *writer) (err error) {
		worked = true
		// A step waits for the disk, and its checkpoint for readers that may need a turn.
		fair.AwaitStore(ctx)
		more, err = w.cleanupStep()
		return err
	})
	if errors.Is(err, record.ErrDiskFull) && dir.state.needsScrub.Load() && c.makeRoom() {
		return true
	}
	if worked || err != nil {
		c.report(ctx, dir, err)
	}
	return more && err == nil
}

func (c *cleaner) report(ctx context.Context, dir *tenantDir, err error) {
	if ctx.Err() != nil {
		return
	}
	if isRefusal(err) {
		dir.state.refuse()
	}
	c.mu.Lock()
	wasFailing := c.failing[dir]
	if err == nil {
		delete(c.failing, dir)
	} else {
		c.failing[dir] = true
	}
	c.mu.Unlock()
	if err != nil && !wasFailing {
		c.log.Error("deleted records are not yet erased", "tenant", dir.tenant, "error", err)
	}
}

// makeRoom removes what can be made again: the ballast, or else every tenant's codes.
// It reports whether there was anything.
func (c *cleaner) makeRoom() (found bool) {
	if c.ballast.drop() {
		return true
	}
	for _, dir := range c.allDirs() {
		if os.Remove(dir.state.files.cache) == nil {
			dir.state.measure()
			found = true
		}
	}
	return found
}

// cleanBeforeSwap cleans for a limited time.
func (c *cleaner) cleanBeforeSwap(ctx context.Context, dir *tenantDir) {
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	c.cleanNow(ctx, []*tenantDir{dir})
}

// reclaim cleans a tenant's own stores on behalf of its request.
func (c *cleaner) reclaim(ctx context.Context, tenant string) {
	c.cleanNow(ctx, slices.DeleteFunc(c.allDirs(), func(dir *tenantDir) bool {
		return dir.tenant != tenant || !dir.state.isDue()
	}))
}

// withReclaim runs a tenant's write. If the disk is full, it runs it again as cleanup frees space.
func (c *cleaner) withReclaim(ctx context.Context, tenant string, write func() error) error {
	if err := write(); !errors.Is(err, record.ErrDiskFull) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	c.reclaim(ctx, tenant)
	err := write()
	if !errors.Is(err, record.ErrDiskFull) {
		return err
	}
	lacking, _ := errors.AsType[shortage](err)
	for _, done := range c.startOthers(tenant, int64(lacking)) {
		for isDone := false; !isDone && errors.Is(err, record.ErrDiskFull); {
			fair.Pause(ctx)
			select {
			case <-done:
				isDone = true
			case <-time.After(reclaimInterval):
			case <-ctx.Done():
				return err
			}
			err = write()
		}
	}
	return err
}

// startOthers hastens the cleanup of other tenants' stores, if that may free what a write lacks.
func (c *cleaner) startOthers(tenant string, lacking int64) (started []<-chan struct{}) {
	var reclaimable int64
	dirs := slices.DeleteFunc(c.dueDirs(), func(dir *tenantDir) bool { return dir.tenant == tenant })
	for _, dir := range dirs {
		reclaimable += dir.state.reclaimable()
	}
	if reclaimable <= lacking {
		return nil
	}
	for _, dir := range dirs {
		started = append(started, c.start(dir))
	}
	return started
}

// withRoom is withReclaim for a write that may also take the space of spools.
func (c *cleaner) withRoom(ctx context.Context, tenant string, write func() error) error {
	return c.catalog.disk.peek(tenant).withEviction(func() error { return c.withReclaim(ctx, tenant, write) })
}

// withLastResort is withRoom for a write that is a way out of a full disk, such as a delete.
func (c *cleaner) withLastResort(ctx context.Context, tenant string, write func() error) error {
	err := c.withRoom(ctx, tenant, write)
	for errors.Is(err, record.ErrDiskFull) && !errors.Is(err, errLogInUse) && c.makeRoom() {
		err = write()
	}
	return err
}
