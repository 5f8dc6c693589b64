package index

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// A neighbourFinder finds the selected documents that were first stored just before and just after another.
//
// It walks the table from that document. If the selected ones are few and far between, as one end user's are, it sorts
// them instead, so that the cost does not grow with the rest. The table must not change while it is in use.
type neighbourFinder struct {
	rows     *rowTable
	selected []uint64
	// steps is how far it may still walk before sorting is cheaper.
	steps int
	// sorted is nil until then.
	sorted []uint32
}

func newNeighbourFinder(rows *rowTable, selected []uint64) neighbourFinder {
	const stepsPerSorted = 8
	n := neighbourFinder{rows: rows, selected: selected}
	for _, word := range selected {
		n.steps += stepsPerSorted * bits.OnesCount64(word)
	}
	return n
}

func (n *neighbourFinder) of(slot uint32) []uint32 {
	number := n.rows.at(slot).number
	if n.sorted == nil {
		at, _ := n.rows.placeOfNumber(number)
		if found := n.walk(slot, n.rows.byNumber.before(at), n.rows.byNumber.from(at)); n.steps >= 0 {
			return found
		}
		n.sort()
	}
	at, _ := slices.BinarySearchFunc(n.sorted, number, func(other uint32, number int64) int {
		return cmp.Compare(n.rows.at(other).number, number)
	})
	return slices.Concat(n.sorted[max(0, at-1):at], n.sorted[min(at+1, len(n.sorted)):min(at+2, len(n.sorted))])
}

func (n *neighbourFinder) walk(slot uint32, sides ...iter.Seq[uint32]) (found []uint32) {
	for _, side := range sides {
		for other := range side {
			n.steps--
			if n.steps < 0 {
				return nil
			}
			if other != slot && int(other/64) < len(n.selected) && n.selected[other/64]>>(other%64)&1 != 0 {
				found = append(found, other)
				break
			}
		}
	}
	return found
}

// sort leaves out the rows that have been removed since they were selected.
func (n *neighbourFinder) sort() {
	n.sorted = roaring.And(roaring.FromDense(n.selected, false), n.rows.live).ToArray()
	slices.SortFunc(n.sorted, func(a, b uint32) int { return cmp.Compare(n.rows.at(a).number, n.rows.at(b).number) })
}
