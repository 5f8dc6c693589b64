package crewmemory

import (
	"slices"
	"time"

	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/room"
	"crewmemory.dev/warm-operator/controllers/statuscache"
	"crewmemory.dev/warm-operator/engine/wire"
)

// usagesPerRefresh bounds the status writes that busy tenants cause in one interval.
const usagesPerRefresh = 50

// usageSchedule lets busy tenants take turns to have their usage written to their status.
type usageSchedule struct {
	refreshedAt time.Time
	// lastTenant is the last one that had a turn.
	lastTenant string
}

// refresh sets Usage in the statuses of the tenants whose turn it is, at most once in each interval.
// It returns the time until the next refresh.
func (s *usageSchedule) refresh(
	interval time.Duration,
	tenants []keys.Tenant,
	usage map[string]wire.TenantUsage,
	statuses map[string]statuscache.TenantStatus,
) time.Duration {
	if untilDue := interval - time.Since(s.refreshedAt); untilDue > 0 {
		return untilDue
	}
	if usage == nil {
		return interval
	}
	var outdated []string
	for _, tenant := range tenants {
		used := usage[tenant.Name]
		hasChanged := used.Records != tenant.Status.Records || used.Bytes != tenant.Status.Bytes ||
			tenant.Status.Expired.IsBehind(used.Expired, used.LastExpiry) ||
			(used.WritesRefused != "") != room.ShowsRefusal(&tenant.Status.Status)
		if hasChanged && statuses[tenant.Name].IsLoaded {
			outdated = append(outdated, tenant.Name)
		}
	}
	slices.Sort(outdated)
	next, hadLastTurn := slices.BinarySearch(outdated, s.lastTenant)
	if hadLastTurn {
		next++
	}
	inTurn := slices.Concat(outdated[next:], outdated[:next])
	for _, name := range inTurn[:min(len(inTurn), usagesPerRefresh)] {
		status := statuses[name]
		status.Usage = new(usage[name])
		statuses[name] = status
		s.lastTenant = name
	}
	s.refreshedAt = time.Now()
	return interval
}
