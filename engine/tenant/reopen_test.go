package tenant_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
)

func TestAStoreThatHasGoneStaleIsOpenedAgainUnseen(t *testing.T) {
	for _, step := range []string{"version read", "commit", "change", "fetch", "open"} {
		t.Run(step, func(t *testing.T) {
			backend := &hookedBackend{Backend: newBackend(t)}
			s := newServer(t, backend, registry.Config{})
			wasStale := false
			backend.onNth(1, step, func() error {
				wasStale = true
				return store.ErrStale
			})
			must(t, s.Put("acme", withText("a", "fox")))
			if found := searchWords(s, "fox"); !wasStale || !slices.Equal(found, []string{"a"}) {
				t.Errorf("found %v; the store was stale: %v", found, wasStale)
			}
		})
	}
}

func TestACommitThatMayHaveTakenEffectIsNotSentAgain(t *testing.T) {
	backend := &hookedBackend{Backend: newBackend(t)}
	s := newServer(t, backend, registry.Config{})
	must(t, s.Put("acme", withText("a", "fox")))
	// While the answer to the commit is being lost, a read finds that the tenant must be opened again.
	foundStale := make(chan struct{})
	readErr := make(chan error)
	backend.onNth(1, "committed", func() error {
		backend.onNth(1, "version read", func() error {
			close(foundStale)
			return store.ErrStale
		})
		go func() {
			_, err := s.Count("acme")
			readErr <- err
		}()
		<-foundStale
		time.Sleep(20 * time.Millisecond) // time for the read to act on it
		return record.ErrUnavailable
	})
	if err := s.Put("acme", withText("b", "hen")); !errors.Is(err, record.ErrUnavailable) {
		t.Errorf("the write got %v", err)
	}
	must(t, <-readErr)
}
