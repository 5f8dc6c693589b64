package tenant

import (
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A view is the index at one version of the store, behind its lock. Only the follower changes it.
//
// A view has no store and no budget. The functions that it is given run under its lock, and must
// do no I/O and wait for nothing.
type view struct {
	// documents is the size of the index, where it can be read without the lock.
	documents atomic.Int64

	mu      sync.RWMutex
	index   *index.Index
	version store.Version
	// isPartial means that the index has some of the changes after its version, but not all of them.
	isPartial bool
	// changed tells the keyword indexes which records to read again.
	changed changeLogs
}

// A change is a store.Change that has been parsed. A deleted record has only its number.
type change struct {
	record    index.Parsed
	isDeleted bool
}

// indexSize is what the follower needs to know of an index that it has changed.
type indexSize struct {
	footprint     int64
	isMostlyEmpty bool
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

// changeLog returns the log of one kind of record. It may be used only within tryRead or peek, and
// only by the keyword index of that kind, whose own lock keeps other users out.
func (v *view) changeLog(kind record.Kind) *changeLog { return v.changed.of(kind) }

// replace puts a loaded index in the place of the empty one.
func (v *view) replace(loaded *index.Index, version store.Version) indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.index = loaded
	v.version = version
	return v.measure()
}

// applyPart applies some of the changes that lead to a later version. Readers wait until applyLast.
func (v *view) applyPart(changes []change) indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.isPartial = true
	return v.apply(changes)
}

// applyLast applies the rest of the changes that lead to a version.
func (v *view) applyLast(changes []change, version store.Version) indexSize {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.isPartial = false
	v.version = version
	return v.apply(changes)
}

// apply needs the lock. It is the one place where a change reaches the indexes.
func (v *view) apply(changes []change) indexSize {
	for i := range changes {
		r := &changes[i].record
		if !changes[i].isDeleted {
			v.index.Apply(*r)
			v.changed.of(r.Kind).add(r.Number)
			continue
		}
		kind, found := v.index.Remove(r.Number)
		if found {
			v.changed.of(kind).add(r.Number)
		}
	}
	return v.measure()
}

// measure needs the lock.
func (v *view) measure() indexSize {
	v.documents.Store(int64(v.index.Documents().Len()))
	return indexSize{footprint: v.index.Footprint(), isMostlyEmpty: v.index.IsMostlyEmpty()}
}

// close gives back the index's part of the cache.
func (v *view) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.index.Close()
}
