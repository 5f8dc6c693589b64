package model

import (
	"slices"
	"time"
)

// This file states "Corrections" of docs/reference/ranking.md.

var wordsOfChange = []string{"now", "moved", "correction"}

// moveCorrections reorders the best hits. It seeks no updates for a hit that it has moved.
func (r ranking) moveCorrections(best []*hit) {
	for _, old := range slices.Clone(best) {
		for moved := 0; moved < 2 && old.correction == ""; moved++ {
			at, from := slices.Index(best, old), -1
			for i := at + 1; i < len(best); i++ {
				if r.updates(best[i], old, best) != "" && (from < 0 || isNewer(best[i], best[from])) {
					from = i
				}
			}
			if from < 0 {
				break
			}
			h := best[from]
			h.correction = r.updates(h, old, best)
			h.boosts.Update, h.score = old.score-h.score, old.score
			copy(best[at+1:], best[at:from])
			best[at] = h
		}
	}
}

// updates returns the rule by which h updates old, or "".
func (r ranking) updates(h, old *hit, best []*hit) string {
	switch {
	case !isNewer(h, old), !r.atLeast(h.relevance/old.relevance, 0.4), !hasAll(h.words, old.names),
		(old.number-h.number)*r.numberWeight() > r.timeWeight():
		return ""
	case r.atLeast(h.relevance/old.relevance, 0.97):
		return updateAsRelevant
	case r.Vector == nil:
		return ""
	}
	switch apart := distance(cosine(h.Vector, old.Vector)) / usualDistance(h, old, best); {
	case len(old.words) > 0 && hasAll(h.words, old.words) && !r.atLeast(apart, 0.5):
		return updateRestated
	case sharesAny(readText(h.Text).words, wordsOfChange) && !r.atLeast(apart, 0.75):
		return updateChanged
	}
	return ""
}

func isNewer(a, b *hit) bool { return a.at != nil && b.at != nil && a.at.Sub(*b.at) > time.Millisecond }

func usualDistance(h, old *hit, best []*hit) float64 {
	distances := []float64{2 * distance(h.cosine)}
	for _, other := range best {
		if other != h && other != old {
			distances = append(distances, distance(cosine(old.Vector, other.Vector)))
		}
	}
	slices.Sort(distances)
	return (distances[(len(distances)-1)/2] + distances[len(distances)/2]) / 2
}
