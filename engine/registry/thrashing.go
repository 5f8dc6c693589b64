package registry

import (
	"maps"
	"time"
)

const (
	// reloadWindow is how soon after it was closed for memory a tenant's load counts as a reload.
	reloadWindow = 2 * time.Minute
	// thrashingReloads of one tenant are thrashing, if each comes within thrashingWindow of the last. A single
	// large load may close many tenants, but it closes each of them once.
	thrashingReloads = 3
	// thrashingWindow is also how long thrashing is reported after its last reload.
	thrashingWindow = 5 * time.Minute
)

// A thrashDetector notices when tenants that are in use keep closing each other. It needs the lock of its openSet.
type thrashDetector struct {
	evicted map[string]evictionHistory
	pruneAt int

	reloads        int64
	thrashingUntil time.Time
}

type evictionHistory struct {
	// closedAt is zero once the tenant has been loaded again.
	closedAt, reloadedAt time.Time
	reloadsInARow        int
}

// noteEviction is for a tenant that is closed for memory.
func (d *thrashDetector) noteEviction(id string, now time.Time) {
	if len(d.evicted) >= d.pruneAt {
		maps.DeleteFunc(d.evicted, func(_ string, h evictionHistory) bool {
			return now.Sub(h.closedAt) > reloadWindow && now.Sub(h.reloadedAt) > thrashingWindow
		})
		d.pruneAt = 2*len(d.evicted) + 64
	}
	history := d.evicted[id]
	history.closedAt = now
	d.evicted[id] = history
}

// noteLoad reports whether thrashing has begun with this load.
func (d *thrashDetector) noteLoad(id string, now time.Time) (hasBegun bool) {
	history := d.evicted[id]
	if now.Sub(history.closedAt) > reloadWindow {
		return false
	}
	d.reloads++
	inARow := 1
	if now.Sub(history.reloadedAt) <= thrashingWindow {
		inARow += history.reloadsInARow
	}
	d.evicted[id] = evictionHistory{reloadedAt: now, reloadsInARow: inARow}
	if inARow < thrashingReloads {
		return false
	}
	hasBegun = !d.isThrashing(now)
	d.thrashingUntil = now.Add(thrashingWindow)
	return hasBegun
}

func (d *thrashDetector) isThrashing(now time.Time) bool { return now.Before(d.thrashingUntil) }
