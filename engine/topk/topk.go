// Package topk finds the first few of many items without sorting them all.
package topk

import "slices"

// Leaders keeps the first k of all that it is offered.
type Leaders[T any] struct {
	k       int
	compare func(a, b T) int
	items   []T
	// full means that items[k-1] is the last of k sorted items.
	full bool
}

// New returns leaders by the order of compare. k must be positive.
func New[T any](k int, compare func(a, b T) int) *Leaders[T] {
	return &Leaders[T]{k: k, compare: compare}
}

// Offer keeps an item if it may be among the first k.
func (l *Leaders[T]) Offer(item T) {
	if l.full && l.compare(item, l.items[l.k-1]) > 0 {
		return
	}
	if l.items = append(l.items, item); len(l.items)/2 >= l.k {
		l.items, l.full = l.Sorted(), true
	}
}

// Sorted returns the first k in order.
func (l *Leaders[T]) Sorted() []T {
	slices.SortFunc(l.items, l.compare)
	return l.items[:min(l.k, len(l.items))]
}
