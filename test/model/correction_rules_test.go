package model

import (
	"slices"
	"strings"
	"time"
)

// This file states "Corrections" of docs/reference/ranking.md.

var wordsOfChange = []string{"now", "moved", "correction"}

// moveCorrections reorders the best hits. It seeks no updates for a hit that it has moved.
func (r ranking) moveCorrections(best []*hit) {
	checked := 0
	for _, old := range slices.Clone(best) {
		if old.correction != "" || checked == 3 {
			continue
		}
		isBest := checked == 0
		checked++
		for range 2 {
			at, from := slices.Index(best, old), -1
			for i := at + 1; i < len(best); i++ {
				if r.updates(best[i], old, isBest, best) != "" && (from < 0 || isNewer(best[i], best[from])) {
					from = i
				}
			}
			if from < 0 {
				break
			}
			h := best[from]
			h.correction = r.updates(h, old, isBest, best)
			h.boosts.Update, h.score = old.score-h.score, old.score
			copy(best[at+1:], best[at:from])
			best[at] = h
		}
	}
}

// updates returns the rule by which h updates old, or "".
func (r ranking) updates(h, old *hit, isBest bool, best []*hit) string {
	switch {
	case !isNewer(h, old), !r.atLeast(h.relevance/old.relevance, 0.35), r.isAboutOther(h, old),
		(old.number-h.number)*r.numberWeight() > r.timeWeight():
		return ""
	case isBest && r.atLeast(h.relevance/old.relevance, 0.97):
		return updateAsRelevant
	case cosine(r.Vector, r.Vector) == 0, !h.isCompared, !old.isCompared:
		return ""
	}
	between := distance(cosine(h.Vector, old.Vector))
	isFurther := func(other *hit) bool {
		return other == old || other == h || !other.isCompared ||
			r.atLeast(distance(cosine(other.Vector, old.Vector)), between)
	}
	tellsOfChange := hasFormOfAny(readText(h.Text).words, wordsOfChange)
	switch apart := between / usualDistance(h, old, best); {
	case len(old.words) > 0 && hasAll(h.words, old.words) && !r.atLeast(apart, 0.5):
		return updateRestated
	case tellsOfChange && (!r.atLeast(apart, 0.5) || (!r.atLeast(apart, 0.65) && every(best, isFurther))):
		return updateChanged
	}
	return ""
}

func (r ranking) isAboutOther(h, old *hit) bool {
	lacked, shared := map[string]bool{}, map[string]bool{}
	for _, t := range r.terms {
		if !slices.Contains(old.words, t.label()) {
			continue
		}
		isHeld := slices.Contains(h.words, t.label())
		if !isHeld && (t.isName || t.isCapitalised) {
			return true
		}
		lacked[t.stem], shared[t.stem] = !isHeld, isHeld && !t.isName
	}
	return slices.ContainsFunc(r.terms, func(t weighedTerm) bool {
		first, next, isPair := strings.Cut(t.stem, " ")
		return isPair && lacked[stem(first)] && shared[stem(next)]
	})
}

func isNewer(a, b *hit) bool { return a.at != nil && b.at != nil && a.at.Sub(*b.at) > time.Millisecond }

func usualDistance(h, old *hit, best []*hit) float64 {
	distances := []float64{3 * distance(h.cosine)}
	for _, other := range best {
		if other != h && other != old && other.isCompared {
			distances = append(distances, distance(cosine(old.Vector, other.Vector)))
		}
	}
	slices.Sort(distances)
	return (distances[(len(distances)-1)/2] + distances[len(distances)/2]) / 2
}
