package keyword

import (
	"math/bits"
	"slices"
)

const (
	// A selection is sparse if it has at most one in this many slots.
	sparseShare = 16
	// sparseBytes is what each of its texts takes: a place and a posting, in slices that may have doubled.
	sparseBytes = 32
)

// A sparseSelection is a few texts among many, such as one end user's. It is scored by looking each of them up in the
// posting lists, so that the cost does not grow with the rest.
type sparseSelection struct {
	index *Index
	// places are those of the selected entries, in order.
	places   []uint32
	narrowed postingList
}

// newSparseSelection returns nil if the selection is not sparse.
func newSparseSelection(x *Index, selected []uint64) *sparseSelection {
	count := 0
	for _, word := range selected {
		count += bits.OnesCount64(word)
	}
	if count > len(x.entryOf)/sparseShare {
		return nil
	}
	places := make([]uint32, 0, count)
	for i, word := range selected {
		for ; word != 0; word &= word - 1 {
			if slot := i*64 + bits.TrailingZeros64(word); slot < len(x.entryOf) && x.entryOf[slot] != 0 {
				places = append(places, x.entryOf[slot]-1)
			}
		}
	}
	slices.Sort(places)
	return &sparseSelection{index: x, places: places}
}

// narrow returns a list that has at least the selected postings of another. It is valid until the next call.
func (s *sparseSelection) narrow(list *postingList) *postingList {
	// A short list is quicker to read than to search.
	if len(list.data) <= 4*len(s.places) {
		return list
	}
	s.narrowed = postingList{data: s.narrowed.data[:0]}
	c := s.index.cursor(list)
	for _, place := range s.places {
		if found := c.seek(place); found != 0 {
			s.narrowed.add(place, found)
		}
	}
	return &s.narrowed
}
