package keyword

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/topk"
)

// The parameters of BM25.
const (
	k1 = 1.2  // how slowly repeats of a term stop counting
	b  = 0.75 // how much length counts against a text
)

// Query is the distinct terms of what a person typed.
type Query struct {
	terms []string // sorted, so that the order of words cannot change how a score rounds
}

// ParseQuery reads words only, never syntax: quotes, -, *, AND and : are not operators.
func ParseQuery(text string) Query {
	distinct := slices.Compact(slices.Sorted(queryTerms(text)))
	for i, term := range distinct {
		distinct[i] = strings.Clone(term) // An index from NewFor must not hold on to text.
	}
	return Query{terms: distinct}
}

// IsEmpty reports whether the query has no terms, and so matches nothing.
func (q Query) IsEmpty() bool { return len(q.terms) == 0 }

// Hit is an entry that matched. Its score is above zero, and higher is better.
type Hit struct {
	ID    string
	Score float64
}

// Search returns up to k entries that hold any term of q: best first, ties by ascending id.
func (x *Index) Search(q Query, k int) []Hit { return x.SearchAmong(q, k, nil) }

// SearchAmong is Search among the entries with these ids, or all if that is nil. Their scores are the same.
func (x *Index) SearchAmong(q Query, k int, ids map[string]bool) []Hit {
	if q.IsEmpty() || k <= 0 {
		return nil
	}
	best := topk.New(k, byRank)
	for slot, score := range x.scoresBySlot(q) {
		if score != 0 && (ids == nil || ids[x.entries[slot].id]) {
			best.Offer(Hit{ID: x.entries[slot].id, Score: score})
		}
	}
	return best.Sorted()
}

// Scores yields the number and score of each entry that holds any term of q, last put
// first. The index must not change until they have been read.
func (x *Index) Scores(q Query) iter.Seq2[int64, float64] {
	scores := x.scoresBySlot(q)
	return func(yield func(int64, float64) bool) {
		for slot, score := range slices.Backward(scores) {
			if score != 0 && !yield(x.entries[slot].number, score) {
				return
			}
		}
	}
}

func (x *Index) scoresBySlot(q Query) []float64 {
	scores := make([]float64, len(x.entries))
	for _, term := range q.terms {
		if list := x.lists[term]; list != nil {
			x.addScores(scores, list)
		}
	}
	return scores
}

func (x *Index) addScores(scores []float64, list *postingList) {
	var holders float64
	for slot := range list.all() {
		if x.entries[slot].live() {
			holders++
		}
	}
	total := float64(len(x.slots))
	idf := math.Log1p((total - holders + 0.5) / (holders + 0.5))
	lengthCost := k1 * b * total / float64(x.totalLength)
	for slot, count := range list.all() {
		if e := x.entries[slot]; e.live() {
			// The outer conversion stops a fused multiply and add, which rounds differently.
			damping := k1*(1-b) + float64(lengthCost*float64(e.length))
			scores[slot] += idf * (k1 + 1) * float64(count) / (float64(count) + damping)
		}
	}
}

func byRank(x, y Hit) int {
	if x.Score != y.Score {
		return cmp.Compare(y.Score, x.Score)
	}
	return strings.Compare(x.ID, y.ID)
}
