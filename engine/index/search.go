package index

import (
	"cmp"
	"strings"

	"crewmemory.dev/warm-operator/engine/topk"
	"crewmemory.dev/warm-operator/engine/vector"
)

// Hit is a document found by Search.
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

// Search scans the selected documents and returns the k nearest to query, best first and with
// ties in id order. Unless after is nil, only those that rank after it count. k must be positive.
func (x *Index) Search(query []float32, k int, selection Selection, after *Hit) []Hit {
	unit := vector.Unit(query)
	best := topk.New(k, compareHits)
	for r := range x.rowsIn(x.selected(selection)) {
		if hit := (Hit{Ref: r.Ref, Cosine: vector.Cosine(unit, r.unit)}); after == nil || compareHits(hit, *after) > 0 {
			best.Offer(hit)
		}
	}
	return best.Sorted()
}
