package tenant

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// Resources is what the tenants of one server share. Its fields do not change.
type Resources struct {
	Backend store.Backend
	Space   store.Space
	Memory  *budget.Tracker
	Cache   *nearest.Cache
	// VectorReads counts the vectors that searches have not found in the cache.
	VectorReads *atomic.Int64
	// Checks is for verifying the vectors that a load has skipped, which also reads a whole store.
	Loads, Checks *LoadSlots
	// SaveInterval is the least time between two saves of a tenant's codes.
	SaveInterval time.Duration
	Log          *slog.Logger
}

// Open is a tenant while it is open. Its registry calls Load, then StartMaintenance if that
// succeeds, and Close after the last request.
type Open struct {
	id        string
	resources *Resources
	lifecycle *lifecycle
	memory    memory

	store        *storeHandle
	view         *view
	follower     *follower
	maintenance  *maintenance
	compactor    *compactor
	hasLostTouch atomic.Bool
	// retryKeywordsBelow is set by the load. A search that finds the keywords dropped has
	// the tenant loaded again if it stores fewer bytes than this.
	retryKeywordsBelow int64

	locks *WriteLocks
	// replacedScan keeps a tenant's scans of its replaced stores to one core and one connection.
	replacedScan sync.Mutex
}

// NewOpen returns a tenant that has yet to load.
func NewOpen(id string, resources *Resources, charges *budget.Charges, locks *WriteLocks, owner Owner) *Open {
	o := &Open{id: id, resources: resources, lifecycle: &lifecycle{owner: owner}, retryKeywordsBelow: math.MaxInt64}
	o.locks = locks
	o.memory = memory{tracker: resources.Memory, charges: charges, lifecycle: o.lifecycle}
	o.store = &storeHandle{backend: resources.Backend, space: resources.Space, tenant: id, lifecycle: o.lifecycle}
	o.view = &view{index: index.New(resources.Cache)}
	o.compactor = &compactor{tenant: id, store: o.store, view: o.view, log: resources.Log}
	o.follower = &follower{
		store: o.store, view: o.view, memory: o.memory, lifecycle: o.lifecycle, compactor: o.compactor,
	}
	o.maintenance = &maintenance{
		tenant: id, store: o.store, view: o.view, lifecycle: o.lifecycle, saveInterval: resources.SaveInterval,
		checks: resources.Checks,
		codes:  codeSaver{tenant: id, store: o.store, view: o.view, log: resources.Log},
	}
	return o
}

// ID is the tenant's id.
func (o *Open) ID() string { return o.id }

// Documents is the number of documents in the index. It takes no lock.
func (o *Open) Documents() int { return int(o.view.documents.Load()) }

// LacksKeywords reports whether they have been dropped for lack of memory. It takes no lock.
func (o *Open) LacksKeywords() bool { return o.view.lacksKeywords.Load() }

// NeedsReopen reports whether a step has failed for a reason that loading the tenant again would cure.
// The tenant is then closing.
func (o *Open) NeedsReopen() bool { return o.lifecycle.needsReopen.Load() }

// Load opens the store, if there is one, and builds the index. With useSavedCodes it skips the
// vectors whose codes have been saved, and leaves checking those to maintenance.
func (o *Open) Load(ctx context.Context, useSavedCodes bool) error {
	exists, err := o.store.open(ctx, false)
	if !exists {
		return err
	}
	loaded, err := o.loadInTurn(ctx, useSavedCodes)
	if err != nil {
		o.memory.set(budget.ForIndex, 0)
		o.memory.set(budget.ForKeywords, 0)
		return errors.Join(err, o.store.close())
	}
	if loaded.index.Keywords().AreDropped() {
		o.retryKeywordsBelow = keywordRetry(loaded.index.StoredBytes())
		o.resources.Log.Warn("a tenant's keywords do not fit in memory, so its searches are slower and its "+
			"recalls find less; raise the memory limit", "tenant", o.id)
	}
	o.follower.startFrom(loaded.index, loaded.version)
	o.maintenance.needsVerifying = loaded.skippedVectors
	o.maintenance.codes.areStale = loaded.areCodesStale
	return nil
}

