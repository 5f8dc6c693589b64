package tenant_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A lockProbe blocks each step of a store until it has had the index's lock alone. A step whose
// caller holds that lock, even to read, can never get through.
type lockProbe struct {
	t         *testing.T
	indexLock sync.Locker
	hasFailed atomic.Bool
	steps     sync.Map
}

// probeIndexLock keeps a tenant open until the test ends.
func probeIndexLock(s server, id string) *lockProbe {
	indexLock, release, err := tenant.KeepOpen(s.T.Context(), s.Tenant(id))
	must(s.T, err)
	s.T.Cleanup(release)
	return &lockProbe{t: s.T, indexLock: indexLock}
}

func (p *lockProbe) check(step string) error {
	if p.hasFailed.Load() {
		return nil
	}
	wasFree := make(chan struct{})
	go func() {
		p.indexLock.Lock()
		defer p.indexLock.Unlock()
		close(wasFree)
	}()
	select {
	case <-wasFree:
	case <-time.After(20 * time.Second):
		p.hasFailed.Store(true)
		p.t.Errorf("the index is locked during %q", step)
	}
	p.steps.Store(step, true)
	return nil
}

func (p *lockProbe) awaitSteps(steps ...string) {
	enginetest.Eventually(p.t, func() error {
		for _, step := range steps {
			if _, wasChecked := p.steps.Load(step); !wasChecked {
				return fmt.Errorf("%q has not been reached", step)
			}
		}
		return nil
	})
}

func TestTheIndexIsNotLockedWhileAStoreIsMadeWrittenOrSearchedByWords(t *testing.T) {
	backend := &hookedBackend{Backend: newBackend(t)}
	s := newServer(t, backend, registry.Config{SaveInterval: time.Millisecond})
	probe := probeIndexLock(s, "acme")
	backend.setHook(probe.check)
	acme := s.Tenant("acme")

	must(t, s.Put("acme", numbered(0, large)...))
	patch := tenant.Patch{Selection: inGroup(t, 0), Set: []byte(`{"a":1}`)}
	_, err := acme.Patch(t.Context(), patch, tenant.WriteOptions{})
	must(t, err)
	_, _, err = acme.InsertNote(t.Context(), note("n", "a word"), tenant.WriteOptions{})
	must(t, err)
	if found := searchWords(s, "1"); len(found) == 0 {
		t.Error("no document was found")
	}
	page, err := acme.ListNotes(t.Context(), "word", tenant.NoteListing{Limit: 1})
	if err != nil || page.Total != 1 {
		t.Errorf("%d notes were found: %v", page.Total, err)
	}
	probe.awaitSteps("open", "version read", "commit", "lock", "change", "fetch", "write codes")
}

func TestTheIndexIsNotLockedWhileVectorsAreReadOrVerified(t *testing.T) {
	w, documents := largeTenant(t, 1)
	backend := &hookedBackend{Backend: w.Backend}
	// Until the store is verified, the cache lacks the vectors that the load skipped.
	verifying := newGate()
	defer verifying.open()
	backend.onNth(2, "snapshot", verifying.pass) // the first is the load
	s := newServer(t, backend, registry.Config{})
	probe := probeIndexLock(s, "acme")
	<-verifying.reached
	backend.setHook(probe.check)

	if found := searchIDs(s, tenant.Query{Vector: documents[2000].Vector, K: 1}); found[0] != documents[2000].ID {
		t.Errorf("found %v", found)
	}
	verifying.open()
	probe.awaitSteps("vectors", "snapshot record")
}

func TestTheIndexIsNotLockedWhileAWriteWaitsForMemory(t *testing.T) {
	backend := &hookedBackend{Backend: newBackend(t)}
	s := newServer(t, backend, registry.Config{Memory: smallBudget})
	must(t, s.Put("idle", bulky(0, 60)...))
	must(t, s.Put("busy", bulky(0, 1)...))
	probe := probeIndexLock(s, "busy")
	// The write cannot go on until the idle tenant has closed.
	backend.onNth(1, "close", func() error { return probe.check("a wait for memory") })
	must(t, s.Put("busy", bulky(1, 60)...))
	probe.awaitSteps("a wait for memory")
}

func TestAReaderSeesAllOfALargeCommitOrNone(t *testing.T) {
	const added = 500
	for name, failure := range map[string]error{"slow": nil, "failing midway": record.ErrUnavailable} {
		t.Run(name, func(t *testing.T) {
			backend := &hookedBackend{Backend: newBackend(t)}
			s, other := newServer(t, backend, registry.Config{}), newServer(t, backend.Backend, registry.Config{})
			must(t, s.Put("acme", numbered(0, 1)...))
			indexLock, release, err := tenant.KeepOpen(t.Context(), s.Tenant("acme"))
			must(t, err)
			defer release()

			// The early reader finds the index current, and stops before it looks at it.
			early, midway := newGate(), newGate()
			defer early.open()
			defer midway.open()
			var group sync.WaitGroup
			counts := func(wantErr error) {
				count, err := s.Count("acme")
				if !errors.Is(err, wantErr) || (err == nil && count != 1+added) {
					t.Errorf("counted %d: %v", count, err)
				}
			}
			backend.onNth(1, "version read", early.pass)
			group.Go(func() { counts(nil) })
			<-early.reached

			must(t, other.Put("acme", numbered(1, added)...))
			backend.onNth(added/2, "change", func() error { return errors.Join(midway.pass(), failure) })
			group.Go(func() { counts(failure) })
			<-midway.reached
			must(t, (&lockProbe{t: t, indexLock: indexLock}).check("a large commit"))
			if applied := s.Status().Open["acme"].Documents; applied <= 1 || applied > added/2 {
				t.Errorf("the index has %d documents, so changes are not applied in batches as they are read", applied)
			}
			early.open()
			time.Sleep(20 * time.Millisecond) // time for the early reader to go wrong
			midway.open()
			group.Wait()
		})
	}
}

// numbered returns documents in three groups.
func numbered(from, count int) []record.Record {
	documents := make([]record.Record, count)
	for i := range documents {
		documents[i] = document(fmt.Sprint(from+i), i%3, slices.Repeat([]float32{1}, dimension))
	}
	return documents
}
