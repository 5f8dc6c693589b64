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

// A summariser describes the metadata of the selected rows.
type summariser struct {
	rows     *rowTable
	metadata *metadataIndex
	selected *roaring.Bitmap
}

func (s summariser) summarise(valueKeys, extentKeys []string) Summary {
	summary := Summary{Count: size(s.selected), Values: map[string][]ValueCount{}, Extents: map[string]Extent{}}
	for _, key := range valueKeys {
		summary.Values[key] = s.countValues(s.metadata.fields[key])
	}
	for _, key := range extentKeys {
		if extent := s.extent(s.metadata.fields[key]); extent.Min != "" {
			summary.Extents[key] = extent
		}
	}
	return summary
}

func (s summariser) countValues(f *field) []ValueCount {
	if f == nil {
		return nil
	}
	var counts []ValueCount
	add := func(t *term, count int) {
		if count > 0 && (t.isElement() || !t.value.IsArray()) {
			counts = append(counts, ValueCount{Value: t.value, Count: count})
		}
	}
	if isSparse(s.selected, f.values.len+f.elements.len) {
		for t, count := range s.termsOf(f) {
			add(t, count)
		}
	} else {
		// The arrays themselves are skipped: most differ, even when they have few elements between them.
		for _, terms := range []iter.Seq[*term]{
			s.metadata.ascend(&f.values, "", filter.FirstArray),
			s.metadata.ascend(&f.values, filter.AboveArrays, ""),
			s.metadata.ascend(&f.elements, "", ""),
		} {
			for t := range terms {
				add(t, s.metadata.postingsOf(t).countIn(s.selected))
			}
		}
	}
	return merged(counts)
}

func (s summariser) termsOf(f *field) map[*term]int {
	counts := map[*term]int{}
	for r := range s.rows.in(s.selected) {
		for id := range r.terms() {
			if t := s.metadata.terms.at(id); t.fieldID() == f.id {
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

func (s summariser) extent(f *field) (extent Extent) {
	switch {
	case f == nil:
	case isSparse(s.selected, f.values.len):
		for r := range s.rows.in(s.selected) {
			if value, ordered := s.metadata.valueIn(r, f); ordered {
				extent = Extent{Min: min(cmp.Or(extent.Min, value), value), Max: max(extent.Max, value)}
			}
		}
	default:
		extent = Extent{Min: s.first(f, false), Max: s.first(f, true)}
	}
	return extent
}

func (s summariser) first(f *field, descending bool) filter.Value {
	for t := range s.metadata.walk(f, "", descending) {
		if s.metadata.postingsOf(t).countIn(s.selected) > 0 {
			return t.value
		}
	}
	return ""
}
