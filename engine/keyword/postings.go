package keyword

import (
	"encoding/binary"
	"iter"
)

// postingList is the entries that hold a term, by ascending slot. Each is two varints:
// the distance from the slot before, and how often the term occurs.
type postingList struct {
	data    []byte
	last    uint32
	pending uint32 // occurrences so far in the text that Put is reading
}

func (l *postingList) add(slot int, count uint32) {
	next := uint32(slot) //nolint:gosec // Memory runs out long before slots do.
	l.data = binary.AppendUvarint(l.data, uint64(next-l.last))
	l.data = binary.AppendUvarint(l.data, uint64(count))
	l.last = next
}

func (l *postingList) all() iter.Seq2[int, uint32] {
	return func(yield func(slot int, count uint32) bool) {
		var slot uint64
		for data := l.data; len(data) > 0; {
			gap, gapSize := binary.Uvarint(data)
			count, countSize := binary.Uvarint(data[gapSize:])
			slot, data = slot+gap, data[gapSize+countSize:]
			if !yield(int(slot), uint32(count)) { //nolint:gosec // Both were written from a uint32.
				return
			}
		}
	}
}
