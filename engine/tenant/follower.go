package tenant

import (
	"context"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/store"
)

// These bound the changes that are read before they are applied.
const (
	batchChanges = 64
	batchBytes   = 128 << 10
)

// A follower brings the view up to the store's version. It is the only reader of the store's changes, and it
// applies the touches that come after them.
//
// It reads and parses changes without the view's lock, and takes that only to apply a batch of them. Most
// commits fit in one batch, so the view goes from one version to the next in a single step. Larger
// ones leave the view partial between batches, and a reader then waits here for the last.
type follower struct {
	store     *storeHandle
	view      *view
	memory    memory
	lifecycle *lifecycle
	compactor *compactor

	// touchedTo is how far the index has the touch log. It is nil at the start, and is changed only under mu.
	touchedTo atomic.Pointer[store.TouchPosition]

	// mu lets one request at a time open the store or read its changes.
	mu sync.Mutex
	// size is the index's, as it was last charged.
	size indexSize
	// batch is empty between calls, and kept so that a save need not allocate one.
	batch []change
}

// startFrom gives the view the index that a load has built.
func (f *follower) startFrom(loaded *index.Index, version store.Version) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.charge(f.view.replace(loaded, version))
}

// dropKeywords frees their memory for records.
func (f *follower) dropKeywords() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.charge(f.view.dropKeywords())
}

// readLatest calls look on an index that has every acknowledged write, and returns its version.
// With no store, the index is empty.
func (f *follower) readLatest(ctx context.Context, look func(*index.Index)) (store.Version, error) {
	if err := f.catchUp(ctx); err != nil {
		return 0, err
	}
	return f.read(ctx, look)
}

// read is readLatest for a request that has already caught up.
func (f *follower) read(ctx context.Context, look func(*index.Index)) (store.Version, error) {
	// The view is partial while another request applies a large commit, or if that failed midway.
	for {
		if err := fair.Yield(ctx); err != nil {
			return 0, err
		}
		version, wasRead := f.view.tryRead(look)
		if wasRead {
			return version, ctx.Err() // a selection stops early when its client has gone
		}
		if err := f.complete(ctx); err != nil {
			return 0, err
		}
	}
}

// complete waits for the changes that are being applied, and applies them itself if the view is still partial.
func (f *follower) complete(ctx context.Context) error {
	fair.Lock(ctx, f.mu.TryLock, f.mu.Lock)
	defer f.mu.Unlock()
	version, isPartial := f.view.state()
	if !isPartial {
		return nil
	}
	return f.follow(ctx, version)
}

// catchUp applies every write and touch that was acknowledged before the call, on any replica.
func (f *follower) catchUp(ctx context.Context) error {
	head, isBehind, err := f.readHead(ctx)
	if !isBehind {
		return err
	}
	fair.Lock(ctx, f.mu.TryLock, f.mu.Lock)
	defer f.mu.Unlock()
	return f.advance(ctx, head)
}

// catchUpUnlessBusy is catchUp for a request that must not wait for another's changes. It returns the store's version.
func (f *follower) catchUpUnlessBusy(ctx context.Context) (store.Version, error) {
	head, isBehind, err := f.readHead(ctx)
	if !isBehind || !f.mu.TryLock() {
		return head.Version, err
	}
	defer f.mu.Unlock()
	return head.Version, f.advance(ctx, head)
}

// A storeHead is the store's version and its next touches, as a request found them when the view was at seen.
type storeHead struct {
	store.TouchPage
	seen store.Version
}

func (f *follower) readHead(ctx context.Context) (head storeHead, isBehind bool, err error) {
	exists, err := f.openStore(ctx, false)
	if !exists {
		return storeHead{}, false, err
	}
	head.seen, _ = f.view.state()
	head.TouchPage, err = f.store.head(ctx, f.touchPosition())
	return head, err == nil && (head.Version != head.seen || len(head.Chunks) > 0), err
}

func (f *follower) touchPosition() store.TouchPosition {
	if position := f.touchedTo.Load(); position != nil {
		return *position
	}
	return store.TouchPosition{}
}

