package index

import (
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/btree"

	"crewmemory.dev/warm-operator/engine/filter"
)

// A field is one metadata key. It lasts as long as some row has the key.
type field struct {
	key     string
	present postings
	// values holds what rows have under the key, and elements what their arrays hold.
	values, elements *btree.BTreeG[*term]
}

// A term is one value of a field, with the rows that have it.
type term struct {
	value     filter.Value
	field     *field
	isElement bool
	postings
}

func (f *field) tree(elements bool) *btree.BTreeG[*term] {
	if elements {
		return f.elements
	}
	return f.values
}

// valueIn returns what the row has under a field, which is empty for nothing, and whether that has an order.
func (r *row) valueIn(f *field) (filter.Value, bool) {
	for _, t := range r.terms {
		if t.field == f && !t.isElement {
			return t.value, t.value.IsOrdered()
		}
	}
	return "", false
}

func (x *Index) post(r *row, fields []filter.Field) {
	count := len(fields)
	for _, member := range fields {
		count += len(member.Elements)
	}
	r.terms = make([]*term, 0, count)
	for _, member := range fields {
		f := x.fields[member.Key]
		if f == nil {
			f = &field{key: member.Key, values: x.newTree(), elements: x.newTree()}
			x.fields[f.key] = f
			x.footprint += fieldFootprint(f.key)
		}
		f.present.add(r.slot)
		x.postTerm(r, &term{value: member.Value, field: f})
		for _, element := range member.Elements {
			x.postTerm(r, &term{value: element, field: f, isElement: true})
		}
	}
}

func (x *Index) newTree() *btree.BTreeG[*term] {
	return btree.NewWithFreeListG(treeDegree, func(a, b *term) bool { return a.value < b.value }, x.spareNodes)
}

func (x *Index) postTerm(r *row, t *term) {
	tree := t.field.tree(t.isElement)
	if known, found := tree.Get(t); found {
		t = known
	} else {
		tree.ReplaceOrInsert(t)
		x.footprint += termFootprint(t.value)
	}
	t.add(r.slot)
	r.terms = append(r.terms, t)
	x.footprint += postingFootprint
}

func (x *Index) unpost(r *row) {
	for _, t := range r.terms {
		x.footprint -= postingFootprint
		if t.remove(r.slot); t.len() == 0 {
			t.field.tree(t.isElement).Delete(t)
			x.footprint -= termFootprint(t.value)
		}
		if t.isElement {
			continue
		}
		if t.field.present.remove(r.slot); t.field.present.len() == 0 {
			delete(x.fields, t.field.key)
			x.footprint -= fieldFootprint(t.field.key)
		}
	}
}

// maxFew is where a bitmap starts to cost less than a list.
const maxFew = 64

// postings is a set of slots. Most values, such as ids and times, belong to a single row,
// for which a bitmap would take hundreds of bytes.
type postings struct {
	few  []uint32
	many *roaring.Bitmap
}

func (p *postings) add(slot uint32) {
	if len(p.few) == maxFew {
		p.few, p.many = nil, roaring.BitmapOf(p.few...)
	}
	if p.many != nil {
		p.many.Add(slot)
	} else {
		p.few = append(p.few, slot)
	}
}

func (p *postings) remove(slot uint32) {
	if p.many == nil {
		p.few = slices.DeleteFunc(p.few, func(s uint32) bool { return s == slot })
	} else if p.many.Remove(slot); p.len() < maxFew/2 {
		p.few, p.many = p.many.ToArray(), nil
	}
}

func (p *postings) len() int {
	if p.many != nil {
		return size(p.many)
	}
	return len(p.few)
}

func (p *postings) slots() iter.Seq[uint32] {
	if p.many != nil {
		return roaring.Values(p.many)
	}
	return slices.Values(p.few)
}

func (p *postings) addTo(set *roaring.Bitmap) {
	if p.many != nil {
		set.Or(p.many)
	} else {
		set.AddMany(p.few)
	}
}

func (p *postings) countIn(set *roaring.Bitmap) int {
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

func size(set *roaring.Bitmap) int {
	return int(set.GetCardinality()) //nolint:gosec // at most the number of rows
}
