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
	// Yield, unless it is nil, is called at each step of a long selection or search. Once it returns an error,
	// they stop and find nothing.
	Yield func() error
}

// A selector turns a Selection into a bitmap of slots.
type selector struct {
	rows     *rowTable
	metadata *metadataIndex
	steps    *steps
}

// slots may return one of the index's own bitmaps, as may narrow. The caller must not change it.
func (s selector) slots(selection Selection) *roaring.Bitmap {
	within := s.rows.live
	if selection.IDs != nil {
		within = roaring.New()
		for _, id := range selection.IDs {
			if slot, found := s.rows.slotOfID(id); found {
				within.Add(slot)
			}
		}
	}
	s.steps = &steps{yield: selection.Yield}
	selected := s.narrow(within, selection.Filter)
	if s.steps.isStopped {
		return roaring.New() // under a $not, a part of the answer would be too much
	}
	return selected
}

// steps counts the work of a selection, and yields now and then.
type steps struct {
	yield     func() error
	count     int
	isStopped bool
}

const (
	stepsPerYield = 256
	// stepsPerCondition allows for an operation on whole bitmaps.
	stepsPerCondition = 32
)

// take reports whether to go on.
func (s *steps) take(count int) bool {
	s.count += count
	if s.count >= stepsPerYield && s.yield != nil && !s.isStopped {
		s.count = 0
		s.isStopped = s.yield() != nil
	}
	return !s.isStopped
}

// isSparse reports whether visiting the rows of a set is cheaper than walking a list of this length.
func isSparse(set *roaring.Bitmap, listLen int) bool { return size(set)*8 < listLen }

// narrow returns the slots of within that match, and leaves within as it is.
func (s selector) narrow(within *roaring.Bitmap, condition filter.Filter) *roaring.Bitmap {
	if condition == nil || within.IsEmpty() || !s.steps.take(stepsPerCondition) {
		return within
	}
	switch condition := condition.(type) {
	case filter.All:
		return s.narrowByAll(within, condition)
	case filter.Any:
		matching := roaring.New()
		for _, part := range condition {
			matching.Or(s.narrow(within, part))
		}
		return matching
	case filter.Not:
		if excluded := s.narrow(within, condition.Filter); !excluded.IsEmpty() {
			return roaring.AndNot(within, excluded)
		}
		return within
	case filter.Exists:
		if f := s.metadata.fields[condition.Key]; f != nil {
			return s.narrowToSets(within, f.present)
		}
	case filter.Equals:
		return s.narrowToSets(within, s.setsOf(condition.Key, condition.Values, true)...)
	case filter.In:
		values := condition.Values()
		s.steps.take(len(values))
		return s.narrowToSets(within, s.setsOf(condition.Key, values, true)...)
	case filter.Is:
		return s.narrowToSets(within, s.setsOf(condition.Key, condition.Values, false)...)
	case filter.Equivalent:
		return s.narrowByTest(within, s.metadata.fields[condition.Key], condition)
	case filter.Range:
		return s.narrowByTest(within, s.metadata.fields[condition.Key], condition)
	}
	return roaring.New()
}

// narrowByAll leaves value tests until last, as they alone get cheaper with fewer rows.
func (s selector) narrowByAll(within *roaring.Bitmap, all filter.All) *roaring.Bitmap {
	for _, tests := range []bool{false, true} {
		for _, part := range all {
			if _, isTest := part.(valueTest); isTest == tests {
				within = s.narrow(within, part)
			}
		}
	}
	return within
}

// setsOf returns the postings of those of the values that some row has under a key.
func (s selector) setsOf(key string, values []filter.Value, inArraysToo bool) (sets []postings) {
	f := s.metadata.fields[key]
	if f == nil {
		return nil
	}
	add := func(list *sortedList, value filter.Value) {
		if set := s.metadata.postingsOfValue(list, value); set.len > 0 {
			sets = append(sets, set)
		}
	}
	for _, value := range values {
		add(&f.values, value)
		if inArraysToo && !value.IsArray() {
			add(&f.elements, value)
		}
	}
	return sets
}

// narrowToSets returns the slots of within that are in any of the sets. The conditions of a
// usual search each name one set, often of every row, and for those it copies nothing.
func (s selector) narrowToSets(within *roaring.Bitmap, sets ...postings) *roaring.Bitmap {
	if len(sets) == 1 {
		switch only := sets[0]; {
		case only.len == s.rows.len():
			return within
		case only.many != nil && within == s.rows.live:
			return only.many
		case only.many != nil:
			return roaring.And(within, only.many)
		}
	}
	matching := roaring.New()
	for _, set := range sets {
		if s.steps.take(1) {
			set.addTo(matching)
		}
	}
	matching.And(within)
	return matching
}

// A valueTest is a condition whose values cannot be listed, and so cannot be looked up.
type valueTest interface {
	Holds(filter.Value) bool
	Spans() iter.Seq2[filter.Value, filter.Value]
}

func (s selector) narrowByTest(within *roaring.Bitmap, f *field, wanted valueTest) *roaring.Bitmap {
	matching := roaring.New()
	switch {
	case f == nil:
	case isSparse(within, f.values.len):
		for slot := range roaring.Values(within) {
			if !s.steps.take(1) {
				break
			}
			if value, _ := s.metadata.valueIn(s.rows.at(slot), f); value != "" && wanted.Holds(value) {
				matching.Add(slot)
			}
		}
	default:
		for from, to := range wanted.Spans() {
			for t := range s.metadata.ascend(&f.values, from, to) {
				if !s.steps.take(1) {
					return matching
				}
				if wanted.Holds(t.value) {
					s.metadata.postingsOf(t).addTo(matching)
				}
			}
		}
		matching.And(within)
	}
	return matching
}
