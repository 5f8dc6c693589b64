package index

import (
	"iter"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/filter"
)

// Selection picks the documents that match Filter and, unless IDs is nil, have one of IDs.
type Selection struct {
	Filter filter.Filter
	IDs    []string
}

// Selected returns the selected documents, in no order.
func (x *Index) Selected(selection Selection) []Ref {
	selected := x.selected(selection)
	refs := make([]Ref, 0, size(selected))
	for r := range x.rowsIn(selected) {
		refs = append(refs, r.ref())
	}
	return refs
}

// selected returns slots. Like every result of narrow, it may be the index's own bitmap.
func (x *Index) selected(selection Selection) *roaring.Bitmap {
	if selection.IDs == nil {
		return x.narrow(x.live, selection.Filter)
	}
	named := roaring.New()
	for _, id := range selection.IDs {
		if slot, found := x.find(id); found {
			named.Add(slot)
		}
	}
	return x.narrow(named, selection.Filter)
}

func (x *Index) rowsIn(set *roaring.Bitmap) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		set.Iterate(func(slot uint32) bool { return yield(x.rows.at(slot)) })
	}
}

// isSparse reports whether visiting the rows of a set is cheaper than walking a list of this length.
func isSparse(set *roaring.Bitmap, listLen int) bool { return size(set)*8 < listLen }

// narrow returns the slots of within that match, and leaves within as it is.
func (x *Index) narrow(within *roaring.Bitmap, condition filter.Filter) *roaring.Bitmap {
	if condition == nil || within.IsEmpty() {
		return within
	}
	switch condition := condition.(type) {
	case filter.All:
		return x.narrowByAll(within, condition)
	case filter.Any:
		matching := roaring.New()
		for _, part := range condition {
			matching.Or(x.narrow(within, part))
		}
		return matching
	case filter.Not:
		if excluded := x.narrow(within, condition.Filter); !excluded.IsEmpty() {
			return roaring.AndNot(within, excluded)
		}
		return within
	case filter.Exists:
		if f := x.fields[condition.Key]; f != nil {
			return x.narrowToSets(within, f.present)
		}
	case filter.Equals:
		return x.narrowToSets(within, x.setsOf(condition.Key, condition.Values, true)...)
	case filter.Is:
		return x.narrowToSets(within, x.setsOf(condition.Key, condition.Values, false)...)
	case filter.Equivalent:
		return x.narrowByTest(within, x.fields[condition.Key], condition)
	case filter.Range:
		return x.narrowByTest(within, x.fields[condition.Key], condition)
	}
	return roaring.New()
}

// narrowByAll leaves value tests until last, as they alone get cheaper with fewer rows.
func (x *Index) narrowByAll(within *roaring.Bitmap, all filter.All) *roaring.Bitmap {
	for _, tests := range []bool{false, true} {
		for _, part := range all {
			if _, isTest := part.(valueTest); isTest == tests {
				within = x.narrow(within, part)
			}
		}
	}
	return within
}

// setsOf returns the postings of those of the values that some row has under a key.
func (x *Index) setsOf(key string, values []filter.Value, inArraysToo bool) (sets []postings) {
	f := x.fields[key]
	if f == nil {
		return nil
	}
	add := func(list *sortedList, value filter.Value) {
		if set := x.postingsOfValue(list, value); set.len > 0 {
			sets = append(sets, set)
		}
	}
	for _, value := range values {
		if add(&f.values, value); inArraysToo && !value.IsArray() {
			add(&f.elements, value)
		}
	}
	return sets
}

// narrowToSets returns the slots of within that are in any of the sets. The conditions of a
// usual search each name one set, often of every row, and for those it copies nothing.
func (x *Index) narrowToSets(within *roaring.Bitmap, sets ...postings) *roaring.Bitmap {
	if len(sets) == 1 {
		switch only := sets[0]; {
		case only.len == x.Len():
			return within
		case only.many != nil && within == x.live:
			return only.many
		case only.many != nil:
			return roaring.And(within, only.many)
		}
	}
	matching := roaring.New()
	for _, set := range sets {
		set.addTo(matching)
	}
	matching.And(within)
	return matching
}

// A valueTest is a condition whose values cannot be listed, and so cannot be looked up.
type valueTest interface {
	Holds(filter.Value) bool
	Spans() iter.Seq2[filter.Value, filter.Value]
}

func (x *Index) narrowByTest(within *roaring.Bitmap, f *field, wanted valueTest) *roaring.Bitmap {
	matching := roaring.New()
	switch {
	case f == nil:
	case isSparse(within, f.values.len):
		for slot := range roaring.Values(within) {
			if value, _ := x.valueIn(x.rows.at(slot), f); value != "" && wanted.Holds(value) {
				matching.Add(slot)
			}
		}
	default:
		for from, to := range wanted.Spans() {
			for t := range x.ascend(&f.values, from, to) {
				if wanted.Holds(t.value) {
					x.postingsOf(t).addTo(matching)
				}
			}
		}
		matching.And(within)
	}
	return matching
}
