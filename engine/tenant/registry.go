// Package tenant joins each tenant's store to its index, and decides which tenants are open.
//
// The store is the truth, and the index learns only from the store's changes. A read
// first brings the index up to the store's version, so it sees every acknowledged write.
package tenant

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Config says what a Registry's tenants hold, and how many may be open.
type Config struct {
	Space store.Space
	// Memory bounds all open tenants together, and so each of them. What they leave caches their vectors.
	Memory int64
	// MaxOpen is the number of open tenants above which idle ones are closed.
	MaxOpen int
	// IdleTimeout closes a tenant that has had no request for this long. Zero means never.
	IdleTimeout time.Duration
	// SaveInterval is the least time between two savings of an open tenant's codes. Zero means 30 seconds.
	SaveInterval time.Duration
	Log          *slog.Logger
}

// errReopen means that nothing was done, and that the request should start again.
var errReopen = errors.New("the tenant is being closed")

var errStopping = fmt.Errorf("%w: it is stopping", record.ErrBusy)

// Registry holds the tenants of one server. A tenant is opened by its first request, and its
// store made by its first write. One that is slow or damaged holds up no other.
type Registry struct {
	backend store.Backend
	config  Config
	cache   *nearest.Cache
	// vectorReads counts the vectors that searches have not found in the cache.
	vectorReads   atomic.Int64
	loads, copies *semaphore.Weighted

	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	mu        sync.Mutex
	residents map[string]*resident
	// transfers holds, for each tenant whose store is being copied, swapped or erased, a channel that is closed after that.
	transfers map[string]chan struct{}
	// refusals holds why a tenant's store was refused, until it loads or is erased.
	refusals  map[string]error
	arrivals  int64
	evictions int64
	// memoryUsed is the sum of the residents' charges.
	memoryUsed int64
	// changed is closed and replaced when a wait for memory may have ended.
	changed chan struct{}
}

// A lease is a resident's place in the registry, whose lock guards it.
type lease struct {
	arrival  int64
	users    int
	lastUsed time.Time
	// founders counts the load and the request that began it, until they end.
	founders int
	// isLeaving turns new requests away. The last user to go closes the store.
	isLeaving bool
	// displace, if set, erases or swaps the store once it is closed.
	displace func()
	charges  [purposes]int64
	// documents is the size of the index, where Status can read it without waiting.
	documents       int
	dismissed, gone chan struct{}
}

// NewRegistry returns a registry of the tenants in backend, which must be closed.
func NewRegistry(backend store.Backend, config Config) *Registry {
	config.SaveInterval = cmp.Or(config.SaveInterval, 30*time.Second)
	readers := wholeStoreReaders(config.Memory)
	g := &Registry{
		backend: backend, config: config, cache: nearest.NewCache(config.Space.Dimension), changed: make(chan struct{}),
		loads: semaphore.NewWeighted(readers), copies: semaphore.NewWeighted(min(readers, maxCopies)),
		residents: map[string]*resident{}, transfers: map[string]chan struct{}{}, refusals: map[string]error{},
	}
	g.cache.Resize(config.Memory)
	g.running, g.stop = context.WithCancel(context.Background())
	if config.IdleTimeout > 0 {
		g.background.Go(g.closeIdle)
	}
	return g
}

// Close waits for the requests under way, and closes every store.
func (g *Registry) Close() {
	g.mu.Lock()
	g.stop()
	var leaving []chan struct{}
	for _, r := range g.residents {
		g.dismiss(r)
		leaving = append(leaving, r.gone)
	}
	leaving = slices.AppendSeq(leaving, maps.Values(g.transfers))
	g.mu.Unlock()
	for _, gone := range leaving {
		<-gone
	}
	g.background.Wait()
}

// Tenants lists those that have a store.
func (g *Registry) Tenants(ctx context.Context) ([]string, error) { return g.backend.Tenants(ctx) }

// Usage returns what a tenant holds, without loading it.
func (g *Registry) Usage(ctx context.Context, id string) (store.Usage, error) {
	return g.backend.Usage(ctx, id, g.config.Space)
}

// Refusal says why a tenant's store was refused when it was last loaded, or returns nil.
func (g *Registry) Refusal(id string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.refusals[id]
}

