package index

import (
	"cmp"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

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

func (x *Index) setUnit(slot uint32, unit []float32) {
	if len(unit) == 0 && int(slot) >= len(x.units) {
		return
	}
	for len(x.units) <= int(slot) {
		x.units = append(x.units, nil)
	}
	x.unitsFootprint += unitFootprint(len(unit)) - unitFootprint(len(x.units[slot]))
	x.units[slot] = unit
}

// Search scans the selected documents and returns the k nearest to query, best first and with
// ties in id order. Unless after is nil, only those that rank after it count. k must be positive.
func (x *Index) Search(query []float32, k int, selection Selection, after *Hit) []Hit {
	unit := vector.Unit(query)
	best := topk.New(k, compareHits)
	for slot := range roaring.Values(x.selected(selection)) {
		if hit := (Hit{Ref: x.rowAt(slot).ref(), Cosine: vector.Cosine(unit, x.units[slot])}); after == nil || compareHits(hit, *after) > 0 {
			best.Offer(hit)
		}
	}
	return best.Sorted()
}
