package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
)

var errStopping = fmt.Errorf("%w: it is stopping", record.ErrBusy)

// retryTime is how long a client that has given up on a load is expected to take to ask again.
const retryTime = 5 * time.Second

// An openSet is the tenants that are open. It loads them, counts their requests, and closes them.
// Its lock is never held during I/O or a wait.
type openSet struct {
	resources *tenant.Resources
	maxOpen   int

	// running ends when the set is closed. It bounds the work that outlasts a request.
	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup

	mu      sync.Mutex
	entries map[string]*entry
	visits  map[string]visit
	order   evictionOrder
	thrash  thrashDetector
	// refusals holds why a tenant's store was refused, until it loads, or is erased or swapped.
	refusals     map[string]error
	lastSequence int64
	evictions    int64
}

func newOpenSet(resources *tenant.Resources, maxOpen int, idleTimeout time.Duration) *openSet {
	s := &openSet{resources: resources, maxOpen: maxOpen, entries: map[string]*entry{}, refusals: map[string]error{}}
	s.visits = map[string]visit{}
	s.order.busy = map[*entry]struct{}{}
	s.thrash.evicted = map[string]evictionHistory{}
	s.running, s.stop = context.WithCancel(context.Background())
	if idleTimeout > 0 {
		s.background.Go(func() { s.evictIdle(idleTimeout) })
	}
	return s
}

// close waits for the requests under way, and closes every tenant.
func (s *openSet) close() {
	s.mu.Lock()
	s.stop()
	entries := slices.Collect(maps.Values(s.entries))
	for _, e := range entries {
		s.beginClose(e)
	}
	s.mu.Unlock()
	for _, e := range entries {
		<-e.closed
	}
	s.background.Wait()
}

// Acquire implements tenant.Registry.
func (s *openSet) Acquire(ctx context.Context, id string) (tenant.Lease, error) {
	// This goes round again if the tenant is closing, or if its load was cut short by an eviction or by
	// another replica's swap of the store. Either way, the next entry starts afresh.
	for {
		lease, e, err := s.addRef(id)
		if err != nil {
			return tenant.Lease{}, err
		}
		if lease.Tenant == nil {
			if err := await(ctx, e.closed); err != nil {
				return tenant.Lease{}, err
			}
			continue
		}
		if err := await(ctx, e.loaded); err != nil {
			s.Release(lease)
			return tenant.Lease{}, err
		}
		if e.loadErr == nil {
			e.markServed()
			return lease, nil
		}
		s.Release(lease)
		if !e.tenant.NeedsReopen() {
			return tenant.Lease{}, fmt.Errorf("tenant %s: %w", id, e.loadErr)
		}
	}
}

// addRef returns the tenant's entry, and starts its load if it had none. The lease is empty if the entry is closing.
func (s *openSet) addRef(id string) (tenant.Lease, *entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.Err() != nil {
		return tenant.Lease{}, nil, errStopping
	}
	e, exists := s.entries[id]
	switch {
	case !exists:
		e = s.add(id)
		e.refs, e.loadRefs = 2, 2
		// The load does not end with its request. A client that gives up would throw away
		// a long load, and its retry would start it again.
		s.background.Go(func() { s.load(e) })
	case e.isClosing:
		return tenant.Lease{}, e, nil
	default:
		e.refs++
	}
	s.order.update(e)
	return tenant.Lease{Tenant: e.tenant, StartedLoad: !exists}, e, nil
}

// add needs the lock.
func (s *openSet) add(id string) *entry {
	s.lastSequence++
	e := &entry{
		set: s, id: id, sequence: s.lastSequence,
		loaded: make(chan struct{}), closing: make(chan struct{}), closed: make(chan struct{}),
		served: make(chan struct{}),
	}
	e.markServed = sync.OnceFunc(func() { close(e.served) })
	e.locks = s.locksOf(id)
	e.tenant = tenant.NewOpen(id, s.resources, &e.charges, e.locks, e)
	s.entries[id] = e
	return e
}

// locksOf needs the lock. A tenant's entry and its visit have the same locks, whichever came first.
func (s *openSet) locksOf(id string) *tenant.WriteLocks {
	if e, exists := s.entries[id]; exists {
		return e.locks
	}
	return cmp.Or(s.visits[id].locks, &tenant.WriteLocks{})
}

func (s *openSet) beginVisit(id string, stop context.CancelFunc) (*tenant.WriteLocks, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, isVisited := s.visits[id]
	switch e, exists := s.entries[id]; {
	case s.running.Err() != nil:
		return nil, errStopping
	case isVisited || (exists && e.whileClosed != nil):
		return nil, errNoVisit
	case errors.Is(s.refusals[id], record.ErrDamaged):
		return nil, s.refusals[id]
	}
	s.visits[id] = visit{locks: s.locksOf(id), stop: stop, ended: make(chan struct{})}
	s.background.Add(1)
	return s.visits[id].locks, nil
}

func (s *openSet) endVisit(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.visits[id].ended)
	delete(s.visits, id)
	s.background.Done()
}

