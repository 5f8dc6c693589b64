package index

import (
	"iter"
	"slices"
)

const maxBlockLen = 256

// A sortedList holds indexes into some table, in an order that only its user knows. Each
// block's capacity follows its length, so its size does not depend on the order of insertion.
type sortedList struct {
	blocks [][]uint32 // none is empty
	len    int
}

// A place is that of an item, or the one after the last. It lasts until the list changes.
type place struct{ block, offset int }

// search returns the place of the first item that is not below a target, and whether it equals
// it. compare gives the order of an item against the target.
func (l *sortedList) search(compare func(item uint32) int) (at place, found bool) {
	if l.len == 0 {
		return place{}, false
	}
	// The last item is tried first, since numbers and times mostly come in ascending order.
	low, high := 0, len(l.blocks)-1
	last := len(l.blocks[high]) - 1
	if order := compare(l.blocks[high][last]); order < 0 {
		return place{high, last + 1}, false
	} else if order == 0 {
		return place{high, last}, true
	}
	for low < high {
		if middle := (low + high + 1) / 2; compare(l.blocks[middle][0]) <= 0 {
			low = middle
		} else {
			high = middle - 1
		}
	}
	block := l.blocks[low]
	from, to := 0, len(block)
	for from < to {
		middle := (from + to) / 2
		switch order := compare(block[middle]); {
		case order < 0:
			from = middle + 1
		case order > 0:
			to = middle
		default:
			return place{low, middle}, true
		}
	}
	if from == len(block) {
		return place{low + 1, 0}, false
	}
	return place{low, from}, false
}

func (l *sortedList) item(at place) uint32 { return l.blocks[at.block][at.offset] }

func (l *sortedList) insert(at place, item uint32) {
	l.len++
	if l.len == 1 {
		l.blocks = [][]uint32{{item}}
		return
	}
	block := l.blocks[at.block]
	if len(block) == cap(block) {
		block = reallocated(block)
	}
	block = slices.Insert(block, at.offset, item)
	if half := len(block) / 2; len(block) > maxBlockLen {
		l.blocks = slices.Insert(l.blocks, at.block+1, reallocated(block[half:]))
		block = reallocated(block[:half])
	}
	l.blocks[at.block] = block
}

func (l *sortedList) remove(at place) {
	l.len--
	l.blocks[at.block] = trimmed(slices.Delete(l.blocks[at.block], at.offset, at.offset+1))
	if len(l.blocks[at.block]) == 0 {
		l.blocks = slices.Delete(l.blocks, at.block, at.block+1)
	} else {
		l.joinIfSmall(at.block)
	}
	l.joinIfSmall(at.block - 1)
	if cap(l.blocks) > 2*len(l.blocks) {
		l.blocks = append([][]uint32(nil), l.blocks...)
	}
}

// joinIfSmall joins a block and the next.
func (l *sortedList) joinIfSmall(block int) {
	next := block + 1
	if block >= 0 && next < len(l.blocks) && len(l.blocks[block])+len(l.blocks[next]) <= maxBlockLen/2 {
		l.blocks[block] = slices.Concat(l.blocks[block], l.blocks[next])
		l.blocks = slices.Delete(l.blocks, next, next+1)
	}
}

// from yields the item at a place and those after it.
func (l *sortedList) from(at place) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for block, offset := at.block, at.offset; block < len(l.blocks); block, offset = block+1, 0 {
			for _, item := range l.blocks[block][offset:] {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// before yields the items before a place, last first.
func (l *sortedList) before(at place) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for block := min(at.block, len(l.blocks)-1); block >= 0; block-- {
			items := l.blocks[block]
			if block == at.block {
				items = items[:at.offset]
			}
			for _, item := range slices.Backward(items) {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// reallocated copies items with an eighth to spare, where append would double.
func reallocated(items []uint32) []uint32 {
	return append(slices.Grow([]uint32(nil), len(items)+len(items)/8+1), items...)
}

// trimmed gives back the room that removals have left.
func trimmed(items []uint32) []uint32 {
	if cap(items) > len(items)*3/2+4 {
		return reallocated(items)
	}
	return items
}
