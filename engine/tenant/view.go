package tenant

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A view is the index at one version of the store, behind its lock. Only the follower changes it.
//
// A view has no store and no budget. The functions that it is given run under its lock, and must
// do no I/O, and wait for nothing but a turn on the cores.
type view struct {
	// documents is the size of the index, where it can be read without the lock.
	documents atomic.Int64
	// lacksKeywords can be read in the same way.
	lacksKeywords atomic.Bool

	mu      sync.RWMutex
	index   *index.Index
	version store.Version
	// isPartial means that the index has some of the changes after its version, but not all of them.
	isPartial bool
}

// A change is a store.Change that has been parsed. A deleted record has only its number.
type change struct {
	record    index.Parsed
	isDeleted bool
}

// indexSize is what the follower needs to know of an index that it has changed.
type indexSize struct {
	// footprint leaves out the keywords.
	footprint, keywords int64
	// touches counts the values that touches have set.
	touches       int64
	isMostlyEmpty bool
}

// awaitReadable waits, with no turn on the cores, for a change that is itself waiting for a long read.
func (v *view) awaitReadable(ctx context.Context) {
	fair.Lock(ctx, v.mu.TryRLock, v.mu.RLock)
	v.mu.RUnlock()
}

// state returns the index's version, and whether it has a part of later ones.
func (v *view) state() (version store.Version, isPartial bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.version, v.isPartial
}

// tryRead calls look if the index is at exactly one version, and returns that.
func (v *view) tryRead(look func(*index.Index)) (version store.Version, wasRead bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.isPartial {
		return 0, false
	}
	look(v.index)
	return v.version, true
}

// peek calls look even if the index is between two versions. It is for a caller that checks the version of
// each record that it uses, or needs only an estimate. No record in the index is older than it was at the
// version that peek returns.
func (v *view) peek(look func(*index.Index)) store.Version {
	v.mu.RLock()
	defer v.mu.RUnlock()
	look(v.index)
	return v.version
}

// records is the number of documents and notes.
func (v *view) records() (count int64) {
	v.peek(func(x *index.Index) { count = int64(x.Documents().Len() + x.Notes().Len()) })
	return count
}

// replace puts a loaded index in the place of the empty one.
func (v *view) replace(loaded *index.Index, version store.Version) indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.index = loaded
	v.version = version
	return v.measure()
}

// applyPart applies some of the changes that lead to a later version. Readers wait until applyLast.
func (v *view) applyPart(changes []change, keywordsGrown func(int64) error) indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.isPartial = true
	return v.apply(changes, keywordsGrown)
}

// applyLast applies the rest of the changes that lead to a version.
func (v *view) applyLast(changes []change, keywordsGrown func(int64) error, version store.Version) indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.isPartial = false
	v.version = version
	return v.apply(changes, keywordsGrown)
}

// apply needs the lock. It is the one place where a change reaches the index.
// It drops the keywords if keywordsGrown, which is told their footprint, returns an error.
func (v *view) apply(changes []change, keywordsGrown func(int64) error) indexSize {
	for i := range changes {
		r := &changes[i].record
		if changes[i].isDeleted {
			v.index.Remove(r.Number)
			continue
		}
		v.index.Apply(r)
		_ = v.index.Keywords().Put(r, keywordsGrown) // a search finds that they have been dropped
	}
	return v.measure()
}

// applyTouches takes touches that are no later than the index's version.
func (v *view) applyTouches(touches iter.Seq[record.Touch]) indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	for touch := range touches {
		v.index.Documents().Touch(touch)
	}
	return v.measure()
}

// dropKeywords frees their memory for records.
func (v *view) dropKeywords() indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.index.Keywords().Drop()
	return v.measure()
}

// measure needs the lock.
func (v *view) measure() indexSize {
	v.lacksKeywords.Store(v.index.Keywords().AreDropped())
	v.documents.Store(int64(v.index.Documents().Len()))
	return indexSize{
		footprint: v.index.Footprint(), keywords: v.index.Keywords().Footprint(),
		touches: v.index.Documents().TouchCount(), isMostlyEmpty: v.index.IsMostlyEmpty(),
	}
}

// close gives back the index's part of the cache.
func (v *view) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.index.Close()
}