// advance needs the lock. It applies a page of touches only after the changes that came before them. Another
// request may have done some or all of this since the head was read.
func (f *follower) advance(ctx context.Context, head storeHead) (err error) {
	for end := head.End; ; {
		// A version that is below the view's has been rolled back, which following finds out.
		version, _ := f.view.state()
		if version < head.Version || (version > head.Version && version == head.seen) {
			if err := f.follow(ctx, version); err != nil {
				return err
			}
		}
		f.applyTouches(head.TouchPage)
		if head.Reaches(end) {
			f.compactor.startIfDue(f.touchPosition(), f.size)
			return nil
		}
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		head.seen, _ = f.view.state()
		if head.TouchPage, err = f.store.head(ctx, f.touchPosition()); err != nil {
			return err
		}
	}
}

// applyTouches needs the lock. If the index has the page's first touches already, repeating them does no harm.
func (f *follower) applyTouches(page store.TouchPage) {
	if !f.touchPosition().Before(page.Next) {
		return
	}
	f.charge(f.view.applyTouches(page.Touches(f.store.id())))
	f.touchedTo.Store(&page.Next)
	f.compactor.logBytes.Add(page.Bytes())
	f.memory.makeRoomIfOver()
}

// openStore reports whether there is a store. If there was none at the load, another replica may have made it since.
func (f *follower) openStore(ctx context.Context, create bool) (exists bool, err error) {
	if f.store.exists() {
		return true, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.store.exists() {
		return true, nil
	}
	exists, err = f.store.open(ctx, create)
	if exists {
		f.charge(f.size)
	}
	return exists, err
}

// follow needs the lock. It may be repeated after a failure, since applying a change twice does no harm.
func (f *follower) follow(ctx context.Context, since store.Version) error {
	// Other requests are waiting for these changes too, so this does not stop when its own gives up.
	size, err := f.applyChanges(context.WithoutCancel(ctx), since)
	f.charge(size)
	switch {
	case size.isMostlyEmpty:
		f.lifecycle.owner.BeginClose() // the next load builds a compact index
	case !f.lifecycle.needsReopen.Load():
		f.memory.makeRoomIfOver() // nothing was reserved for another replica's writes
	}
	return err
}

// applyChanges returns the size of the index even if it fails.
func (f *follower) applyChanges(ctx context.Context, since store.Version) (indexSize, error) {
	defer f.clearBatch()
	start := f.size.footprint
	size := f.size
	var bytes int64
	version, err := f.store.changes(ctx, since, func(stored store.Change) error {
		if err := f.addToBatch(stored); err != nil {
			return err
		}
		bytes += stored.Record.Size()
		if len(f.batch) < batchChanges && bytes < batchBytes {
			return nil
		}
		size = f.view.applyPart(f.batch, chargeKeywords(f.memory, size.footprint))
		f.clearBatch()
		bytes = 0
		_ = fair.Yield(ctx) // this context never ends
		return f.checkGrowth(start, size)
	})
	if err != nil {
		return size, err
	}
	return f.view.applyLast(f.batch, chargeKeywords(f.memory, size.footprint), version), nil
}

func (f *follower) addToBatch(stored store.Change) error {
	if stored.Deleted {
		f.batch = append(f.batch, change{record: index.Parsed{Number: stored.Record.Number}, isDeleted: true})
		return nil
	}
	parsed, err := index.Parse(stored.Record)
	if err == nil {
		parsed.IsPatch = stored.IsPatch
		f.batch = append(f.batch, change{record: parsed})
	}
	return err
}

func (f *follower) clearBatch() {
	clear(f.batch)
	f.batch = f.batch[:0]
}

// checkGrowth keeps another replica's writes within the budget. Nothing was reserved for them, and the follower
// must not wait for memory: the writes that hold some are waiting for it, and it has one of the store's
// connections. So after too many it gives up in favour of a load, which can wait.
func (f *follower) checkGrowth(start int64, size indexSize) error {
	if size.footprint+size.keywords < f.size.footprint+f.size.keywords+growthStep {
		return nil
	}
	f.charge(size)
	if !f.memory.allowsGrowth(size.footprint - start) {
		return f.lifecycle.reopen("another replica's writes need more memory")
	}
	return nil
}

// charge needs the lock. It tells the budget what the store and the index now take.
func (f *follower) charge(size indexSize) {
	f.size = size
	f.memory.set(budget.ForIndex, storeFootprint+size.footprint)
	f.memory.set(budget.ForKeywords, size.keywords)
}
