package budget

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
)

// Purpose is something for which an open tenant is charged memory.
type Purpose int

const (
	// ForIndex is for the open store, and the index of its records.
	ForIndex Purpose = iota
	// ForKeywords is for the words of its records.
	ForKeywords
	// ForWrites is for what writes under way may add to the index.
	ForWrites
	// ForLoading is for the long texts that a load is reading. It never makes a tenant too large.
	ForLoading
	purposes
)

// Charges is one open tenant's entry in a Tracker, which alone changes it. The zero value is ready to use.
type Charges struct {
	byPurpose [purposes]int64
	isClosing bool
	total     atomic.Int64
}

// Total is the memory that the tenant is charged. It takes no lock.
func (c *Charges) Total() int64 { return c.total.Load() }

// Cache is something that may use whatever memory the tenants leave.
type Cache interface {
	// Resize is called under the Tracker's lock.
	Resize(bytes int64)
}

// headroomShare says that small tenants have one part in this many beyond the limit. A tenant is small if it fits
// in that. So one that takes all the memory that it may does not close a few small ones, or make them wait.
const headroomShare = 16

// Tracker accounts for the memory of all open tenants. It says how much must be freed, and leaves the
// choice of a tenant to close to its caller. It is safe for concurrent use.
type Tracker struct {
	limit int64
	cache Cache

	// mu guards the fields below, and those of every Charges.
	mu sync.Mutex
	// used is the sum of all charges, and closing is the part of it that closing tenants will free.
	used, closing int64
	// small is the part of used that small tenants have, unless they are closing.
	small int64
	// changed is closed when a wait for memory may have ended. It is nil while nothing waits.
	changed chan struct{}
}

// NewTracker returns a tracker whose limit bounds all tenants together, and so each of them.
func NewTracker(limit int64, cache Cache) *Tracker {
	cache.Resize(limit)
	return &Tracker{limit: limit, cache: cache}
}

// Limit is the memory for all open tenants together.
func (t *Tracker) Limit() int64 { return t.limit }

// CheckFits returns record.ErrMemoryFull if one tenant may not grow to this total for this purpose.
//
// Writes stop at the limit, so whatever is accepted can be loaded again. A load may go half as
// far again, so that a store can still be opened for deleting after the limit has been lowered.
func (t *Tracker) CheckFits(purpose Purpose, total int64) error {
	limit := t.limit
	if purpose == ForIndex {
		limit += limit / 2
	}
	if total > limit {
		return fmt.Errorf("%w: a tenant may take %d MiB on this server; delete records, or raise its memory limit",
			record.ErrMemoryFull, t.limit>>20)
	}
	return nil
}

// Reserve charges a tenant more, and waits until there is room for that. Before each wait it calls
// makeRoom, with no lock held.
//
// It reports false with no error if the tenant has begun to close. Such a tenant must not wait,
// since others may be waiting for its memory.
func (t *Tracker) Reserve(
	ctx context.Context, c *Charges, purpose Purpose, bytes int64, makeRoom func(bytes int64),
) (isReserved bool, err error) {
	for {
		isReserved, changed, err := t.tryReserve(c, purpose, bytes)
		if changed == nil {
			return isReserved, err
		}
		makeRoom(bytes)
		fair.Pause(ctx)
		select {
		case <-changed:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// TryReserve is Reserve for a caller that must not wait. It gives no reason for a failure.
func (t *Tracker) TryReserve(c *Charges, purpose Purpose, bytes int64) bool {
	isReserved, _, _ := t.tryReserve(c, purpose, bytes)
	return isReserved
}

// tryReserve returns a channel only if waiting could help.
func (t *Tracker) tryReserve(c *Charges, purpose Purpose, bytes int64) (bool, <-chan struct{}, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// What other writes have reserved is an upper bound that ends soon, so it is a reason to wait and not to refuse.
	lasting := c.Total() - c.byPurpose[ForWrites]
	if err := t.CheckFits(purpose, lasting-c.byPurpose[ForLoading]+bytes); err != nil && purpose != ForLoading {
		return false, nil, err
	}
	if c.isClosing {
		return false, nil, nil
	}
	// A tenant that is alone has nothing to wait for. This is how a load passes the limit.
	if t.excess(c, bytes) <= 0 || t.used == lasting {
		t.add(c, purpose, bytes)
		return true, nil, nil
	}
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return false, t.changed, nil
}

// Release gives back memory that was reserved.
func (t *Tracker) Release(c *Charges, purpose Purpose, bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(c, purpose, -bytes)
}

// Set records what a tenant really takes for a purpose, in place of what it had reserved. It may pass the limit.
func (t *Tracker) Set(c *Charges, purpose Purpose, bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(c, purpose, bytes-c.byPurpose[purpose])
}

// Charged returns a tenant's charge for one purpose.
func (t *Tracker) Charged(c *Charges, purpose Purpose) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return c.byPurpose[purpose]
}

// AllowsGrowth reports whether an index that has grown this much, without waiting for room, may go on.
// Growth that the tenant's own writes have reserved always may. Other growth may pass the limit only a little.
func (t *Tracker) AllowsGrowth(c *Charges, growth int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	unreserved := growth - c.byPurpose[ForWrites]
	if unreserved <= 0 || t.excess(c, 0) <= 0 {
		return true
	}
	return !c.isClosing && unreserved <= t.limit/16
}

// NeedsRoom reports whether the limit is passed while no write of this tenant has had room made for it.
func (t *Tracker) NeedsRoom(c *Charges) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.excess(c, 0) > 0 && c.byPurpose[ForWrites] == 0
}

// Shortfall is how much must be freed for a tenant to have this many more bytes, beyond what closing tenants will free.
func (t *Tracker) Shortfall(c *Charges, bytes int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.excess(c, bytes) - t.closing
}

// Excess is how far the limit would be passed now if a tenant had this many more bytes.
func (t *Tracker) Excess(c *Charges, bytes int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.excess(c, bytes)
}

// BeginClose ends a tenant's waits for memory, and counts its charges as soon to be freed. Call it once.
func (t *Tracker) BeginClose(c *Charges) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.small -= t.smallPart(c, 0)
	c.isClosing = true
	t.closing += c.Total()
	t.wake()
}

// ReleaseAll frees all the charges of a tenant that has closed.
func (t *Tracker) ReleaseAll(c *Charges) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for purpose := range purposes {
		t.add(c, purpose, -c.byPurpose[purpose])
	}
}

// Wake has every waiting Reserve call its makeRoom again. It is for when another tenant can now be evicted.
func (t *Tracker) Wake() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wake()
}

// excess needs the lock.
func (t *Tracker) excess(c *Charges, bytes int64) int64 {
	small := t.small - t.smallPart(c, 0) + t.smallPart(c, bytes)
	return t.used + bytes - min(small, t.limit/headroomShare) - t.limit
}

// smallPart is what a tenant would add to small if it had this many more bytes. It needs the lock.
func (t *Tracker) smallPart(c *Charges, bytes int64) int64 {
	if total := c.Total() + bytes; total <= t.limit/headroomShare && !c.isClosing {
		return total
	}
	return 0
}

// add needs the lock.
func (t *Tracker) add(c *Charges, purpose Purpose, bytes int64) {
	if bytes == 0 {
		return
	}
	t.small += t.smallPart(c, bytes) - t.smallPart(c, 0)
	c.byPurpose[purpose] += bytes
	c.total.Add(bytes)
	t.used += bytes
	if c.isClosing {
		t.closing += bytes
	}
	t.cache.Resize(t.limit - t.used)
	t.wake()
}

// wake needs the lock.
func (t *Tracker) wake() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}
