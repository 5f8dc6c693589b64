package retention

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// These bound a batch, and so the time for which the tenant's writes wait.
	batchDocuments = 250
	batchBytes     = 1 << 20
	// sievePart is how many old documents are given to the filter at once.
	sievePart = 256
)

var errTurnFull = errors.New("the scan has found enough for one turn")

// A candidate is a document as the scan saw it.
type candidate struct {
	key                   record.Key
	number, version, size int64
}

// An unusedSet is the documents that a scan has found to be unused. The scan takes no lock, so each of them is
// checked again just before it is erased.
type unusedSet struct {
	store store.Store
	// candidates is by number, and order has their numbers in order, with some that have since been spared.
	candidates map[int64]candidate
	order      []int64
	// touchedTo is how far the touch log has been taken into account.
	touchedTo store.TouchPosition

	// oldestKept is no later than the last use of any document that stays, and that the rule may erase later.
	oldestKept time.Time
	// isPartial means that the store may have more.
	isPartial bool
}

// findUnused reads a store, without its vectors, for the documents that a rule erases now. It stops at about limit.
func findUnused(
	ctx context.Context, from store.Store, rule auth.Retention, now time.Time, limit int, overlayBytes int64,
) (*unusedSet, error) {
	selected, err := filter.Parse(ctx, rule.Filter)
	if err != nil {
		return nil, err
	}
	before, err := from.Touches().Read(ctx, store.TouchPosition{})
	if err != nil {
		return nil, err
	}
	u := &unusedSet{store: from, candidates: map[int64]candidate{}, touchedTo: before.End, oldestKept: now}

	old := map[record.Key]candidate{}
	// The sieve is given no vectors, so its cache stays empty.
	sieve := index.NewSieve(nearest.NewCache(1), index.Selection{Filter: selected}, func(key record.Key) {
		u.candidates[old[key].number] = old[key]
	})
	cutoff := now.Add(-rule.KeepUnused())
	err = from.ScanTouched(ctx, overlayBytes, func(r record.Record) error {
		switch used, hasTime := lastUse(r, rule.TimeKey); {
		case !hasTime:
		case used.Before(cutoff):
			old[r.Key] = candidate{key: r.Key, number: r.Number, version: r.Version, size: r.Size()}
			sieve.Offer(r)
		case used.Before(u.oldestKept):
			u.oldestKept = used
		}
		if len(old) == sievePart {
			sieve.Flush()
			clear(old)
		}
		if len(u.candidates) >= limit {
			return errTurnFull
		}
		return fair.Yield(ctx)
	})
	u.isPartial = errors.Is(err, errTurnFull)
	if err != nil && !u.isPartial {
		return nil, err
	}
	sieve.Flush()
	u.order = slices.Sorted(maps.Keys(u.candidates))
	return u, nil
}

// lastUse reports false for a note, and for a document with no timestamp under the key.
func lastUse(r record.Record, timeKey string) (time.Time, bool) {
	if r.Kind != record.Document {
		return time.Time{}, false
	}
	fields, _ := filter.ParseFields(r.Metadata) // a load reports bad metadata
	for _, field := range fields {
		if field.Key == timeKey {
			return field.Value.Time()
		}
	}
	return time.Time{}, false
}

func (u *unusedSet) hasBatch() bool { return len(u.order) > 0 }

// takeBatch returns the next documents that have been neither written nor touched since the scan began.
// The caller must keep writes and touches out until it has erased them.
func (u *unusedSet) takeBatch(ctx context.Context) ([]record.Key, error) {
	var keys []record.Key
	for bytes := int64(0); u.hasBatch() && len(keys) < batchDocuments && bytes < batchBytes; u.order = u.order[1:] {
		if next, isUnused := u.candidates[u.order[0]]; isUnused {
			keys = append(keys, next.key)
			bytes += next.size
		}
	}
	stored, err := u.store.Fetch(ctx, keys, false)
	if err != nil {
		return nil, err
	}
	// This is last, because another replica's touches cannot be kept out.
	if err := u.spareTouched(ctx); err != nil {
		return nil, err
	}
	keys = keys[:0]
	for _, r := range stored {
		if seen, isUnused := u.candidates[r.Number]; isUnused && seen.version == r.Version {
			keys = append(keys, r.Key)
		}
	}
	return keys, nil
}

// spareTouched may also spare a document for an old touch, which a compaction has repeated. The next scan finds it.
func (u *unusedSet) spareTouched(ctx context.Context) error {
	page, err := u.store.Touches().Read(ctx, u.touchedTo)
	for end := page.End; err == nil; page, err = u.store.Touches().Read(ctx, u.touchedTo) {
		for touch := range page.Touches(u.store.ID()) {
			if _, isCandidate := u.candidates[touch.Number]; isCandidate {
				delete(u.candidates, touch.Number)
				u.oldestKept = time.Unix(0, 0)
			}
		}
		u.touchedTo = page.Next
		if page.Reaches(end) {
			return nil
		}
	}
	return err
}
