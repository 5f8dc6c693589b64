// Package topk finds the first few of many items without sorting them all.
package topk

import "slices"

// Leaders keeps the first k of all that it is offered.
type Leaders[T any] struct {
	k       int
	compare func(a, b T) int
	// items is a heap with the last of them on top, once there are k.
	items []T
}

// New returns leaders by the order of compare. k must be positive.
func New[T any](k int, compare func(a, b T) int) *Leaders[T] {
	return &Leaders[T]{k: k, compare: compare}
}

// Offer keeps an item if it is among the first k so far.
func (l *Leaders[T]) Offer(item T) {
	if len(l.items) < l.k {
		if l.items = append(l.items, item); len(l.items) == l.k {
			for at := l.k/2 - 1; at >= 0; at-- {
				l.sink(at, l.items[at])
			}
		}
	} else if l.compare(item, l.items[0]) < 0 {
		l.sink(0, item)
	}
}

func (l *Leaders[T]) sink(at int, item T) {
	for child := 2*at + 1; child < l.k; at, child = child, 2*child+1 {
		if child+1 < l.k && l.compare(l.items[child+1], l.items[child]) > 0 {
			child++
		}
		if l.compare(l.items[child], item) <= 0 {
			break
		}
		l.items[at] = l.items[child]
	}
	l.items[at] = item
}

// Last returns the k-th item, if there are that many.
func (l *Leaders[T]) Last() (last T, isFull bool) {
	if len(l.items) < l.k {
		return last, false
	}
	return l.items[0], true
}

// Sorted returns the first k in order. It must be the last call.
func (l *Leaders[T]) Sorted() []T {
	slices.SortFunc(l.items, l.compare)
	return l.items
}
