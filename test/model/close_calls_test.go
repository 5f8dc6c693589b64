package model

import (
	"cmp"
	"math"
	"slices"
)

// scoreTolerance allows for the engine's float32. A cosine is off by about 2e-7, and is divided by a distance that
// may be as small as 0.01.
const scoreTolerance = 5e-5

// closeCalls makes the model's comparisons, and notes whether rounding could have turned one of them.
// Such a comparison can change who leads or who corrects whom, so no tolerance on the scores would cover it.
type closeCalls struct {
	// margin is the relative difference below which two values may be in either order.
	margin   float64
	happened bool
}

func (c *closeCalls) areNear(a, b float64) bool {
	return math.Abs(a-b) <= c.margin*max(math.Abs(a), math.Abs(b))+tolerance
}

func (c *closeCalls) atLeast(value, bound float64) bool {
	c.happened = c.happened || c.areNear(value, bound)
	return value >= bound
}

// A measure orders hits, highest first.
type measure struct {
	value func(*hit) float64
	// areTwins is true if two values come from the same inputs. They then round alike, and must be in id order.
	areTwins func(a, b *hit) bool
}

var (
	byWords = measure{
		func(h *hit) float64 { return h.bm25 * h.factor },
		func(a, b *hit) bool { return slices.Equal(a.addends, b.addends) && a.factor == b.factor },
	}
	// A recall's vector is zero or has no round values. So two cosines are equal only if they are zero, or if the
	// documents have one direction.
	byCosine = measure{
		func(h *hit) float64 { return h.cosine },
		func(a, b *hit) bool { return a.cosine == b.cosine },
	}
	byScore = measure{
		func(h *hit) float64 { return h.score },
		func(a, b *hit) bool {
			sameAge := a.boosts.Time == 0 || (b.at != nil && a.at.Equal(*b.at))
			return byWords.areTwins(a, b) && byCosine.areTwins(a, b) && a.boosts == b.boosts && sameAge
		},
	}
)

// best returns the first n, with ties in id order.
func (c *closeCalls) best(n int, hits []*hit, m measure) []*hit {
	hits = slices.SortedFunc(slices.Values(hits), func(a, b *hit) int {
		return cmp.Or(cmp.Compare(m.value(b), m.value(a)), cmp.Compare(a.ID, b.ID))
	})
	n = min(n, len(hits))
	for i, h := range hits[:n] {
		for _, lower := range hits[i+1:] {
			if !c.areNear(m.value(h), m.value(lower)) {
				break
			}
			c.happened = c.happened || !m.areTwins(h, lower)
		}
	}
	return hits[:n]
}
