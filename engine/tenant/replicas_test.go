package tenant_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A sharedBackend lets a test step in, as a shared database would.
type sharedBackend struct {
	store.Backend
	locks atomic.Int64
	// onChange runs before each change is visited, and onClose before a store closes.
	onChange func() error
	onClose  func()
}

type sharedStore struct {
	store.Store
	backend *sharedBackend
}

type countedLock struct {
	store.WriteLock
	backend *sharedBackend
}

func newSharedBackend(t *testing.T) *sharedBackend {
	return &sharedBackend{Backend: newBackend(t), onChange: func() error { return nil }, onClose: func() {}}
}

func (b *sharedBackend) Open(ctx context.Context, id string, space store.Space, create bool) (store.Store, error) {
	opened, err := b.Backend.Open(ctx, id, space, create)
	if err != nil {
		return nil, err
	}
	return sharedStore{opened, b}, nil
}

func (s sharedStore) Changes(
	ctx context.Context, since store.Version, visit func(store.Change) error,
) (store.Version, error) {
	return s.Store.Changes(ctx, since, func(change store.Change) error {
		if err := s.backend.onChange(); err != nil {
			return err
		}
		return visit(change)
	})
}

func (s sharedStore) Lock(ctx context.Context) (store.WriteLock, error) {
	s.backend.locks.Add(1)
	lock, err := s.Store.Lock(ctx)
	return countedLock{lock, s.backend}, err
}

func (h countedLock) Release() {
	h.backend.locks.Add(-1)
	h.WriteLock.Release()
}

func (s sharedStore) Close() error {
	s.backend.onClose()
	return s.Store.Close()
}

const smallBudget = 8 << 20

// bulky takes about a hundredth of smallBudget in the index.
func bulky(from, count int) (documents []record.Record) {
	for i := from; i < from+count; i++ {
		r := document(fmt.Sprint(i), 0, make([]float32, dimension))
		r.Metadata = fmt.Appendf(nil, `{"k":"%060000d"}`, i)
		documents = append(documents, r)
	}
	return documents
}

func TestAConditionalWriteUnlocksTheStoreWhileItWaitsForMemory(t *testing.T) {
	backend := newSharedBackend(t)
	s := newServer(t, backend, registry.Config{Memory: smallBudget})
	must(t, s.Put("idle", bulky(0, 60)...))
	must(t, s.Put("busy", bulky(0, 1)...))
	backend.onClose = func() {
		enginetest.Eventually(t, func() error {
			if backend.locks.Load() > 0 {
				return errors.New("the store is locked")
			}
			return nil
		})
	}
	change := tenant.Change{Required: tenant.Selection{IDs: []string{"0"}}, Puts: bulky(1, 60)}
	_, err := s.Tenant("busy").Write(t.Context(), change, tenant.WriteOptions{})
	must(t, err)
	s.AwaitOpen("busy")
}

func TestCatchingUpWithAnotherReplicaKeepsToTheBudget(t *testing.T) {
	backend := newSharedBackend(t)
	s := newServer(t, backend, registry.Config{Memory: smallBudget})
	other := newServer(t, backend.Backend, registry.Config{})
	must(t, s.Put("idle", bulky(0, 106)...))
	must(t, s.Put("behind", bulky(0, 1)...))
	must(t, other.Put("behind", bulky(1, 80)...))
	applied := 0
	backend.onChange = func() error { applied++; return nil }
	if count, err := s.Count("behind"); count != 81 || err != nil || applied > 20 {
		t.Errorf("got %d and %v, after %d changes with no room made for them", count, err, applied)
	}
	s.AwaitOpen("behind")
}

func TestCatchingUpGoesOnAfterAFailureMidway(t *testing.T) {
	backend := newSharedBackend(t)
	s, other := newServer(t, backend, registry.Config{}), newServer(t, backend.Backend, registry.Config{})
	must(t, s.Put("a", bulky(0, 1)...))
	must(t, other.Put("a", bulky(1, 2)...))
	outcomes := []error{nil, record.ErrUnavailable, nil, nil}
	backend.onChange = func() (err error) { err, outcomes = outcomes[0], outcomes[1:]; return err }
	if count, err := s.Count("a"); err == nil {
		t.Errorf("got a count of %d", count)
	}
	if ids := s.IDs("a"); !slices.Equal(ids, []string{"0", "1", "2"}) {
		t.Errorf("got %v", ids)
	}
}
