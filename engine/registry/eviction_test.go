package registry_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// A watchedBackend counts how often each store is opened, and calls onLoad as a load begins to read.
type watchedBackend struct {
	store.Backend
	onLoad func(tenant string)

	mu    sync.Mutex
	opens map[string]int
}

func watch(backend store.Backend) *watchedBackend {
	return &watchedBackend{Backend: backend, onLoad: func(string) {}, opens: map[string]int{}}
}

func (b *watchedBackend) Open(ctx context.Context, id string, space store.Space, create bool) (store.Store, error) {
	opened, err := b.Backend.Open(ctx, id, space, create)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.opens[id]++
	return watchedStore{opened, b.onLoad}, nil
}

func (b *watchedBackend) opensOf(id string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.opens[id]
}

type watchedStore struct {
	store.Store
	onLoad func(tenant string)
}

func (s watchedStore) Snapshot(
	ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error,
) (store.Version, error) {
	s.onLoad(fair.Tenant(ctx))
	return s.Store.Snapshot(ctx, skipVector, visit)
}

// storeHeavy gives each tenant this many documents of about 35 KiB, and leaves it closed.
func storeHeavy(t *testing.T, counts map[string]int) *watchedBackend {
	backend := newBackend(t)
	s := newServer(t, backend, registry.Config{})
	defer s.Close()
	for id, count := range counts {
		documents := make([]record.Record, count)
		for i := range documents {
			documents[i] = heavy(i)
		}
		must(t, s.Put(id, documents...))
	}
	return watch(backend)
}

func use(s registrytest.Server, ids ...string) {
	for _, id := range ids {
		if count, err := s.Count(id); count == 0 || err != nil {
			s.T.Errorf("%s has %d documents: %v", id, count, err)
		}
	}
}

func TestLargeTenantsCloseEachOtherAndNotASmallOneAndThatIsReported(t *testing.T) {
	t.Parallel()
	backend := storeHeavy(t, map[string]int{"a": 300, "b": 300, "small": 40})
	s := newServer(t, backend, registry.Config{Memory: 16 << 20})
	use(s, "small", "a", "b")
	if status := s.Status(); status.Reloads != 0 || s.IsThrashing() {
		t.Errorf("after one eviction there are %d reloads, and thrashing is %v", status.Reloads, s.IsThrashing())
	}
	use(s, "a", "b", "a", "b", "a")
	if status := s.Status(); status.Reloads != 5 || !s.IsThrashing() {
		t.Errorf("there are %d reloads, and thrashing is %v", status.Reloads, s.IsThrashing())
	}
	s.Close()

	// Here the two loads overlap, and neither may close the other until it has served a request.
	s = newServer(t, backend, registry.Config{Memory: 16 << 20})
	use(s, "small")
	var group sync.WaitGroup
	for _, id := range []string{"a", "b"} {
		group.Go(func() { use(s, id, id, id) })
	}
	group.Wait()
	use(s, "small")
	if opens := backend.opensOf("small"); opens != 2 {
		t.Errorf("two servers opened the small tenant %d times", opens)
	}
}

func TestATenantThatFillsTheMemoryLeavesASmallOneOpen(t *testing.T) {
	t.Parallel()
	backend := storeHeavy(t, map[string]int{"small": 2})
	s := newServer(t, backend, registry.Config{Memory: smallMemory})
	use(s, "small")
	s.Fill("large")
	use(s, "small", "large", "small")
	if evictions := s.Status().Evictions; evictions != 0 {
		t.Errorf("there were %d evictions", evictions)
	}
}

