// Package rank puts the candidates of a recall in order. It is pure arithmetic: package index finds the candidates.
// docs/reference/ranking.md explains the score, and how its constants were chosen.
package rank

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/keyword"
)

const (
	// Depth is the least number of candidates that the vector and the words each propose.
	Depth = 32
	// Leaders is how many of the first of each list give context to the documents around them.
	Leaders = 8
)

const (
	// wordsWeight is BM25's part of the relevance. The vector has the rest.
	wordsWeight = 0.4
	// leastDistance is added to every distance, so that a text equal to the query does not make the rest count as 0.
	leastDistance = 0.01
)

// Candidate is a document that may be recalled.
type Candidate struct {
	ID   string
	Slot uint32
	// Cosine is with the query. Unit is the document's own vector, and may be nil if it is far down every list.
	Cosine float32
	Unit   []float32
	Words  keyword.Match
	// Time is zero if the document has none. Number is from 0 to 1.
	Time   time.Time
	Number float64
	// IsLeader marks the first few of each list. Neighbours are the slots stored just before and after a leader.
	IsLeader   bool
	Neighbours []uint32
}

// Weights steer a ranking. Time and Number are against a weight of 1 for relevance.
type Weights struct {
	Time, Number float64
	// HalfLife is the age, in days, at which the boost for time has halved.
	HalfLife float64
	Now      time.Time
}

// Options describes one recall.
type Options struct {
	Weights
	HasVector, HasWords bool
	// TellsOfChange reports whether a candidate's text has a word such as "now" or "moved".
	TellsOfChange func(slot uint32) bool
	// IsAboutOther reports whether a text with some of the query's words is about something else than another.
	IsAboutOther func(terms, than keyword.TermSet) bool
}

// Parts add up to a score.
type Parts struct{ Relevance, Context, Time, Number, Update float64 }

// Hit is a candidate and its score, which is from 0 to 1.
type Hit struct {
	*Candidate
	Score float64
	Parts Parts
}

// Rank returns all of the candidates, best first.
func Rank(candidates []*Candidate, options Options) []Hit {
	var bestCosine float32 = -1
	for _, c := range candidates {
		bestCosine = max(bestCosine, c.Cosine)
	}
	hits := make([]Hit, len(candidates))
	for i, c := range candidates {
		hits[i] = Hit{Candidate: c, Parts: Parts{Relevance: relevance(c, bestCosine, options)}}
	}
	addContext(hits)
	for i := range hits {
		hits[i].addBoosts(options.Weights)
	}
	slices.SortFunc(hits, compare)
	if options.Time > 0 {
		promoteUpdates(hits, options)
	}

	// Relevance is relative to the best match. Scaling by that match's cosine keeps a poor best from scoring 1.
	scale := 1 / (1 + options.Time + options.Number)
	if options.HasVector {
		scale *= (1 + float64(bestCosine)) / 2
	}
	for i := range hits {
		hits[i].scale(scale)
	}
	return hits
}

// relevance is from 0 to 1. It compares distances by their ratio, and not cosines by their difference, because
// the cosines of one model span 0 to 0.8 where another's span 0.7 to 0.9. Their ratios are much the same.
func relevance(c *Candidate, bestCosine float32, options Options) float64 {
	closeness := distance(bestCosine) / distance(c.Cosine)
	switch {
	case !options.HasWords:
		return closeness
	case !options.HasVector:
		return c.Words.Share * c.Words.Factor
	}
	return ((1-wordsWeight)*closeness + wordsWeight*c.Words.Share) * c.Words.Factor
}

func distance(cosine float32) float64 { return 1 - float64(cosine) + leastDistance }

// addBoosts sets the score. Small weights multiply the match, so they lift nothing that is irrelevant.
// Large ones are added to it, so they can outweigh it.
func (h *Hit) addBoosts(w Weights) {
	match := h.Parts.Relevance + h.Parts.Context
	reach := (match + w.Time + w.Number) / (1 + w.Time + w.Number)
	if !h.Time.IsZero() {
		days := max(0, w.Now.Sub(h.Time).Hours()/24)
		h.Parts.Time = reach * w.Time * math.Exp2(-days/w.HalfLife)
	}
	h.Parts.Number = reach * w.Number * h.Number
	h.Score = match + h.Parts.Time + h.Parts.Number
}

func (h *Hit) scale(by float64) {
	h.Score *= by
	p := h.Parts
	h.Parts = Parts{p.Relevance * by, p.Context * by, p.Time * by, p.Number * by, p.Update * by}
}

func compare(a, b Hit) int { return cmp.Or(cmp.Compare(b.Score, a.Score), strings.Compare(a.ID, b.ID)) }
