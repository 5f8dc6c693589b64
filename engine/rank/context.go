package rank

import (
	"math"
	"slices"
	"time"
)

const (
	// episode is how close in time two documents must be to belong together, as the facts drawn from one task do.
	episode = 5 * time.Minute
	// contextWeight applies twice: to the best leader of an episode, and to the best that is a neighbour.
	// It is below a half, so context never lifts a document above the one that gives it.
	contextWeight = 0.4
)

// addContext lifts the documents around a good match. An answer often follows the text that has the question's words.
func addContext(hits []Hit) {
	var leaders []*Hit
	for i := range hits {
		if hits[i].IsLeader && !hits[i].Time.IsZero() {
			leaders = append(leaders, &hits[i])
		}
	}
	for i := range hits {
		h := &hits[i]
		var ofEpisode, ofNeighbour float64
		for _, leader := range leaders {
			if h.Time.IsZero() || leader.Time.Sub(h.Time).Abs() > episode {
				continue
			}
			ofEpisode = max(ofEpisode, leader.Parts.Relevance)
			if slices.Contains(leader.Neighbours, h.Slot) {
				ofNeighbour = max(ofNeighbour, leader.Parts.Relevance)
			}
		}
		h.Parts.Context = lift(h.Parts.Relevance, ofEpisode) + lift(h.Parts.Relevance, ofNeighbour)
	}
}

// lift closes a part of the gap to a leader. That part is smaller for a document that has little to do with the query.
func lift(own, leader float64) float64 {
	if leader <= own {
		return 0
	}
	return contextWeight * (leader - own) * math.Sqrt(own/leader)
}
