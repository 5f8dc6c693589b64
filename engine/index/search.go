package index

import (
	"cmp"
	"slices"
	"strings"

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
	best := leaders[Hit]{keep: k, compare: func(a, b Hit) int {
		if order := cmp.Compare(b.Cosine, a.Cosine); order != 0 {
			return order
		}
		return strings.Compare(a.ID, b.ID)
	}}
	for r := range x.rowsIn(x.selected(selection)) {
		best.offer(Hit{Ref: r.Ref, Cosine: vector.Cosine(unit, r.unit)})
	}
	return best.sorted()
}

// leaders keeps the first few of all that it is offered.
type leaders[T any] struct {
	keep    int
	compare func(a, b T) int
	items   []T
	// full means that items[keep-1] is the last of keep sorted items.
	full bool
}

func (l *leaders[T]) offer(item T) {
	if l.full && l.compare(item, l.items[l.keep-1]) > 0 {
		return
	}
	if l.items = append(l.items, item); len(l.items)/2 >= l.keep {
		l.items, l.full = l.sorted(), true
	}
}

func (l *leaders[T]) sorted() []T {
	slices.SortFunc(l.items, l.compare)
	return l.items[:min(l.keep, len(l.items))]
}