func (s *openSet) load(e *entry) {
	defer s.Release(tenant.Lease{Tenant: e.tenant, StartedLoad: true})
	start := time.Now()
	if s.noteLoad(e.id) {
		s.resources.Log.Warn("tenants that are in use keep closing each other for memory, which makes their requests "+
			"slow; raise the memory limit, delete records, or move a large tenant to another server", "tenant", e.id)
	}
	// A store that was refused is read whole. Only that shows whether it is sound now,
	// and it leaves no gaps among the codes.
	useSavedCodes := s.refusal(e.id) == nil
	ctx, end := fair.Begin(s.running, e.id)
	e.loadErr = e.tenant.Load(ctx, useSavedCodes)
	end()
	isRefused := errors.Is(e.loadErr, record.ErrDamaged) || errors.Is(e.loadErr, record.ErrMemoryFull)
	if isRefused || e.loadErr == nil {
		s.setRefusal(e.id, e.loadErr)
	}
	if e.loadErr == nil {
		// This may refuse the store in its turn, so it starts after the old refusal has been cleared.
		e.tenant.StartMaintenance(fair.WithTenant(s.running, e.id))
	} else if !isRefused {
		// The cause may have passed by the next request, which must not be given this error.
		s.requestClose(e)
	}
	close(e.loaded)
	if isRefused {
		// The entry answers with its error for a while, or its clients' retries would keep a core busy with loads.
		select {
		case <-time.After(min(10*time.Since(start), 10*time.Second)):
		case <-e.closing:
		}
	} else if e.loadErr == nil && e.hasStore() {
		// The load's protection lasts until it has been of use. Otherwise two tenants whose clients give up
		// could each be closed before the retry comes, and neither would ever be served.
		select {
		case <-e.served:
		case <-time.After(retryTime):
		case <-e.closing:
		}
	}
}

// noteLoad reports whether thrashing has begun.
func (s *openSet) noteLoad(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.thrash.noteLoad(id, time.Now())
}

func (s *openSet) isThrashing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.thrash.isThrashing(time.Now())
}

// Release implements tenant.Registry.
func (s *openSet) Release(lease tenant.Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[lease.Tenant.ID()]
	e.refs--
	e.lastUsed = time.Now()
	if lease.StartedLoad {
		// The last part of a load is charged without a wait for room.
		if e.hasStore() && !e.isClosing {
			s.evictForMemory(e, 0)
		}
		e.loadRefs--
		s.resources.Memory.Wake()
	}
	s.order.update(e)
	switch {
	case e.isClosing && e.refs == 0:
		go s.finishClose(e)
	case e.loadRefs == 0 && !e.hasStore() && (e.refs == 0 || e.loadErr != nil):
		s.beginClose(e)
	}
	for {
		victim := s.order.victimForCount(s.maxOpen)
		if victim == nil {
			return
		}
		s.evict(victim)
	}
}

// WhileClosed implements tenant.Registry.
func (s *openSet) WhileClosed(id string, work func() error) (err error) {
	s.mu.Lock()
	e, exists := s.entries[id]
	if !exists {
		e = s.add(id) // it never loads, and only makes requests wait
	}
	e.whileClosed = func() { err = work() }
	s.beginClose(e)
	s.mu.Unlock()
	<-e.closed
	return err
}

// makeRoom evicts other tenants until bytes more will fit, once those have closed.
func (s *openSet) makeRoom(inNeed *entry, bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evictForMemory(inNeed, bytes)
}

// evictForMemory needs the lock.
func (s *openSet) evictForMemory(inNeed *entry, bytes int64) {
	for s.resources.Memory.Shortfall(&inNeed.charges, bytes) > 0 {
		victim := s.order.victimForMemory(inNeed, bytes)
		if victim == nil {
			return
		}
		s.thrash.noteEviction(victim.id, time.Now())
		s.evict(victim)
	}
}

func (s *openSet) evictIdle(timeout time.Duration) {
	for {
		select {
		case <-s.running.Done():
			return
		case <-time.After(timeout / 4):
		}
		s.mu.Lock()
		for e := s.order.idleFor(timeout); e != nil; e = s.order.idleFor(timeout) {
			s.evict(e)
		}
		s.mu.Unlock()
	}
}

// evict needs the lock.
func (s *openSet) evict(e *entry) {
	s.evictions++
	s.beginClose(e)
}

// requestClose is beginClose for a caller that does not have the lock.
func (s *openSet) requestClose(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beginClose(e)
}

func (s *openSet) closeIfOpen(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, exists := s.entries[id]; exists {
		s.beginClose(e)
	}
}

// beginClose needs the lock. The requests under way go on, and the last of them starts finishClose.
func (s *openSet) beginClose(e *entry) {
	if e.isClosing {
		return
	}
	e.isClosing = true
	s.order.update(e)
	close(e.closing)
	s.resources.Memory.BeginClose(&e.charges)
	if e.refs == 0 {
		go s.finishClose(e)
	}
}

func (s *openSet) finishClose(e *entry) {
	s.mu.Lock()
	keepsStore := e.whileClosed == nil
	s.mu.Unlock()
	e.tenant.Close(keepsStore)

	s.mu.Lock()
	defer s.mu.Unlock()
	// This is read again, since it can be set for as long as the entry is in the set.
	if work := e.whileClosed; work != nil {
		visiting, isVisited := s.visits[e.id]
		s.mu.Unlock()
		if isVisited {
			visiting.stop()
			<-visiting.ended
		}
		work()
		s.mu.Lock()
		delete(s.refusals, e.id)
	}
	s.resources.Memory.ReleaseAll(&e.charges)
	delete(s.entries, e.id)
	close(e.closed)
}

func (s *openSet) refusal(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refusals[id]
}

// setRefusal clears the refusal if cause is nil.
func (s *openSet) setRefusal(id string, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cause == nil {
		delete(s.refusals, id)
	} else {
		s.refusals[id] = cause
	}
}

func (s *openSet) status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := map[string]OpenTenant{}
	for id, e := range s.entries {
		if memory := e.charges.Total(); memory > 0 {
			open[id] = OpenTenant{
				Documents: e.tenant.Documents(), Memory: memory, LacksKeywords: e.tenant.LacksKeywords(),
			}
		}
	}
	return Status{Open: open, Evictions: s.evictions, Reloads: s.thrash.reloads}
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	default:
		fair.Pause(ctx)
	}
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
