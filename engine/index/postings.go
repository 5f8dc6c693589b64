package index

import (
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// maxFew is where a bitmap starts to cost less than a list.
const maxFew = 64

// postings is a set of slots. A bitmap of a few would take hundreds of bytes.
type postings struct {
	few  []uint32
	many *roaring.Bitmap
	len  int
}

// add takes a slot that is not in the set.
func (p *postings) add(slot uint32) {
	p.len++
	if len(p.few) == maxFew {
		p.few, p.many = nil, roaring.BitmapOf(p.few...)
	}
	if p.many != nil {
		p.many.Add(slot)
	} else {
		p.few = append(p.few, slot)
	}
}

// remove takes a slot that is in the set.
func (p *postings) remove(slot uint32) {
	p.len--
	if p.many == nil {
		p.few = trimmed(slices.DeleteFunc(p.few, func(s uint32) bool { return s == slot }))
		return
	}
	p.many.Remove(slot)
	if p.len < maxFew/2 {
		p.few, p.many = p.many.ToArray(), nil
	}
}

func (p postings) contains(slot uint32) bool {
	if p.many != nil {
		return p.many.Contains(slot)
	}
	return slices.Contains(p.few, slot)
}

func (p postings) slots() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		if p.many != nil {
			p.many.Iterate(yield)
		} else {
			slices.Values(p.few)(yield)
		}
	}
}

func (p postings) addTo(set *roaring.Bitmap) {
	if p.many != nil {
		set.Or(p.many)
	} else {
		set.AddMany(p.few)
	}
}

func (p postings) countIn(set *roaring.Bitmap) int {
	if p.many != nil {
		return int(p.many.AndCardinality(set)) //nolint:gosec // at most the number of rows
	}
	count := 0
	for _, slot := range p.few {
		if set.Contains(slot) {
			count++
		}
	}
	return count
}

func (p postings) intersects(set *roaring.Bitmap) bool {
	if p.many != nil {
		return p.many.Intersects(set)
	}
	return slices.ContainsFunc(p.few, set.Contains)
}

func size(set *roaring.Bitmap) int {
	return int(set.GetCardinality()) //nolint:gosec // at most the number of rows
}
