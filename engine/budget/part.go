package budget

import (
	"context"
	"slices"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
)

// A part is some of a Pool's memory, shared so that no few accounts can fill it.
//
// An account that holds some gets more only if half of the part then stays free, and no account that holds nothing
// is waiting. Each account's requests are served in order, but its first waits behind no other account's.
type part struct {
	size int64
	// leavesRoom makes an account's first reservation leave as much free as it takes. Then however many accounts
	// there are, they cannot keep out a reservation of half their size.
	leavesRoom bool
	holders    holders

	// mu guards the fields below, and those of every holding. No other lock is taken under it.
	mu   sync.Mutex
	used int64
	// waiting has the holdings with waiters, in the order of their turns.
	waiting []*holding
}

// A holding is what one account has of a part.
type holding struct {
	part    *part
	held    int64
	waiters []*waiter
}

type waiter struct {
	bytes int64
	// isGrowth is for a reservation that may take the rest of the part. It goes before all others.
	isGrowth bool
	// granted is closed once the waiter has its bytes.
	granted chan struct{}
}

// acquire reports whether it got the bytes, waiting no longer than timeout.
func (h *holding) acquire(ctx context.Context, w waiter, timeout time.Duration) bool {
	queued := h.takeOrQueue(w)
	if queued == nil {
		return true
	}
	fair.Pause(ctx)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		select {
		case <-queued.granted:
			return true
		case <-ctx.Done():
			return h.stopWaiting(queued)
		case <-time.After(reclaimInterval):
			if h.isFirst(queued) {
				h.part.holders.closeOneStalled(h)
			}
		}
	}
}

// isFirst reports whether the waiter is the next of its account's to be served.
func (h *holding) isFirst(w *waiter) bool {
	h.part.mu.Lock()
	defer h.part.mu.Unlock()
	return slices.Index(h.waiters, w) == 0
}

// takeOrQueue returns nil if it has taken the bytes.
func (h *holding) takeOrQueue(w waiter) *waiter {
	p := h.part
	p.mu.Lock()
	defer p.mu.Unlock()
	if (len(h.waiters) == 0 || w.isGrowth) && h.mayTake(w) {
		h.add(w.bytes)
		return nil
	}
	if len(h.waiters) == 0 {
		p.waiting = append(p.waiting, h)
	}
	queued := &waiter{bytes: w.bytes, isGrowth: w.isGrowth, granted: make(chan struct{})}
	if w.isGrowth {
		h.waiters = slices.Insert(h.waiters, 0, queued)
	} else {
		h.waiters = append(h.waiters, queued)
	}
	return queued
}

// stopWaiting reports whether the waiter has got its bytes after all.
func (h *holding) stopWaiting(w *waiter) (isGranted bool) {
	h.part.mu.Lock()
	defer h.part.mu.Unlock()
	at := slices.Index(h.waiters, w)
	if at < 0 {
		return true
	}
	h.dequeue(at)
	h.part.serve()
	return false
}

func (h *holding) release(bytes int64) {
	h.part.mu.Lock()
	defer h.part.mu.Unlock()
	h.add(-bytes)
	h.part.serve()
}

func (p *part) usedBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.used
}

// The methods below need the part's lock.

func (h *holding) add(bytes int64) {
	h.held += bytes
	h.part.used += bytes
}

func (h *holding) mayTake(w waiter) bool {
	p := h.part
	left := p.size - p.used - w.bytes
	switch {
	case h.held > 0 && !w.isGrowth:
		return left >= p.size/2 && !slices.ContainsFunc(p.waiting, (*holding).hasPriority)
	case p.leavesRoom:
		return left >= w.bytes
	}
	return left >= 0
}

// hasPriority is for a holding with waiters. Other accounts could keep it waiting for ever, if their reservations
// overlapped.
func (h *holding) hasPriority() bool { return h.held == 0 || h.waiters[0].isGrowth }

// dequeue removes a waiter, and gives the account the last turn.
func (h *holding) dequeue(at int) {
	p := h.part
	h.waiters = slices.Delete(h.waiters, at, at+1)
	p.waiting = slices.DeleteFunc(p.waiting, func(other *holding) bool { return other == h })
	if len(h.waiters) > 0 {
		p.waiting = append(p.waiting, h)
	}
}

func (p *part) serve() {
	for next := p.next(); next != nil; next = p.next() {
		next.add(next.waiters[0].bytes)
		close(next.waiters[0].granted)
		next.dequeue(0)
	}
}

// next returns the account that holds the least, of those that can be served now, or nil.
func (p *part) next() (next *holding) {
	for _, h := range p.waiting {
		switch first := h.waiters[0]; {
		case !h.mayTake(*first):
		case first.isGrowth:
			return h
		case next == nil || h.held < next.held:
			next = h
		}
	}
	return next
}
