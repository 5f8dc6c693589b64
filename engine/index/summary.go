package index

import (
	"cmp"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/filter"
)

// Aggregation asks about the metadata of the selected documents.
type Aggregation struct {
	Selection
	// ValueKeys are the keys whose values are counted, and ExtentKeys those whose least and greatest are found.
	ValueKeys, ExtentKeys []string
	// ChildrenOf is nil if no children are wanted.
	ChildrenOf *Parent
}

// ValueCount says how many documents have a value, or an array that holds it.
type ValueCount struct {
	Value filter.Value
	Count int
}

// Extent is the least and the greatest of some values.
type Extent struct{ Min, Max filter.Value }

// Summary is the answer to an Aggregation.
type Summary struct {
	Count int
	// Values lists, for each key, all of its values in order.
	Values map[string][]ValueCount
	// Extents has each key under which some document has a number or a string.
	Extents map[string]Extent
	// Children are the distinct segments that follow the parent, in order.
	Children []string
}

// valueCountFootprint covers a value's place in a growing list, and in the reply that is made from that.
const valueCountFootprint = 80

// A summariser describes the metadata of the selected rows. It stops early if its steps say so, or if it has
// gathered more than maxBytes.
type summariser struct {
	rows     *rowTable
	metadata *metadataIndex
	selected *roaring.Bitmap

	// bytes counts the values too. They are the index's own, but a reply can outlast the index.
	bytes, maxBytes int64
	steps           steps
}

// step is called for each row or term, and reports whether to go on.
func (s *summariser) step() bool { return s.steps.take(1) && s.fits() }

func (s *summariser) fits() bool { return s.bytes <= s.maxBytes }

func (s *summariser) summarise(wanted Aggregation) Summary {
	summary := Summary{Count: size(s.selected), Values: map[string][]ValueCount{}, Extents: map[string]Extent{}}
	for _, key := range wanted.ValueKeys {
		if _, isCounted := summary.Values[key]; !isCounted {
			summary.Values[key] = s.countValues(s.metadata.fields[key])
		}
	}
	for _, key := range wanted.ExtentKeys {
		if extent := s.extent(s.metadata.fields[key]); extent.Min != "" {
			summary.Extents[key] = extent
			s.bytes += int64(len(extent.Min) + len(extent.Max))
		}
	}
	if wanted.ChildrenOf != nil {
		summary.Children = s.children(*wanted.ChildrenOf)
	}
	return summary
}

func (s *summariser) countValues(f *field) []ValueCount {
	switch {
	case f == nil:
		return nil
	case isSparse(s.selected, f.values.len+f.elements.len):
		return merged(s.countInRows(f))
	}
	return merged(s.countInTerms(f))
}

func (s *summariser) countInRows(f *field) (counts []ValueCount) {
	places := map[uint32]int{}
	for r := range s.rows.in(s.selected) {
		if !s.step() {
			return nil
		}
		for id := range r.terms() {
			t := s.metadata.terms.at(id)
			if t.fieldID() != f.id || (t.value.IsArray() && !t.isElement()) {
				continue
			}
			if at, isListed := places[id]; isListed {
				counts[at].Count++
			} else {
				places[id] = len(counts)
				counts = s.appendCount(counts, t, 1)
			}
		}
	}
	return counts
}

func (s *summariser) countInTerms(f *field) (counts []ValueCount) {
	selectsAll := size(s.selected) == s.rows.len()
	// The arrays themselves are skipped: most differ, even when they have few elements between them.
	for _, terms := range []iter.Seq[*term]{
		s.metadata.ascend(&f.values, "", filter.FirstArray),
		s.metadata.ascend(&f.values, filter.AboveArrays, ""),
		s.metadata.ascend(&f.elements, "", ""),
	} {
		for t := range terms {
			if !s.step() {
				return nil
			}
			if rows := s.metadata.postingsOf(t); selectsAll {
				counts = s.appendCount(counts, t, rows.len)
			} else if count := rows.countIn(s.selected); count > 0 {
				counts = s.appendCount(counts, t, count)
			}
		}
	}
	return counts
}

func (s *summariser) appendCount(counts []ValueCount, t *term, count int) []ValueCount {
	s.bytes += valueCountFootprint + allocation(len(t.value))
	return append(counts, ValueCount{Value: t.value, Count: count})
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

func (s *summariser) extent(f *field) (extent Extent) {
	switch {
	case f == nil:
	case isSparse(s.selected, f.values.len):
		for r := range s.rows.in(s.selected) {
			if !s.step() {
				break
			}
			if value, ordered := s.metadata.valueIn(r, f); ordered {
				extent = Extent{Min: min(cmp.Or(extent.Min, value), value), Max: max(extent.Max, value)}
			}
		}
	default:
		extent = Extent{Min: s.first(f, false), Max: s.first(f, true)}
	}
	return extent
}

func (s *summariser) first(f *field, descending bool) filter.Value {
	for t := range s.metadata.walk(f, "", descending) {
		if !s.step() {
			break
		}
		if s.metadata.postingsOf(t).intersects(s.selected) {
			return t.value
		}
	}
	return ""
}