// use runs work on the tenant once it has loaded, and keeps it open meanwhile.
func (t Tenant) use(ctx context.Context, work func(*resident) error) error {
	for {
		if err := t.useOnce(ctx, work); !errors.Is(err, errReopen) {
			return err
		}
	}
}

func (t Tenant) useOnce(ctx context.Context, work func(*resident) error) error {
	g, id := t.registry, t.id
	g.mu.Lock()
	if g.running.Err() != nil {
		g.mu.Unlock()
		return errStopping
	}
	r, isOpen := g.residents[id]
	if !isOpen {
		r = g.admit(id)
		r.users, r.founders = 1, 2
		// A client that gives up must not throw away a long load that its retry would start again.
		g.background.Go(func() { g.load(r) })
	} else if r.isLeaving {
		g.mu.Unlock()
		return await(ctx, r.gone, errReopen)
	}
	r.users++
	g.mu.Unlock()
	defer g.leave(r, !isOpen)

	if err := await(ctx, r.loaded, nil); err != nil {
		return err
	} else if errors.Is(r.loadErr, store.ErrStale) {
		return errReopen
	} else if r.loadErr != nil {
		return fmt.Errorf("tenant %s: %w", id, r.loadErr)
	} else if err := t.reauthorize(); err != nil {
		return err
	}
	err := work(r)
	if errors.Is(err, store.ErrStale) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.dismiss(r)
		return errReopen
	}
	return err
}

func await(ctx context.Context, event <-chan struct{}, then error) error {
	select {
	case <-event:
		return then
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *Registry) admit(id string) *resident {
	g.arrivals++
	r := newResident(g, id)
	r.lease = lease{arrival: g.arrivals, dismissed: make(chan struct{}), gone: make(chan struct{})}
	g.residents[id] = r
	return r
}

func (g *Registry) load(r *resident) {
	start := time.Now()
	// A store that was refused is read whole. Only that shows whether it is sound now, and it leaves no gaps among the codes.
	r.loadErr = r.load(g.running, g.Refusal(r.id) == nil)
	r.settle()
	isCostly := errors.Is(r.loadErr, record.ErrDamaged) || errors.Is(r.loadErr, record.ErrMemoryFull)
	g.mu.Lock()
	if isCostly {
		g.refusals[r.id] = r.loadErr
	} else if r.loadErr == nil {
		delete(g.refusals, r.id)
	}
	g.mu.Unlock()
	if r.loadErr == nil {
		r.startUpkeep()
	}
	close(r.loaded)
	if isCostly {
		// The refusal is remembered for a while, or its clients' retries would keep a core busy.
		select {
		case <-time.After(min(10*time.Since(start), 10*time.Second)):
		case <-r.dismissed:
		}
	}
	g.leave(r, true)
}

func (g *Registry) leave(r *resident, isFounder bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.users, r.lastUsed = r.users-1, time.Now()
	if isFounder {
		r.founders--
		g.announce()
	}
	switch {
	case r.isLeaving && r.users == 0:
		go g.close(r)
	// A resident with no charge has no store: it failed to load, or there is none.
	case r.founders == 0 && r.charge() == 0 && (r.users == 0 || r.loadErr != nil):
		g.dismiss(r)
	}
	g.closeSurplus()
}

// dismiss needs the lock.
func (g *Registry) dismiss(r *resident) {
	if r.isLeaving {
		return
	}
	r.isLeaving = true
	close(r.dismissed)
	g.announce()
	if r.users == 0 {
		go g.close(r)
	}
}

func (g *Registry) close(r *resident) {
	g.mu.Lock()
	isDisplaced := r.displace != nil
	g.mu.Unlock()
	r.endUpkeep(isDisplaced)
	r.index.Close()
	if r.store != nil {
		if err := r.store.Close(); err != nil {
			g.config.Log.Error("cannot close a store", "tenant", r.id, "error", err)
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.displace != nil {
		g.mu.Unlock()
		r.displace()
		g.mu.Lock()
		delete(g.refusals, r.id)
	}
	g.addCharge(r, forIndex, -r.charge())
	delete(g.residents, r.id)
	close(r.gone)
}