func (o *Open) loadInTurn(ctx context.Context, useSavedCodes bool) (loadResult, error) {
	stored, err := o.resources.Backend.Usage(ctx, o.id, o.resources.Space)
	if err != nil {
		return loadResult{}, err
	}
	release, err := o.resources.Loads.acquire(ctx, stored)
	if err != nil {
		return loadResult{}, err
	}
	defer release()
	if err := fair.Yield(ctx); err != nil {
		return loadResult{}, err
	}
	return loader{store: o.store, memory: o.memory, cache: o.resources.Cache}.load(ctx, useSavedCodes)
}

// StartMaintenance starts the tenant's background work, which ends with ctx or Close.
func (o *Open) StartMaintenance(ctx context.Context) { o.maintenance.start(ctx) }

// Close frees the index and closes the store. First it may save the codes, which is of
// no use if the store is about to be erased or swapped.
func (o *Open) Close(saveCodes bool) {
	o.maintenance.stop(saveCodes)
	o.compactor.wait()
	o.view.close()
	if err := o.store.close(); err != nil {
		o.resources.Log.Error("cannot close a store", "tenant", o.id, "error", err)
	}
}

// choose picks records of one kind from an index that has every acknowledged write.
func (o *Open) choose(ctx context.Context, kind record.Kind, pick func(*index.Index) []index.Ref) (choice, error) {
	var refs []index.Ref
	version, err := o.follower.readLatest(ctx, func(x *index.Index) { refs = pick(x) })
	return choice{kind: kind, refs: refs, version: version}, err
}

// growthOf is the most that a batch can add to the tenant's memory.
func (o *Open) growthOf(ctx context.Context, batch store.Batch) (growth int64, err error) {
	written := slices.Clip(batch.Puts)
	for _, patch := range batch.Patches {
		written = append(written, record.Record{Key: patch.Key, Metadata: patch.Metadata})
	}
	for _, inserted := range batch.Inserts {
		if inserted.Kind == record.Note {
			growth += index.NoteGrowth(inserted)
		} else {
			written = append(written, inserted)
		}
	}
	_, err = o.follower.readLatest(ctx, func(x *index.Index) { growth += x.Documents().Growth(written) })
	if batch.IsRewrite && growth < growthStep && o.memory.allowsRewrite() {
		return 0, err
	}
	if growth > 0 && !o.store.exists() {
		growth += storeFootprint
	}
	return growth, err
}

// withReplacedScan runs work, which reads the replaced stores, while no other request of the tenant does.
func (o *Open) withReplacedScan(ctx context.Context, work func() error) error {
	fair.Lock(ctx, o.replacedScan.TryLock, o.replacedScan.Lock)
	defer o.replacedScan.Unlock()
	return work()
}

// readJournal calls read on a journal that has every acknowledged write. It is empty if there is no store.
func (o *Open) readJournal(ctx context.Context, read func(store.JournalReader) error) error {
	exists, err := o.follower.openStore(ctx, false)
	switch {
	case err != nil:
		return err
	case !exists:
		return read(emptyJournal{})
	}
	return o.store.readJournal(ctx, read)
}

// viewHistory is readJournal for what a tenant that keeps history for this long may be shown.
func (o *Open) viewHistory(ctx context.Context, keep time.Duration, look func(history.View) error) error {
	return o.readJournal(ctx, func(journal store.JournalReader) error {
		return look(history.View{Journal: journal, Now: time.Now(), Keep: keep})
	})
}

func (o *Open) historyStats(ctx context.Context) (stats history.Stats, err error) {
	err = o.readJournal(ctx, func(journal store.JournalReader) (err error) {
		stats, err = history.ReadStats(ctx, journal)
		return err
	})
	return stats, err
}

// withStoreLock runs work while no other replica commits. It must run within withExclusiveWrites.
// The lock is nil if there is no store.
func (o *Open) withStoreLock(ctx context.Context, work func(store.WriteLock) error) error {
	// Catching up first keeps the other replicas' wait short.
	if err := o.follower.catchUp(ctx); err != nil {
		return err
	}
	if !o.store.exists() {
		return work(nil)
	}
	lock, err := o.store.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	return work(lock)
}