func TestTenantsAreNotClosedForTheirNumberAndAnIdleOneCostsLittle(t *testing.T) {
	heapAndStacks := func() int64 {
		heap := enginetest.HeapBytes()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return heap + int64(stats.StackInuse)
	}
	backend := newBackend(t)
	backend.(*sqlite.Directory).LimitConnections(0)
	s := newServer(t, backend, registry.Config{})
	const tenants = 100
	before := heapAndStacks()
	for i := range tenants {
		must(t, s.Put(fmt.Sprint(i), registrytest.Document("d", 0, make([]float32, registrytest.Dimension))))
	}
	status := s.Status()
	if len(status.Open) != tenants || status.Evictions != 0 {
		t.Errorf("%d tenants are open after %d evictions", len(status.Open), status.Evictions)
	}
	taken, charged := (heapAndStacks()-before)/tenants, status.Open["0"].Memory
	t.Logf("each takes %d bytes, and is charged %d", taken, charged)
	if taken > charged || charged > 80<<10 {
		t.Error("an idle tenant costs too much")
	}
}

func TestLargeLoadsDoNotHoldUpASmallOne(t *testing.T) {
	t.Parallel()
	backend := storeHeavy(t, map[string]int{"large1": 30, "large2": 30, "large3": 30, "small": 2})
	entered, release := make(chan struct{}, 3), make(chan struct{})
	backend.onLoad = func(id string) {
		if strings.HasPrefix(id, "large") {
			entered <- struct{}{}
			<-release
		}
	}
	s := newServer(t, backend, registry.Config{Memory: 16 << 20})
	var group sync.WaitGroup
	for _, id := range []string{"large1", "large2", "large3"} {
		group.Go(func() { use(s, id) })
	}
	<-entered
	<-entered
	use(s, "small")
	if len(entered) > 0 {
		t.Error("more than two large tenants load at once")
	}
	close(release)
	group.Wait()
}

func TestALoadWhoseClientHasGoneIsKeptForItsRetry(t *testing.T) {
	t.Parallel()
	backend := storeHeavy(t, map[string]int{"impatient": 80, "rival": 80})
	cancelled, giveUp := context.WithCancel(t.Context())
	hasGone, rivalLoads := make(chan struct{}), make(chan struct{}, 10)
	backend.onLoad = func(id string) {
		if id == "rival" {
			rivalLoads <- struct{}{}
			return
		}
		giveUp()
		<-hasGone
	}
	s := newServer(t, backend, registry.Config{Memory: smallMemory})
	if _, err := s.Tenant("impatient").Count(cancelled, tenant.Selection{}); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	close(hasGone)
	await := func(isReached func(open map[string]registry.OpenTenant) bool) {
		enginetest.Eventually(t, func() error {
			if open := s.Status().Open; !isReached(open) {
				return fmt.Errorf("the open tenants are %v", open)
			}
			return nil
		})
	}
	await(func(open map[string]registry.OpenTenant) bool { return open["impatient"].Documents > 0 })
	var group sync.WaitGroup
	group.Go(func() { use(s, "rival") })
	<-rivalLoads
	await(func(open map[string]registry.OpenTenant) bool {
		return open["rival"].Memory > 0 && open["rival"].Memory+open["impatient"].Memory > smallMemory/2
	})
	use(s, "impatient")
	group.Wait()
	if opens := backend.opensOf("impatient"); opens != 1 {
		t.Errorf("the tenant was loaded %d times", opens)
	}
}

// A slowInventory holds up the inventories that are taken for the tenant "noisy".
type slowInventory struct {
	store.Backend
	entered, release chan struct{}
}

func (b slowInventory) Inventory(ctx context.Context, space store.Space) (store.Inventory, error) {
	if fair.Tenant(ctx) == "noisy" {
		b.entered <- struct{}{}
		<-b.release
	}
	return b.Backend.Inventory(ctx, space)
}

func TestATenantTakesOneInventoryAtATimeAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const requests = 8
	backend := slowInventory{newBackend(t), make(chan struct{}, requests), make(chan struct{})}
	s := newServer(t, backend, registry.Config{})
	take := func(id string) {
		if _, err := s.Inventory(fair.WithTenant(t.Context(), id)); err != nil {
			t.Error(err)
		}
	}
	var group sync.WaitGroup
	for range requests {
		group.Go(func() { take("noisy") })
	}
	<-backend.entered
	take("quiet")
	take("")
	if more := len(backend.entered); more > 0 {
		t.Errorf("%d more are under way", more)
	}
	close(backend.release)
	group.Wait()
}
