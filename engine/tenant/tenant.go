package tenant

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Tenant is one isolated set of records. It is safe for concurrent use.
type Tenant struct {
	id      string
	backend store.Backend
	space   store.Space

	// A write holds mu from its commit until the index has it, so the text that a
	// read fetches belongs to the vector and metadata that it matched.
	mu      sync.RWMutex
	store   store.Store // nil until it exists and has loaded
	index   *index.Index
	version store.Version // of the index
}

// read runs work while the index matches the store. With no store the index is empty.
func (t *Tenant) read(ctx context.Context, work func() error) error {
	t.mu.RLock()
	if t.isCurrent(ctx) {
		defer t.mu.RUnlock()
		return work()
	}
	t.mu.RUnlock()
	return t.exclusively(ctx, false, work)
}

// isCurrent takes an error for "no", as catching up then meets it and reports it.
func (t *Tenant) isCurrent(ctx context.Context) bool {
	if t.store == nil {
		return false
	}
	latest, err := t.store.Version(ctx)
	return err == nil && latest == t.version
}

// exclusively runs work alone, with the index caught up. If create is set there is a store.
func (t *Tenant) exclusively(ctx context.Context, create bool, work func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A client that gives up must not throw away a long load that its retry would start again.
	ctx = context.WithoutCancel(ctx)
	var err error
	if t.store == nil {
		err = t.open(ctx, create)
	} else {
		err = t.catchUp(ctx)
	}
	if err != nil {
		return fmt.Errorf("tenant %s: %w", t.id, err)
	}
	return work()
}

func (t *Tenant) open(ctx context.Context, create bool) error {
	opened, err := t.backend.Open(ctx, t.id, t.space, create)
	if errors.Is(err, store.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := t.load(ctx, opened); err != nil {
		return errors.Join(err, opened.Close())
	}
	t.store = opened
	return nil
}

func (t *Tenant) load(ctx context.Context, from store.Store) error {
	loaded := index.New()
	version, err := from.Snapshot(ctx, loaded.Put)
	if err != nil {
		return err
	}
	t.index, t.version = loaded, version
	return nil
}

// catchUp may be repeated after a failure, as applying a change twice does no harm.
func (t *Tenant) catchUp(ctx context.Context) error {
	version, err := t.store.Changes(ctx, t.version, func(change store.Change) error {
		if change.Deleted {
			t.index.Remove(change.Record.Number)
			return nil
		}
		return t.index.Put(change.Record)
	})
	if errors.Is(err, store.ErrHistoryGone) {
		return t.load(ctx, t.store)
	} else if err != nil {
		return err
	}
	t.version = version
	return nil
}

// commit must run within exclusively.
func (t *Tenant) commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	ctx = context.WithoutCancel(ctx)
	result, err := t.store.Commit(ctx, batch)
	if err != nil {
		return result, err
	}
	return result, t.catchUp(ctx)
}

// fetch must run within read, on ids from the index.
func (t *Tenant) fetch(ctx context.Context, ids []string, withVectors bool) ([]record.Record, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	records, err := t.store.Fetch(ctx, documentKeys(ids), withVectors)
	if err == nil && len(records) != len(ids) {
		return nil, fmt.Errorf("%w: %d records have gone missing", record.ErrDamaged, len(ids)-len(records))
	}
	return records, err
}

func (t *Tenant) close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.store == nil {
		return nil
	}
	return t.store.Close()
}
