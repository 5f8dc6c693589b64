package tenant_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const smallMemory = 4 << 20

// heavy takes about 35 KiB of index, so that few fill a tenant.
func heavy(i int) record.Record {
	r := document(fmt.Sprint(i), 0, make([]float32, dimension))
	r.Metadata = fmt.Appendf(nil, `{"k":"%d%s"}`, i, strings.Repeat("x", 28<<10))
	return r
}

func (s server) count(id string) (int, error) {
	return s.tenant(id).Count(s.t.Context(), tenant.Selection{})
}

func (s server) ids(id string) (ids []string) {
	page, err := s.tenant(id).List(s.t.Context(), tenant.Listing{Limit: 1000}, tenant.Include{Text: true})
	must(s.t, err)
	for _, r := range page.Records {
		ids = append(ids, r.ID)
	}
	return ids
}

func (s server) fill(id string) (accepted int) {
	for ; ; accepted++ {
		if err := s.put(id, heavy(accepted)); errors.Is(err, record.ErrMemoryFull) {
			return accepted
		} else if err != nil {
			s.t.Fatal(err)
		}
	}
}

func (s server) awaitOpen(want ...string) {
	enginetest.Eventually(s.t, func() error {
		if open := slices.Sorted(maps.Keys(s.Status().Open)); !slices.Equal(open, want) {
			return fmt.Errorf("%v are open, want %v", open, want)
		}
		return nil
	})
}

func TestTheLeastUsedTenantsAreClosedAndNoneIsRefused(t *testing.T) {
	s := newServer(t, newBackend(t), tenant.Config{MaxOpen: 2})
	for _, id := range []string{"a", "b", "a", "c"} {
		must(t, s.put(id, heavy(0)))
	}
	s.awaitOpen("a", "c")
	for id, want := range map[string]int{"b": 1, "only-read": 0} {
		if count, err := s.count(id); count != want || err != nil {
			t.Errorf("%s has %d documents: %v", id, count, err)
		}
	}
	s.awaitOpen("b", "c")
	if tenants, err := s.Tenants(t.Context()); !slices.Equal(tenants, []string{"a", "b", "c"}) {
		t.Errorf("the stores are %v: %v", tenants, err)
	}
}

func TestAnIdleTenantIsClosed(t *testing.T) {
	s := newServer(t, newBackend(t), tenant.Config{IdleTimeout: 20 * time.Millisecond})
	must(t, s.put("a", heavy(0)))
	s.awaitOpen()
}

func TestTenantsThatFitOnlyOneAtATimeAreAllServed(t *testing.T) {
	s := newServer(t, newBackend(t), tenant.Config{Memory: smallMemory})
	var group sync.WaitGroup
	held := map[string]int{"a": s.fill("a"), "b": s.fill("b"), "c": s.fill("c")}
	for id, want := range held {
		s.delete(id, tenant.Selection{IDs: []string{"0", "1"}})
		group.Go(func() {
			for range 5 {
				err := s.put(id, heavy(0))
				if count, countErr := s.count(id); err != nil || countErr != nil || count != want-1 || want < 50 {
					t.Errorf("%s has %d of %d: %v, %v", id, count, want-1, err, countErr)
				}
				var used int64
				for _, open := range s.Status().Open {
					used += open.Memory
				}
				if used > smallMemory+smallMemory/10 {
					t.Errorf("%d bytes are in use", used)
				}
			}
		})
	}
	group.Wait()
}

