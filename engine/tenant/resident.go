package tenant

import (
	"context"
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/store"
)

// A resident is a tenant while it is open. Its locks are taken in the order that they stand here.
type resident struct {
	registry *Registry
	id       string
	lease

	loaded  chan struct{}
	loadErr error
	upkeep  upkeep

	// writes is shared by writes that do not depend on what is stored, so that they commit together.
	// It is held alone by those that do, and by a read that a write has already overtaken once.
	writes sync.RWMutex

	words     words
	noteWords noteWords

	// mu is not held while a commit syncs, so searches go on meanwhile.
	mu      sync.RWMutex
	store   store.Store // nil while there is none
	index   *index.Index
	version store.Version // of the index
	// isTorn means that the index has a part of some later commits, as reading them failed midway.
	isTorn bool
}

func newResident(g *Registry, id string) *resident {
	r := &resident{registry: g, id: id, loaded: make(chan struct{}), index: index.New(g.cache)}
	r.words.purpose, r.noteWords.purpose = forWords, forNoteWords
	return r
}

// settle tells the registry what the store and the index now take.
func (r *resident) settle() {
	var footprint int64
	if r.store != nil {
		footprint = storeFootprint + r.index.Footprint()
	}
	g := r.registry
	g.mu.Lock()
	defer g.mu.Unlock()
	r.documents = r.index.Len()
	g.addCharge(r, forIndex, footprint-r.charges[forIndex])
}

// view calls look on an index that has every acknowledged write, and returns the store and the
// index's version. With no store, the index is empty.
func (r *resident) view(ctx context.Context, look func(*index.Index)) (store.Store, store.Version, error) {
	for {
		if err := r.catchUp(ctx, false); err != nil {
			return nil, 0, err
		}
		if r.mu.RLock(); !r.isTorn {
			defer r.mu.RUnlock()
			look(r.index)
			return r.store, r.version, nil
		}
		r.mu.RUnlock()
	}
}

// holding runs work while no other replica commits. It needs the writes lock alone. The hold is nil if there is no store.
func (r *resident) holding(ctx context.Context, work func(store.WriteLock) error) error {
	// Catching up first keeps the other replicas' wait short.
	opened, _, err := r.view(ctx, func(*index.Index) {})
	if err != nil {
		return err
	} else if opened == nil {
		return work(nil)
	}
	hold, err := opened.Lock(ctx)
	if err != nil {
		return err
	}
	defer hold.Release()
	return work(hold)
}

func (r *resident) current() (store.Store, store.Version) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.store, r.version
}

// catchUp makes the store if create is set. It may be repeated after a failure, as applying
// a change twice does no harm.
func (r *resident) catchUp(ctx context.Context, create bool) error {
	opened, version := r.current()
	if opened == nil {
		if err := r.attach(ctx, create); errors.Is(err, store.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		opened, version = r.current()
	}
	latest, err := opened.Version(ctx)
	if err != nil || latest == version {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.version != version && r.version >= latest {
		return nil // another request has done it
	}
	return r.applyChanges(context.WithoutCancel(ctx))
}

func (r *resident) attach(ctx context.Context, create bool) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := r.registry; r.store == nil {
		r.store, err = g.backend.Open(ctx, r.id, g.config.Space, create)
		r.settle()
	}
	return err
}

// watchGrowth returns a function to call as the index catches up. No memory is reserved for another replica's
// writes, and none can be waited for under the lock. So after too many it gives up, for a load, which can wait.
func (r *resident) watchGrowth() func() error {
	g, began := r.registry, r.index.Footprint()
	settled := began
	return func() error {
		footprint := r.index.Footprint()
		if footprint < settled+growthStep {
			return nil
		}
		settled = footprint
		r.settle()
		g.mu.Lock()
		defer g.mu.Unlock()
		unreserved := footprint - began - r.charges[forWrites]
		if unreserved > 0 && g.memoryUsed > g.config.Memory && (r.isLeaving || unreserved > g.config.Memory/16) {
			return errReopen
		}
		return nil
	}
}

func (r *resident) applyChanges(ctx context.Context) error {
	g, grown := r.registry, r.watchGrowth()
	version, err := r.store.Changes(ctx, r.version, func(change store.Change) error {
		if r.isTorn = true; change.Deleted {
			r.index.Remove(change.Record.Number)
			return nil
		} else if err := r.index.Put(change.Record); err != nil {
			return err
		}
		return grown()
	})
	r.settle()
	if errors.Is(err, store.ErrChangesGone) {
		err = errReopen
	} else if err == nil {
		r.version, r.isTorn = version, false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if errors.Is(err, errReopen) || r.index.IsHollow() {
		g.dismiss(r)
	} else if r.charges[forWrites] == 0 {
		// Another replica's writes have had no room made for them here.
		g.makeRoom(r, g.memoryUsed-g.config.Memory)
	}
	return err
}
