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

// Search scans the selected documents and returns the k nearest to query, best
// first and with ties in id order. k must be positive.
func (x *Index) Search(query []float32, k int, selection Selection) []Hit {
	unit := vector.Unit(query)
	best := topk.New(k, func(a, b Hit) int {
		if order := cmp.Compare(b.Cosine, a.Cosine); order != 0 {
			return order
		}
		return strings.Compare(a.ID, b.ID)
	})
	for r := range x.rowsIn(x.selected(selection)) {
		best.Offer(Hit{Ref: r.Ref, Cosine: vector.Cosine(unit, r.unit)})
	}
	return best.Sorted()
}
