package registry

import (
	"context"
	"sync"
	"time"
)

// A client is slow once it has fallen maxLag behind one that moves minBytesPerSecond. Being ahead earns no credit.
const (
	minBytesPerSecond = 256 << 10
	maxLag            = 2 * time.Second
)

// A transfer is one tenant's entry in a transferSet. It implements tenant.Transfer.
type transfer struct {
	set    *transferSet
	tenant string
	cancel context.CancelCauseFunc
	// unlocked is closed when the tenant's next transfer may begin. That is before ended if this one is detached.
	unlocked, ended chan struct{}

	// mu guards the fields below.
	mu sync.Mutex
	// releaseSlot is nil while the transfer has no slot.
	releaseSlot func()
	moved       int64
	lag         time.Duration
	// waitingSince is zero unless it is waiting for its client.
	waitingSince time.Time
}

func newTransfer(set *transferSet, tenant string, cancel context.CancelCauseFunc) *transfer {
	return &transfer{
		set: set, tenant: tenant, cancel: cancel, unlocked: make(chan struct{}), ended: make(chan struct{}),
	}
}

func (t *transfer) holdSlot(release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.releaseSlot = release
}

func (t *transfer) AwaitClient(move func() (bytes int64)) {
	t.mu.Lock()
	t.waitingSince = time.Now()
	t.mu.Unlock()

	bytes := move()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.moved += bytes
	t.lag = max(0, t.lag+time.Since(t.waitingSince)-time.Duration(bytes)*time.Second/minBytesPerSecond)
	t.waitingSince = time.Time{}
}

// pace reports how many bytes have moved, and whether a slow client is keeping a slot waiting now.
func (t *transfer) pace() (moved int64, isSlow bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	isWaiting := t.releaseSlot != nil && !t.waitingSince.IsZero()
	return t.moved, isWaiting && t.lag+time.Since(t.waitingSince) >= maxLag
}

func (t *transfer) freeSlot() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.releaseSlot != nil {
		t.releaseSlot()
		t.releaseSlot = nil
	}
}

func (t *transfer) Detach() {
	t.freeSlot()
	t.set.detach(t)
}

func (t *transfer) End() {
	t.cancel(nil)
	t.freeSlot()
	t.set.end(t)
}
