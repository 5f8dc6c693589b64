package fair

import (
	"context"
	"slices"
	"sync"
)

// Slots is a semaphore that no tenant can fill. A tenant gets another slot only while more are free than it holds.
// So one tenant holds at most half, and the last slot goes only to a tenant that has none.
//
// Of the tenants that wait, the one that holds the fewest is served first, and equals take turns. A caller must
// not wait for a slot while it holds one. Slots is safe for concurrent use.
type Slots struct {
	// mu guards the fields below, and those of every holder. No other lock is taken under it.
	mu         sync.Mutex
	size, used int
	holders    map[string]*holder
	// waiting has the holders with waiters, in the order of their turns.
	waiting []*holder
}

// A holder is a tenant that has slots, or waits for one.
type holder struct {
	tenant  string
	held    int
	waiters []chan struct{}
}

// NewSlots returns size free slots.
func NewSlots(size int) *Slots { return &Slots{size: size, holders: map[string]*holder{}} }

// Resize changes the number of slots. Those that are held stay so until they are released.
func (s *Slots) Resize(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size = size
	s.serve()
}

// Acquire waits for a slot for the context's tenant. The caller must call release once.
func (s *Slots) Acquire(ctx context.Context) (release func(), err error) {
	granted := make(chan struct{})
	h := s.enqueue(Tenant(ctx), granted)
	select {
	case <-granted:
		return func() { s.leave(h, granted) }, nil
	case <-ctx.Done():
		s.leave(h, granted)
		return nil, ctx.Err()
	}
}

func (s *Slots) enqueue(tenant string, granted chan struct{}) *holder {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.holders[tenant]
	if h == nil {
		h = &holder{tenant: tenant}
		s.holders[tenant] = h
	}
	if len(h.waiters) == 0 {
		s.waiting = append(s.waiting, h)
	}
	h.waiters = append(h.waiters, granted)
	s.serve()
	return h
}

// leave frees a waiter's slot, or takes it out of the queue if it has none yet.
func (s *Slots) leave(h *holder, granted chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-granted:
		h.held--
		s.used--
	default:
		h.waiters = without(h.waiters, granted)
		if len(h.waiters) == 0 {
			s.waiting = without(s.waiting, h)
		}
	}
	if h.held == 0 && len(h.waiters) == 0 {
		delete(s.holders, h.tenant)
	}
	s.serve()
}

// serve needs the lock.
func (s *Slots) serve() {
	for len(s.waiting) > 0 {
		next := slices.MinFunc(s.waiting, func(a, b *holder) int { return a.held - b.held })
		if s.size-s.used <= next.held {
			return
		}
		next.held++
		s.used++
		close(next.waiters[0])
		next.waiters = next.waiters[1:]
		s.waiting = without(s.waiting, next)
		if len(next.waiters) > 0 {
			s.waiting = append(s.waiting, next)
		}
	}
}

func without[T comparable](list []T, unwanted T) []T {
	return slices.DeleteFunc(list, func(each T) bool { return each == unwanted })
}
