package index

import (
	"cmp"
	"math"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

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

// Search is a query under way. It reads the index only when it begins and in Advance, so the
// index may change while the caller reads the vectors that it asks for.
type Search struct {
	ranking
	vectors *nearest.Search
	needed  []uint32
}

func newSearch(rows *rowTable, vectors *nearest.Vectors, selected *roaring.Bitmap, query Query) *Search {
	s := &Search{ranking: ranking{
		rows: rows, best: topk.New(query.K, compareHits), after: query.After,
		changes: rows.changes, newest: rows.newest,
	}}
	s.vectors = vectors.Search(query.Vector, selected.ToDense(), query.IsExact, &s.ranking)
	return s
}

// Advance returns the numbers of the documents whose vectors it must be given next, or none once
// it is done. It reports false, and the search is void, if a document that matters has changed.
func (s *Search) Advance(vectors [][]float32) (numbers []int64, isCurrent bool) {
	if !s.areUnchanged(s.needed...) {
		return nil, false
	}
	s.needed = s.vectors.Advance(vectors)
	if !s.areUnchanged(s.needed...) {
		return nil, false
	}
	for _, slot := range s.needed {
		numbers = append(numbers, s.rows.at(slot).number)
	}
	return numbers, true
}

// Hits returns the result of a search that is done, best first and with ties in id order.
func (s *Search) Hits() []Hit { return s.best.Sorted() }

// Close frees the search's memory.
func (s *Search) Close() { s.vectors.Close() }

// A ranking holds the best hits among the rows that the index had when a search began.
type ranking struct {
	rows  *rowTable
	best  *topk.Heap[Hit]
	after *Hit
	// changes and newest are the table's, from that time.
	changes, newest int64
	// hasConflict means that the search has met a row that has changed since.
	hasConflict bool
}

func (r *ranking) areUnchanged(slots ...uint32) bool {
	if r.rows.changes != r.changes {
		for _, slot := range slots {
			if found := r.rows.atOrNil(slot); found == nil || found.version > r.newest {
				r.hasConflict = true
			}
		}
	}
	return !r.hasConflict
}

func (r *ranking) Offer(slot uint32, cosine float32) {
	// Most fall short, and their rows need not be read from memory.
	if !r.areUnchanged(slot) || cosine < r.Threshold() {
		return
	}
	hit := Hit{Ref: r.rows.at(slot).ref(), Cosine: cosine}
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
