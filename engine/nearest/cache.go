package nearest

import (
	"slices"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/vector"
)

// Cache holds the hot vectors of all of a server's tenants, at length one. It is safe for concurrent use.
type Cache struct {
	dimension  int
	rotation   *vector.Rotation
	entryBytes int64

	mu       sync.Mutex
	capacity int
	// clock and hand are the CLOCK algorithm: the hand evicts the first entry that is unread since its last pass.
	clock []*entry
	hand  int
	// parts counts those that have entries.
	parts int
}

// A cachePart is one tenant's entries, by slot. It is read with no lock, and written under the cache's.
type cachePart struct {
	entries []atomic.Pointer[entry]
	// len counts those that are not nil.
	len int
}

type entry struct {
	unit    []float32
	part    *cachePart
	slot    uint32
	wasRead atomic.Bool
	// at is its place on the clock.
	at int
}

// NewCache returns a cache with no room.
func NewCache(dimension int) *Cache {
	const overhead = 64
	allocated := cap(slices.Grow([]float32(nil), dimension))
	entryBytes := int64(4*allocated + overhead)
	return &Cache{dimension: dimension, rotation: vector.NewRotation(dimension), entryBytes: entryBytes}
}

// Resize sets the most that the cache may hold, and evicts what is over.
func (c *Cache) Resize(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.capacity = int(max(0, bytes) / c.entryBytes)
	for len(c.clock) > c.capacity {
		c.evict(0)
	}
}

// Bytes is how much it holds.
func (c *Cache) Bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int64(len(c.clock)) * c.entryBytes
}

func (p *cachePart) get(slot uint32) []float32 {
	e := p.entries[slot].Load()
	if e == nil {
		return nil
	}
	if !e.wasRead.Load() {
		e.wasRead.Store(true)
	}
	return e.unit
}

// put reports whether the vector was taken. Only a hot one pushes out another.
func (c *Cache) put(p *cachePart, slot uint32, unit []float32, isHot bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := p.entries[slot].Load(); old != nil {
		isHot = isHot || old.wasRead.Load() // a recall may lead to an update of what it has found
		c.remove(old)
	}
	if len(c.clock) >= c.capacity {
		if !isHot || c.capacity == 0 {
			return false
		}
		c.evict(p.len)
	}
	e := &entry{unit: unit, part: p, slot: slot, at: len(c.clock)}
	e.wasRead.Store(isHot)
	c.clock = append(c.clock, e)
	p.entries[slot].Store(e)
	if p.len == 0 {
		c.parts++
	}
	p.len++
	return true
}

// evict makes room for a part that has this many entries.
//
// A tenant that reads many vectors turns the hand fast, and would age those of a tenant that reads a few now and
// then. So the hand leaves the marks of a part that has less than this one, or less than an equal share.
func (c *Cache) evict(inNeed int) {
	protectedBelow := max(inNeed, len(c.clock)/c.parts)
	// Searches go on marking entries, so the sweep is bounded.
	for range 2 * len(c.clock) {
		c.hand = (c.hand + 1) % len(c.clock)
		e := c.clock[c.hand]
		if !e.wasRead.Load() {
			break
		}
		if e.part.len >= protectedBelow {
			e.wasRead.Store(false)
		}
	}
	c.remove(c.clock[c.hand])
}

func (c *Cache) remove(e *entry) {
	if e == nil {
		return
	}
	e.part.entries[e.slot].Store(nil)
	e.part.len--
	if e.part.len == 0 {
		c.parts--
	}
	end := len(c.clock) - 1
	moved := c.clock[end]
	c.clock[e.at] = moved
	moved.at = e.at
	c.clock[end] = nil
	c.clock = c.clock[:end]
}

func (c *Cache) drop(p *cachePart, slot uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(p.entries[slot].Load())
}

func (c *Cache) extend(p *cachePart, slots int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.entries = append(p.entries, make([]atomic.Pointer[entry], slots-len(p.entries))...)
}

// empty takes the lock for each entry, so that closing a large tenant holds up no other.
func (c *Cache) empty(p *cachePart) {
	for slot := range p.entries {
		if e := p.entries[slot].Load(); e != nil {
			c.drop(p, e.slot)
		}
	}
}
