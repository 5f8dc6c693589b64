package retention

import (
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// defaultHistoryDelay is how long a tenant must have had no setting before its history is trimmed to the default.
	// The operator leaves the settings out of a recreated CrewMemory's file until it has heard from the engine.
	defaultHistoryDelay = 10 * time.Minute
	// longestWait bounds the effect of a change that has no version, such as a touch that sets an earlier time.
	longestWait = 24 * time.Hour
)

// precision is how late something that is kept for this long may be erased. Zero is a setting that needs no haste.
func precision(kept time.Duration) time.Duration {
	if kept == 0 {
		return time.Minute
	}
	return min(max(kept/60, time.Second), time.Hour)
}

// scanInterval is the least time between two scans. A small store is cheap to scan, and so it waits a minute at most.
func scanInterval(kept time.Duration, records int64) time.Duration {
	return min(precision(kept), max(time.Minute, time.Duration(records)*time.Minute/1000))
}

// A timer says when one job is next due on a store. The zero value is due at once.
type timer struct {
	// at applies while the store keeps this version, and ifChanged once it has another.
	at, ifChanged time.Time
	version       store.Version
}

// newTimer is for a job that has just run, and would next find something to do at a time, which is zero if unknown.
func newTimer(now time.Time, version store.Version, interval time.Duration, next time.Time) timer {
	wait := longestWait
	if !next.IsZero() {
		wait = min(wait, max(next.Sub(now), interval))
	}
	return timer{at: now.Add(wait), ifChanged: now.Add(interval), version: version}
}

func (t timer) isDue(now time.Time, version store.Version) bool {
	if version != t.version {
		return !now.Before(t.ifChanged)
	}
	return !now.Before(t.at)
}

// A schedule is what the sweeper remembers of one store.
type schedule struct {
	storeID string
	// spread delays a first visit that nothing has asked for.
	spread time.Duration
	// isVerified means that this process has read the whole store, and found no damage.
	isVerified  bool
	pausedUntil time.Time

	hasRetention bool
	retention    auth.Retention
	// count is for learning what other replicas have erased. It and scan apply only while there is a rule.
	trim, scan, count timer
}

// setRetention makes a changed setting due.
func (s *schedule) setRetention(next auth.Retention, now time.Time) {
	if !s.retention.HasRuleOf(next) {
		s.scan, s.pausedUntil = timer{}, time.Time{}
	}
	if !s.hasRetention || s.retention.KeepHistory() != next.KeepHistory() {
		s.trim, s.pausedUntil = timer{}, time.Time{}
		if next.History == nil {
			first := now.Add(defaultHistoryDelay + s.spread)
			s.trim = timer{at: first, ifChanged: first}
		}
	}
	s.hasRetention, s.retention = true, next
}

func (s *schedule) hasRule() bool { return s.retention.KeepUnused() > 0 }

func (s *schedule) isDue(now time.Time, version store.Version) bool {
	isRuleDue := s.hasRule() && (s.scan.isDue(now, version) || s.count.isDue(now, version))
	return !now.Before(s.pausedUntil) && (isRuleDue || s.trim.isDue(now, version))
}
