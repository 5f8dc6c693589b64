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
}

func compareHits(a, b Hit) int {
	if order := cmp.Compare(b.Cosine, a.Cosine); order != 0 {
		return order
	}
	return strings.Compare(a.ID, b.ID)
}

// Search is a query under way. It needs the index to itself, like any reader, only while it advances.
type Search struct {
	ranking
	vectors *nearest.Search
	needed  []uint32
}

// A ranking holds the best hits among the rows that the index had when a search began.
type ranking struct {
	index *Index
	best  *topk.Leaders[Hit]
	after *Hit
	// These two are the index's, from that time.
	changes, newest int64
	isOvertaken     bool
}

// SearchBytes is the most memory that a Search takes, but for its hits.
func (x *Index) SearchBytes() int64 { return nearest.SearchBytes(x.vectors.Slots()) }

// Search begins a query. The result must be closed.
func (x *Index) Search(query Query) *Search {
	s := &Search{ranking: ranking{index: x, best: topk.New(query.K, compareHits), after: query.After, changes: x.changes, newest: x.newest}}
	s.vectors = x.vectors.Search(query.Vector, x.selected(query.Selection).ToDense(), query.IsExact, &s.ranking)
	return s
}

// Advance returns the numbers of the documents whose vectors it must be given next, or none once
// it is done. It reports false, and the search is void, if a document that matters has changed.
func (s *Search) Advance(vectors [][]float32) (numbers []int64, isCurrent bool) {
	if !s.areUnchanged(s.needed...) {
		return nil, false
	}
	if s.needed = s.vectors.Advance(vectors); !s.areUnchanged(s.needed...) {
		return nil, false
	}
	for _, slot := range s.needed {
		numbers = append(numbers, s.index.rows.at(slot).number)
	}
	return numbers, true
}

// Hits returns the result of a search that is done, best first and with ties in id order.
func (s *Search) Hits() []Hit { return s.best.Sorted() }

// Close frees the search's memory.
func (s *Search) Close() { s.vectors.Close() }

func (r *ranking) areUnchanged(slots ...uint32) bool {
	if r.index.changes != r.changes {
		for _, slot := range slots {
			if found := r.index.rowAt(slot); found == nil || found.version > r.newest {
				r.isOvertaken = true
			}
		}
	}
	return !r.isOvertaken
}

func (r *ranking) Offer(slot uint32, cosine float32) {
	// Most fall short, and their rows need not be read from memory.
	if !r.areUnchanged(slot) || cosine < r.Floor() {
		return
	}
	if hit := (Hit{Ref: r.index.rows.at(slot).ref(), Cosine: cosine}); r.after == nil || compareHits(hit, *r.after) > 0 {
		r.best.Offer(hit)
	}
}

func (r *ranking) Floor() float32 {
	if last, isFull := r.best.Last(); isFull {
		return last.Cosine
	}
	return float32(math.Inf(-1))
}
