package tenant_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A sharedBackend lets a test step in, as a shared database would.
type sharedBackend struct {
	store.Backend
	holds atomic.Int64
	// onChange runs before each change is visited, and onClose before a store closes.
	onChange func() error
	onClose  func()
}

type sharedStore struct {
	store.Store
	backend *sharedBackend
}

type countedHold struct {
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

func (s sharedStore) Changes(ctx context.Context, since store.Version, visit func(store.Change) error) (store.Version, error) {
	return s.Store.Changes(ctx, since, func(change store.Change) error {
		if err := s.backend.onChange(); err != nil {
			return err
		}
		return visit(change)
	})
}

func (s sharedStore) Lock(ctx context.Context) (store.WriteLock, error) {
	s.backend.holds.Add(1)
	hold, err := s.Store.Lock(ctx)
	return countedHold{hold, s.backend}, err
}

func (h countedHold) Release() {
	h.backend.holds.Add(-1)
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

func TestAConditionalWriteLetsGoOfTheStoreWhileItWaitsForMemory(t *testing.T) {
	backend := newSharedBackend(t)
	s := newServer(t, backend, tenant.Config{Memory: smallBudget})
	must(t, s.put("idle", bulky(0, 60)...))
	must(t, s.put("busy", bulky(0, 1)...))
	backend.onClose = func() {
		enginetest.Eventually(t, func() error {
			if backend.holds.Load() > 0 {
				return errors.New("the store is held")
			}
			return nil
		})
	}
	_, err := s.tenant("busy").Write(t.Context(), tenant.Change{Required: tenant.Selection{IDs: []string{"0"}}, Puts: bulky(1, 60)}, tenant.WriteOptions{})
	must(t, err)
	s.awaitOpen("busy")
}

func TestCatchingUpWithAnotherReplicaKeepsToTheBudget(t *testing.T) {
	backend := newSharedBackend(t)
	s, other := newServer(t, backend, tenant.Config{Memory: smallBudget}), newServer(t, backend.Backend, tenant.Config{})
	must(t, s.put("idle", bulky(0, 70)...))
	must(t, s.put("behind", bulky(0, 1)...))
	must(t, other.put("behind", bulky(1, 80)...))
	applied := 0
	backend.onChange = func() error { applied++; return nil }
	if count, err := s.count("behind"); count != 81 || err != nil || applied > 20 {
		t.Errorf("got %d and %v, after %d changes with no room made for them", count, err, applied)
	}
	s.awaitOpen("behind")
}

func TestCatchingUpGoesOnAfterAFailureMidway(t *testing.T) {
	backend := newSharedBackend(t)
	s, other := newServer(t, backend, tenant.Config{}), newServer(t, backend.Backend, tenant.Config{})
	must(t, s.put("a", bulky(0, 1)...))
	must(t, other.put("a", bulky(1, 2)...))
	outcomes := []error{nil, record.ErrUnavailable, nil, nil}
	backend.onChange = func() (err error) { err, outcomes = outcomes[0], outcomes[1:]; return err }
	if count, err := s.count("a"); err == nil {
		t.Errorf("got a count of %d", count)
	}
	if ids := s.ids("a"); !slices.Equal(ids, []string{"0", "1", "2"}) {
		t.Errorf("got %v", ids)
	}
}
