// Package topk finds the first few of many items without sorting them all.
package topk

import "slices"

// Heap keeps the first k of all that it is offered.
type Heap[T any] struct {
	k       int
	compare func(a, b T) int
	// items is a heap with the last of them on top, once there are k.
	items []T
}

// New returns an empty heap with the order of compare. k must be positive.
func New[T any](k int, compare func(a, b T) int) *Heap[T] {
	return &Heap[T]{k: k, compare: compare}
}

// Offer keeps an item if it is among the first k so far.
func (h *Heap[T]) Offer(item T) {
	if len(h.items) < h.k {
		h.items = append(h.items, item)
		if len(h.items) == h.k {
			for at := h.k/2 - 1; at >= 0; at-- {
				h.sink(at, h.items[at])
			}
		}
	} else if h.compare(item, h.items[0]) < 0 {
		h.sink(0, item)
	}
}

func (h *Heap[T]) sink(at int, item T) {
	for child := 2*at + 1; child < h.k; at, child = child, 2*child+1 {
		if child+1 < h.k && h.compare(h.items[child+1], h.items[child]) > 0 {
			child++
		}
		if h.compare(h.items[child], item) <= 0 {
			break
		}
		h.items[at] = h.items[child]
	}
	h.items[at] = item
}

// Last returns the k-th item, if there are that many.
func (h *Heap[T]) Last() (last T, isFull bool) {
	if len(h.items) < h.k {
		return last, false
	}
	return h.items[0], true
}

// Sorted returns the first k in order. It must be the last call.
func (h *Heap[T]) Sorted() []T {
	slices.SortFunc(h.items, h.compare)
	return h.items
}
