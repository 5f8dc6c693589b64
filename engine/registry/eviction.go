package registry

import (
	"container/list"
	"math/bits"
	"time"
)

// inUseFor is how long after its last request a tenant counts as in use. A crew waits for its LLM between requests.
const inUseFor = time.Minute

// An evictionOrder chooses the tenant to close. No choice takes longer for there being more tenants open.
// It has the entries that are not closing, and needs the lock of their openSet.
type evictionOrder struct {
	// busy has the entries with references, whose sizes may be changing.
	busy map[*entry]struct{}
	// waiting has the others by their sizeClass. Each list begins with the least recently used.
	waiting      [64]list.List
	waitingCount int
}

// sizeClass is the same for sizes that are about equal.
func sizeClass(bytes int64) int { return bits.Len64(uint64(max(bytes, 0))) }

// update must follow each change of an entry's refs or isClosing.
func (o *evictionOrder) update(e *entry) {
	delete(o.busy, e)
	if e.place != nil {
		o.waiting[e.class].Remove(e.place)
		o.waitingCount--
		e.place = nil
	}
	switch {
	case e.isClosing:
	case e.refs > 0:
		o.busy[e] = struct{}{}
	default:
		e.class = sizeClass(e.charges.Total())
		e.place = o.waiting[e.class].PushBack(e)
		o.waitingCount++
	}
}

// idleFor returns the least recently used tenant, if it has had no request for this long, or nil.
func (o *evictionOrder) idleFor(duration time.Duration) (oldest *entry) {
	for class := range o.waiting {
		if e := o.firstOf(class); e != nil && (oldest == nil || e.lastUsed.Before(oldest.lastUsed)) {
			oldest = e
		}
	}
	if oldest == nil || time.Since(oldest.lastUsed) < duration {
		return nil
	}
	return oldest
}

func (o *evictionOrder) firstOf(class int) *entry {
	if first := o.waiting[class].Front(); first != nil {
		return first.Value.(*entry)
	}
	return nil
}

// victimForMemory returns the tenant to close so that another can have some more bytes, or nil if that must wait.
//
// Idle tenants go first, and then the largest. So tenants that are too large to be open together close each other,
// and not the small ones beside them.
func (o *evictionOrder) victimForMemory(inNeed *entry, bytes int64) *entry {
	if idle := o.idleFor(inUseFor); idle != nil {
		return idle
	}
	var victim *entry
	var victimClass, protectedClass int
	for class := range o.waiting {
		if e := o.firstOf(class); e != nil {
			victim, victimClass = e, class
		}
	}
	for e := range o.busy {
		switch class := sizeClass(e.charges.Total()); {
		case e == inNeed:
		case isProtected(e, inNeed):
			protectedClass = max(protectedClass, class)
		case class > victimClass:
			victim, victimClass = e, class
		}
	}
	// A protection soon ends. A tenant waits for that, rather than close one that is smaller than both.
	if victimClass < min(protectedClass, sizeClass(inNeed.charges.Total()+bytes)) {
		return nil
	}
	return victim
}

// isProtected is true of a tenant that is still loading or serving its first request, unless the one in need
// is in that state too and started first. Otherwise two loads could evict each other forever.
func isProtected(e, inNeed *entry) bool {
	startedFirst := inNeed.loadRefs > 0 && inNeed.sequence < e.sequence
	return e.loadRefs > 0 && !startedFirst
}

// victimForCount returns a tenant with no requests if more than maxOpen are open, or nil. Zero is no bound.
func (o *evictionOrder) victimForCount(maxOpen int) *entry {
	if maxOpen == 0 {
		return nil
	}
	open := o.waitingCount
	for e := range o.busy {
		if e.hasStore() {
			open++
		}
	}
	if open <= maxOpen {
		return nil
	}
	return o.idleFor(0)
}
