package controllers

import (
	"maps"
	"reflect"
	"time"
)

// A keyHistory numbers the versions of one keys file. An engine says only which version it holds, and
// while tenants keep arriving that is never the newest. The history tells whose keys are in it even so.
type keyHistory struct {
	newest    int
	digest    string
	changedAt time.Time
	// versions is by digest.
	versions map[string]int
	grants   map[string]grant
	// since holds, by tenant, the first version with its present grant.
	since map[string]int
	// held is the version that each pod, and the Service, was last known to have. 0 is none.
	held map[string]int
}

func newKeyHistory() *keyHistory { return &keyHistory{versions: map[string]int{}} }

func (h *keyHistory) add(digest string, grants map[string]grant) {
	if digest == h.digest {
		return
	}
	h.newest++
	since := make(map[string]int, len(grants))
	for tenant, given := range grants {
		if since[tenant] = h.newest; reflect.DeepEqual(given, h.grants[tenant]) {
			since[tenant] = h.since[tenant]
		}
	}
	h.digest, h.changedAt, h.grants, h.since = digest, time.Now(), grants, since
	h.versions[digest] = h.newest
}

// setHeld forgets the versions that every engine has left behind.
func (h *keyHistory) setHeld(held map[string]int) {
	h.held = held
	oldest := h.oldestHeld()
	maps.DeleteFunc(h.versions, func(_ string, version int) bool { return version < oldest })
}

func (h *keyHistory) oldestHeld() int {
	if len(h.held) == 0 {
		return 0
	}
	oldest := h.newest
	for _, version := range h.held {
		oldest = min(oldest, version)
	}
	return oldest
}

// isLoaded reports whether every engine has the tenant's present grant.
func (h *keyHistory) isLoaded(tenant string) bool {
	return h.since[tenant] > 0 && h.since[tenant] <= h.oldestHeld()
}