func TestAFullTenantStillReplaysSearchesAndDeletes(t *testing.T) {
	s, worded := newServer(t, newBackend(t), tenant.Config{Memory: smallMemory}), heavy(-1)
	for i := range 9000 {
		worded.Text += fmt.Sprintf(" w%d", i)
	}
	first := func(sent record.Record) (tenant.Result, error) {
		terms := tenant.WriteOptions{Idempotency: &tenant.IdempotencyRecord{Key: "k", Digest: []byte("d"), Expires: time.Now().Add(time.Hour)}}
		return s.tenant("a").Write(t.Context(), tenant.Change{Puts: []record.Record{sent}}, terms)
	}
	search := func() {
		if found, err := s.tenant("a").SearchWords(t.Context(), "w77", 5, tenant.Selection{}, false); err != nil || len(found) != 1 || found[0].ID != worded.ID {
			t.Errorf("found %d documents: %v", len(found), err)
		}
	}
	_, err := first(worded)
	must(t, err)
	search()
	if withWords, without := s.fill("a"), s.fill("b"); withWords < without-1 {
		t.Errorf("the keyword index kept records out: %d went in, against %d", withWords, without)
	}
	search()
	// The receipt alone decides, so this stands for a retry that no longer fits.
	if result, err := first(heavy(-2)); !result.Replayed {
		t.Errorf("the retry got %v", err)
	}
	must(t, s.put("a", heavy(0))) // in place of itself
	s.delete("a", tenant.Selection{IDs: slices.DeleteFunc(s.ids("a"), func(id string) bool { return id == worded.ID })})
	withoutWords := s.Status().Open["a"].Memory
	if search(); s.Status().Open["a"].Memory <= withoutWords {
		t.Error("the keyword index was not built again, though there is room")
	}
	must(t, s.put("a", heavy(0)))
}

func TestATenantTooLargeToLoadIsRefusedAndCanBeErased(t *testing.T) {
	backend := newBackend(t)
	for _, c := range []struct {
		memory int64
		want   error
	}{{smallMemory, nil}, {smallMemory * 3 / 4, nil}, {smallMemory / 2, record.ErrMemoryFull}} {
		s := newServer(t, backend, tenant.Config{Memory: c.memory})
		if c.memory == smallMemory {
			s.fill("a")
		}
		if _, err := s.count("a"); !errors.Is(err, c.want) {
			t.Errorf("with %d bytes: got %v, want %v", c.memory, err, c.want)
		}
		if c.want != nil {
			_, err := s.Erase("a")
			must(t, err)
		}
		s.Close()
	}
}

// A slowBackend holds up the opening of the tenant "slow".
type slowBackend struct {
	store.Backend
	opens            atomic.Int64
	entered, release chan struct{}
}

func (b *slowBackend) Open(ctx context.Context, id string, space store.Space, create bool) (store.Store, error) {
	if id == "slow" && b.opens.Add(1) == 1 {
		close(b.entered)
		<-b.release
	}
	return b.Backend.Open(ctx, id, space, create)
}

func TestALoadHoldsUpOnlyItsTenantAndOutlastsItsClient(t *testing.T) {
	backend := &slowBackend{Backend: newBackend(t), entered: make(chan struct{}), release: make(chan struct{})}
	must(t, newServer(t, backend.Backend, tenant.Config{}).put("slow", heavy(0), heavy(1)))
	s := newServer(t, backend, tenant.Config{})
	impatient, giveUp := context.WithCancel(t.Context())
	go func() { <-backend.entered; giveUp() }()
	if count, err := s.tenant("slow").Count(impatient, tenant.Selection{}); !errors.Is(err, context.Canceled) {
		t.Errorf("during the load: %d, %v", count, err)
	}
	must(t, s.put("other", heavy(0)))
	close(backend.release)
	if count, err := s.count("slow"); count != 2 || backend.opens.Load() != 1 {
		t.Errorf("%d documents after %d loads: %v", count, backend.opens.Load(), err)
	}
}

func TestErasingUnderTrafficFailsNoRequest(t *testing.T) {
	s := newServer(t, newBackend(t), tenant.Config{})
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for i := range 15 {
				err := s.put("a", heavy(i))
				if worker == 0 && err == nil {
					_, err = s.Erase("a")
				}
				if _, readErr := s.count("a"); err != nil || readErr != nil {
					t.Error(err, readErr)
				}
			}
		})
	}
	group.Wait()
	must(t, s.put("a", heavy(0)))
	for _, want := range []bool{true, false} {
		if existed, err := s.Erase("a"); existed != want || err != nil {
			t.Errorf("got %v, %v; want %v", existed, err, want)
		}
	}
}
