package index

import (
	"cmp"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/filter"
)

// ValueCount says how many documents have a value, or an array that holds it.
type ValueCount struct {
	Value filter.Value
	Count int
}

// Extent is the least and the greatest of some values.
type Extent struct{ Min, Max filter.Value }

// Summary describes the selected documents.
type Summary struct {
	Count int
	// Values lists, for each key, all of its values in order.
	Values map[string][]ValueCount
	// Extents has each key under which some document has a number or a string.
	Extents map[string]Extent
}

// Summarise counts the selected documents, the values of valueKeys, and the extents of extentKeys.
func (x *Index) Summarise(selection Selection, valueKeys, extentKeys []string) Summary {
	selected := x.selected(selection)
	summary := Summary{Count: size(selected), Values: map[string][]ValueCount{}, Extents: map[string]Extent{}}
	for _, key := range valueKeys {
		summary.Values[key] = x.countValues(selected, x.fields[key])
	}
	for _, key := range extentKeys {
		if extent := x.extent(selected, x.fields[key]); extent.Min != "" {
			summary.Extents[key] = extent
		}
	}
	return summary
}

// DistinctValues is the most that Summarise can list for a key.
func (x *Index) DistinctValues(key string) int {
	if f := x.fields[key]; f != nil {
		return f.values.len + f.elements.len
	}
	return 0
}

func (x *Index) countValues(selected *roaring.Bitmap, f *field) []ValueCount {
	if f == nil {
		return nil
	}
	var counts []ValueCount
	add := func(t *term, count int) {
		if count > 0 && (t.isElement() || !t.value.IsArray()) {
			counts = append(counts, ValueCount{Value: t.value, Count: count})
		}
	}
	if isSparse(selected, f.values.len+f.elements.len) {
		for t, count := range x.termsOf(selected, f) {
			add(t, count)
		}
	} else {
		// The arrays themselves are skipped: most differ, even when they have few elements between them.
		for _, terms := range []iter.Seq[*term]{
			x.ascend(&f.values, "", filter.FirstArray), x.ascend(&f.values, filter.AboveArrays, ""), x.ascend(&f.elements, "", ""),
		} {
			for t := range terms {
				add(t, x.postingsOf(t).countIn(selected))
			}
		}
	}
	return merged(counts)
}

func (x *Index) termsOf(selected *roaring.Bitmap, f *field) map[*term]int {
	counts := map[*term]int{}
	for r := range x.rowsIn(selected) {
		for id := range r.terms() {
			if t := x.terms.at(id); t.fieldID() == f.id {
				counts[t]++
			}
		}
	}
	return counts
}

// merged sorts counts, and adds those of a value that is both on its own and in arrays.
func merged(counts []ValueCount) []ValueCount {
	slices.SortFunc(counts, func(a, b ValueCount) int { return cmp.Compare(a.Value, b.Value) })
	distinct := counts[:0]
	for _, c := range counts {
		if last := len(distinct) - 1; last >= 0 && distinct[last].Value == c.Value {
			distinct[last].Count += c.Count
		} else {
			distinct = append(distinct, c)
		}
	}
	return distinct
}

func (x *Index) extent(selected *roaring.Bitmap, f *field) (extent Extent) {
	switch {
	case f == nil:
	case isSparse(selected, f.values.len):
		for r := range x.rowsIn(selected) {
			if value, ordered := x.valueIn(r, f); ordered {
				extent = Extent{Min: min(cmp.Or(extent.Min, value), value), Max: max(extent.Max, value)}
			}
		}
	default:
		extent = Extent{Min: x.first(f, selected, false), Max: x.first(f, selected, true)}
	}
	return extent
}

func (x *Index) first(f *field, selected *roaring.Bitmap, descending bool) filter.Value {
	for t := range x.walk(f, "", descending) {
		if x.postingsOf(t).countIn(selected) > 0 {
			return t.value
		}
	}
	return ""
}
