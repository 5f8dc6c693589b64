package registry

// These functions choose the tenant to evict. They need the lock of the openSet that has the entries.

// victimForMemory returns a tenant whose memory another may have, or nil.
//
// It does not pick a tenant that is still loading or serving its first request, unless the one in need
// is in that state too and started first. Otherwise two loads could evict each other forever.
func victimForMemory(entries map[string]*entry, inNeed *entry) *entry {
	return leastRecentlyUsed(entries, func(e *entry) bool {
		startedFirst := inNeed.loadRefs > 0 && inNeed.sequence < e.sequence
		return e != inNeed && (e.loadRefs == 0 || startedFirst)
	})
}

// victimForCount returns an idle tenant if more than maxOpen are open, or nil.
func victimForCount(entries map[string]*entry, maxOpen int) *entry {
	if len(entries) <= maxOpen {
		return nil
	}
	open := 0
	for _, e := range entries {
		if !e.isClosing && e.hasStore() {
			open++
		}
	}
	if open <= maxOpen {
		return nil
	}
	return leastRecentlyUsed(entries, func(e *entry) bool { return e.refs == 0 })
}

func leastRecentlyUsed(entries map[string]*entry, isEligible func(*entry) bool) (victim *entry) {
	for _, e := range entries {
		if !e.isClosing && e.hasStore() && isEligible(e) && (victim == nil || isLessUsed(e, victim)) {
			victim = e
		}
	}
	return victim
}

// isLessUsed puts tenants with no requests first, and then those whose last request is older.
func isLessUsed(a, b *entry) bool {
	if isIdle := a.refs == 0; isIdle != (b.refs == 0) {
		return isIdle
	}
	return a.lastUsed.Before(b.lastUsed)
}
