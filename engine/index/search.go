package index

import (
	"cmp"
	"math"
	"strings"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/topk"
)

// Query asks for the K selected documents nearest to a vector. K must be positive.
type Query struct {
	Selection
	Vector []float32
	K      int
	// After, unless it is nil, leaves only the documents that rank after it.
	After *Hit
	// IsExact scores every selected document.
	IsExact bool
}

// Hit is a document found by a Search.
type Hit struct {
	Ref
	Cosine float32
	slot   uint32
}

func compareHits(a, b Hit) int {
	if order := cmp.Compare(b.Cosine, a.Cosine); order != 0 {
		return order
	}
	return strings.Compare(a.ID, b.ID)
}

// VectorSearch is a search under way. It reads the index only when it begins and in Advance, so the
// index may change while the caller reads the vectors that it asks for.
type VectorSearch interface {
	// Advance returns the numbers of the documents whose vectors it must be given next, or none once
	// it is done. It reports false, and the search is void, if a document that matters has changed.
	Advance(vectors [][]float32) (numbers []int64, isCurrent bool)
}

// Search is the VectorSearch for a Query.
type Search struct {
	scan
	ranking ranking
}

func newSearch(guard *changeGuard, vectors *nearest.Vectors, selected []uint64, query Query) *Search {
	s := &Search{ranking: ranking{guard: guard, best: topk.New(query.K, compareHits), after: query.After}}
	s.scan = scan{guard: guard, vectors: vectors.Search(query.Vector, selected, query.IsExact, &s.ranking)}
	s.vectors.Yield = query.Yield
	return s
}

// Hits returns the result of a search that is done, best first and with ties in id order.
func (s *Search) Hits() []Hit { return s.ranking.best.Sorted() }

// A ranking holds the best hits among the rows that the index had when a search began.
type ranking struct {
	guard *changeGuard
	best  *topk.Heap[Hit]
	after *Hit
}

func (r *ranking) Offer(slot uint32, cosine float32, _ []float32) {
	// Most fall short, and their rows need not be read from memory.
	if !r.guard.areUnchanged(slot) || cosine < r.Threshold() {
		return
	}
	hit := Hit{Ref: r.guard.rows.at(slot).ref(), Cosine: cosine, slot: slot}
	if r.after == nil || compareHits(hit, *r.after) > 0 {
		r.best.Offer(hit)
	}
}

func (r *ranking) Threshold() float32 {
	if last, isFull := r.best.Last(); isFull {
		return last.Cosine
	}
	return float32(math.Inf(-1))
}
