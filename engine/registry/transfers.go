package registry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
)

const (
	// startTimeout is how long a transfer waits to start.
	startTimeout = 10 * time.Second
	// preemptInterval is how often one that waits for a slot looks for a slow one to take it from.
	preemptInterval = 500 * time.Millisecond
)

var errPreempted = fmt.Errorf("%w: the client is too slow, and another export or import needs its place; "+
	"try again, or raise the server's memory limit", record.ErrBusy)

// erasedError is not an ErrBusy, because a client that sent its import again would bring the tenant back.
type erasedError struct{}

func (erasedError) Error() string { return "the tenant is being erased" }
func (erasedError) Unwrap() error { return record.ErrStoreChanged }

// transferSet is the exports, imports, undos and erasures under way. A tenant has one at a time, and
// one export that is detached. More of those would let it take all the room for spools.
//
// A slot stands for the memory that a transfer takes while it reads or writes a store. How long it holds one can
// depend on its client, so a transfer whose client is slow must give its slot up when another needs it.
type transferSet struct {
	slots *fair.Slots
	held  sync.WaitGroup

	// mu guards the fields below. Only transfer.mu is taken under it.
	mu                 sync.Mutex
	byTenant, detached map[string]*transfer
	isStopping         bool
}

func newTransferSet(slots int) *transferSet {
	return &transferSet{
		slots: fair.NewSlots(slots), byTenant: map[string]*transfer{}, detached: map[string]*transfer{},
	}
}

// BeginTransfer implements tenant.Registry.
func (s *transferSet) BeginTransfer(ctx context.Context, id string) (context.Context, tenant.Transfer, error) {
	fair.Pause(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	waiting, stopWaiting := context.WithTimeout(ctx, startTimeout)
	defer stopWaiting()
	t := newTransfer(s, id, cancel)
	if err := s.lock(waiting, t, func(*transfer) error { return nil }); err != nil {
		cancel(nil)
		return nil, nil, err
	}
	release, err := s.awaitSlot(fair.WithTenant(waiting, id))
	if err != nil {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
		t.End()
		return nil, nil, err
	}
	t.holdSlot(release)
	return ctx, t, nil
}

// beginErasure stops the tenant's transfers, unless check returns an error. It calls check only if there is one.
func (s *transferSet) beginErasure(ctx context.Context, id string, check func() error) (*transfer, error) {
	erasure := newTransfer(s, id, func(error) {})
	stop := func(other *transfer) error {
		err := check()
		if err == nil {
			other.cancel(erasedError{})
		}
		return err
	}
	if err := s.lock(ctx, erasure, stop); err != nil {
		return nil, err
	}
	if export := s.detachedOf(id); export != nil {
		if err := stop(export); err != nil {
			erasure.End()
			return nil, err
		}
		<-export.ended // it does not wait for its client
	}
	return erasure, nil
}

func (s *transferSet) detachedOf(id string) *transfer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.detached[id]
}

// lock makes t its tenant's transfer. It calls beforeWait with each transfer that it must wait for.
func (s *transferSet) lock(ctx context.Context, t *transfer, beforeWait func(holder *transfer) error) error {
	for {
		holder, err := s.tryLock(t)
		if holder == nil {
			return err
		}
		if err := beforeWait(holder); err != nil {
			return err
		}
		if await(ctx, holder.unlocked) != nil {
			return tenant.ErrTransferBusy
		}
	}
}

func (s *transferSet) tryLock(t *transfer) (holder *transfer, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping {
		return nil, errStopping
	}
	if holder, isHeld := s.byTenant[t.tenant]; isHeld {
		return holder, nil
	}
	s.byTenant[t.tenant] = t
	s.held.Add(1)
	return nil, nil
}

func (s *transferSet) detach(t *transfer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.detached[t.tenant] == nil {
		s.detached[t.tenant] = t
		s.unlockLocked(t)
	}
}

func (s *transferSet) end(t *transfer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.detached[t.tenant] == t {
		delete(s.detached, t.tenant)
	} else {
		s.unlockLocked(t)
	}
	close(t.ended)
	s.held.Done()
}

func (s *transferSet) unlockLocked(t *transfer) {
	delete(s.byTenant, t.tenant)
	close(t.unlocked)
}

func (s *transferSet) awaitSlot(ctx context.Context) (release func(), err error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for {
			select {
			case <-waiting.Done():
				return
			case <-time.After(preemptInterval):
				s.preempt()
			}
		}
	}()
	release, err = s.slots.Acquire(ctx)
	if err != nil {
		return nil, tenant.ErrTransferBusy
	}
	return release, nil
}

// preempt stops the slow transfer that has moved least. So of many slow ones, the one that is furthest on finishes.
func (s *transferSet) preempt() {
	s.mu.Lock()
	defer s.mu.Unlock()
	var victim *transfer
	var least int64
	for _, t := range s.byTenant {
		if moved, isSlow := t.pace(); isSlow && (victim == nil || moved < least) {
			victim, least = t, moved
		}
	}
	if victim != nil {
		victim.cancel(errPreempted)
	}
}

// stop refuses every later transfer.
func (s *transferSet) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isStopping = true
}

// wait returns once every transfer has ended. It must follow stop.
func (s *transferSet) wait() { s.held.Wait() }
