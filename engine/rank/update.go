package rank

import (
	"maps"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/vector"
)

const (
	// Updates are sought for the first few hits, among a shortlist. Lower down they would
	// mostly push other answers out of a short reply.
	updatable, shortlist = 3, 16
	// maxUpdates bounds how far one hit can be pushed down, so that the best match stays in a short reply.
	maxUpdates = 2
	// sameMoment is the most by which the times of documents that were made together differ.
	sameMoment = time.Millisecond

	// A newer hit with aboutEqual of the best one's match wins whatever it says. With less than leastMatch none does.
	aboutEqual, leastMatch = 0.97, 0.35
	// Otherwise the two must be about one matter: nearer to each other than this share of the usual distance.
	// A change is seldom put in the old words, so the older hit's nearest may be further if it tells of one.
	near, nearIfChanged = 0.5, 0.65
)

// promoteUpdates puts a newer hit just above an older one that it seems to correct. A boost for age cannot
// do that: a correction often matches the question less well, and may come seconds or a year later.
func promoteUpdates(hits []Hit, options Options) {
	hits = hits[:min(len(hits), shortlist)]
	for at, checked := 0, 0; at < len(hits) && checked < updatable; at, checked = at+1, checked+1 {
		older := newOlderHit(hits, at, options)
		for range maxUpdates {
			newest := older.newestUpdate(hits[at+1:])
			if newest < 0 {
				break
			}
			from := at + 1 + newest
			update := hits[from]
			update.Parts.Update = older.Score - update.Score
			update.Score = older.Score
			copy(hits[at+1:], hits[at:from])
			hits[at] = update
			at++
		}
	}
}

// An olderHit is one for which updates are sought.
type olderHit struct {
	Hit
	isBest  bool
	options Options
	// distances are to the rest of the shortlist, by slot.
	distances map[uint32]float64
}

func newOlderHit(hits []Hit, at int, options Options) olderHit {
	o := olderHit{Hit: hits[at], isBest: at == 0, options: options, distances: map[uint32]float64{}}
	for i, other := range hits {
		if i != at && o.Unit != nil && other.Unit != nil {
			o.distances[other.Slot] = distance(vector.Cosine(o.Unit, other.Unit))
		}
	}
	return o
}

// newestUpdate returns a place in below, or -1.
func (o olderHit) newestUpdate(below []Hit) int {
	newest := -1
	for i, h := range below {
		if (newest < 0 || isNewer(h, below[newest])) && o.isUpdatedBy(h) {
			newest = i
		}
	}
	return newest
}

func isNewer(a, b Hit) bool { return !b.Time.IsZero() && a.Time.Sub(b.Time) > sameMoment }

func (o olderHit) isUpdatedBy(h Hit) bool {
	share := h.Parts.Relevance / o.Parts.Relevance
	// A caller who weighs the number above time has said which should win.
	isOutweighed := o.options.Number*(o.Number-h.Number) > o.options.Time
	if !isNewer(h, o.Hit) || share < leastMatch || isOutweighed ||
		o.options.IsAboutOther(h.Words.Terms, o.Words.Terms) {
		return false
	}
	if o.isBest && share >= aboutEqual {
		return true
	}
	between, isKnown := o.distances[h.Slot]
	if !isKnown {
		return false
	}
	nearness := between / o.usualDistance(h)
	if nearness < near {
		hasSameWords := o.Words.Terms != 0 && o.Words.Terms&^h.Words.Terms == 0
		return hasSameWords || o.options.TellsOfChange(h.Slot)
	}
	isNearest := between == slices.Min(slices.Collect(maps.Values(o.distances)))
	return nearness < nearIfChanged && isNearest && o.options.TellsOfChange(h.Slot)
}

// usualDistance is the median distance to the hits other than h. Three times h's distance from the query counts
// as one of them, so that there is a scale even when the two are all that is stored.
func (o olderHit) usualDistance(h Hit) float64 {
	others := []float64{3 * distance(h.Cosine)}
	for slot, d := range o.distances {
		if slot != h.Slot {
			others = append(others, d)
		}
	}
	slices.Sort(others)
	return (others[len(others)/2] + others[(len(others)-1)/2]) / 2
}
