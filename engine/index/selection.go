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
		refs = append(refs, r.Ref)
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
		if r, found := x.find(id); found {
			named.Add(r.slot)
		}
	}
	return x.narrow(named, selection.Filter)
}

func (x *Index) rowsIn(set *roaring.Bitmap) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		set.Iterate(func(slot uint32) bool { return yield(x.rows[slot]) })
	}
}

// isSparse reports whether visiting the rows of a set is cheaper than walking a tree of this size.
func isSparse(set *roaring.Bitmap, treeSize int) bool { return size(set)*8 < treeSize }

// narrow returns the slots of within that match, and leaves within as it is.
func (x *Index) narrow(within *roaring.Bitmap, condition filter.Filter) *roaring.Bitmap {
	if condition == nil || within.IsEmpty() {
		return within
	}
	matching := roaring.New()
	switch condition := condition.(type) {
	case filter.All:
		return x.narrowByAll(within, condition)
	case filter.Not:
		return roaring.AndNot(within, x.narrow(within, condition.Filter))
	case filter.Any:
		for _, part := range condition {
			matching.Or(x.narrow(within, part))
		}
	case filter.Exists:
		if f := x.fields[condition.Key]; f != nil {
			f.present.addTo(matching)
		}
	case filter.Equals:
		x.addEqual(matching, condition)
	case filter.Is:
		x.addIdentical(matching, condition)
	case filter.Equivalent:
		x.addPassing(matching, within, x.fields[condition.Key], condition)
	case filter.Range:
		x.addPassing(matching, within, x.fields[condition.Key], condition)
	}
	matching.And(within)
	return matching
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

func (x *Index) addEqual(matching *roaring.Bitmap, equals filter.Equals) {
	f := x.fields[equals.Key]
	if f == nil {
		return
	}
	for _, value := range equals.Values {
		wanted := &term{value: value}
		if t, found := f.values.Get(wanted); found {
			t.addTo(matching)
		}
		if t, found := f.elements.Get(wanted); found && !value.IsArray() {
			t.addTo(matching)
		}
	}
}

func (x *Index) addIdentical(matching *roaring.Bitmap, is filter.Is) {
	f := x.fields[is.Key]
	if f == nil {
		return
	}
	for _, value := range is.Values {
		if t, found := f.values.Get(&term{value: value}); found {
			t.addTo(matching)
		}
	}
}

// A valueTest is a condition whose values cannot be listed, and so cannot be looked up.
type valueTest interface {
	Holds(filter.Value) bool
	Spans() iter.Seq2[filter.Value, filter.Value]
}

func (x *Index) addPassing(matching, within *roaring.Bitmap, f *field, wanted valueTest) {
	switch {
	case f == nil:
	case isSparse(within, f.values.Len()):
		for r := range x.rowsIn(within) {
			if value, _ := r.valueIn(f); value != "" && wanted.Holds(value) {
				matching.Add(r.slot)
			}
		}
	default:
		for from, to := range wanted.Spans() {
			f.values.AscendRange(&term{value: from}, &term{value: to}, func(t *term) bool {
				if wanted.Holds(t.value) {
					t.addTo(matching)
				}
				return true
			})
		}
	}
}
