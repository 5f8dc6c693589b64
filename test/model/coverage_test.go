package model

import (
	"maps"
	"slices"
	"testing"
)

// coverage counts the requests that reached each part of the ranking. Without it, a change to the generator could
// leave a rule unchecked while the test still passed.
type coverage map[string]int

const (
	compared     = "compared"
	hadCloseCall = "had a close call"
	excused      = "differed after a close call"

	fromList      = "a hit from the nearest or the best by words"
	fromNeighbour = "a hit that is a candidate only as a neighbour"
	fromNewest    = "a hit that is a candidate only as one of the newest of ties"

	updateAsRelevant = "an update that is about as relevant"
	updateRestated   = "an update with the same words"
	updateChanged    = "an update with a word of change"
)

// add leaves out a request with a close call, because a wrong reply to that one might have been excused.
func (c coverage) add(r ranking, parts map[string]bool) {
	for part, isReached := range parts {
		c[part] += 0 // so that check sees a part that is never reached
		if isReached && !r.happened {
			c[part]++
		}
	}
}

func (c coverage) addSearch(r ranking, hits []*hit) {
	c.add(r, map[string]bool{
		"a search with a filter": len(hits) > 1 && r.Filter != "",
		"a search with a factor": slices.ContainsFunc(hits, func(h *hit) bool { return h.factor < 1 }),
	})
}

func (c coverage) addRecall(r ranking, hits []*hit) {
	if len(hits) == 0 {
		return
	}
	some := func(holds func(*hit) bool) bool { return slices.ContainsFunc(hits, holds) }
	hasWords := some(func(h *hit) bool { return h.bm25 > 0 })
	matching := countOf(r.selected, func(h *hit) bool { return h.bm25 > 0 })
	isCut := func(h *hit) bool { return r.MinCosine != nil && h.source != "" && h.cosine < *r.MinCosine }
	parts := map[string]bool{
		"words alone":                  r.Vector == nil,
		"a vector alone":               r.Query == "",
		"words and a vector":           r.Vector != nil && hasWords,
		"a filter":                     r.Filter != "",
		"no explanation":               !r.Explain,
		"more vectors than candidates": r.Vector != nil && len(r.selected) > max(depth, r.topK()),
		"more matches than candidates": matching > max(depth, r.topK()),
		"more hits than 32":            len(hits) > depth,
		"a candidate below min_cosine": slices.ContainsFunc(r.selected, isCut),
		"a certain subject":            some(func(h *hit) bool { return h.factor == 0.25 }),
		"a likely subject":             some(func(h *hit) bool { return h.factor == 0.85 }),
		"context":                      some(func(h *hit) bool { return h.boosts.Context > 0 }),
		"a boost for time":             some(func(h *hit) bool { return h.boosts.Time > 0 }),
		"a boost for the number":       some(func(h *hit) bool { return h.boosts.Number > 0 }),
	}
	rules := []string{fromList, fromNeighbour, fromNewest, updateAsRelevant, updateRestated, updateChanged}
	for _, rule := range rules {
		parts[rule] = some(func(h *hit) bool { return h.source == rule || h.correction == rule })
	}
	c.add(r, parts)
}

func (c coverage) check(t *testing.T) {
	const least = 5
	for _, part := range slices.Sorted(maps.Keys(c)) {
		count := c[part]
		t.Logf("%5d %s", count, part)
		if count < least && part != hadCloseCall && part != excused {
			t.Errorf("%d requests reached this part, want at least %d: %s", count, least, part)
		}
	}
	if c[compared] == 0 || c[excused] > c[compared]/100 {
		t.Errorf("%d of %d replies %s, want at most 1%%", c[excused], c[compared], excused)
	}
}
