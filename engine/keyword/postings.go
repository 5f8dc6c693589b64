package keyword

import "encoding/binary"

// A tally is how often a text has a term, above the forms in which it has it.
type tally uint32

func (t tally) count() uint32 { return uint32(t >> formBits) }
func (t tally) forms() forms  { return forms(t & (1<<formBits - 1)) }

func (t tally) plus(f forms) tally { return (t + 1<<formBits) | tally(f) }

// postingList is the entries that hold a term, in order. Each is two varints: the distance
// from the entry before, and the tally.
type postingList struct {
	data []byte
	last uint32
	// pending is the tally so far in the text that Put is reading.
	pending tally
}

func (l *postingList) add(entry uint32, t tally) {
	l.data = binary.AppendUvarint(l.data, uint64(entry-l.last))
	l.data = binary.AppendUvarint(l.data, uint64(t))
	l.last = entry
}

// all is an iterator. It is kept small enough to be inlined in the loops that score.
func (l *postingList) all(yield func(entry uint32, t tally) bool) {
	var entry uint32
	for data := l.data; len(data) > 1; {
		gap, t, size := uint32(data[0]), tally(data[1]), 2
		if (data[0]|data[1])&0x80 != 0 {
			gap, t, size = longPosting(data)
		}
		entry += gap
		data = data[size:]
		if !yield(entry, t) {
			return
		}
	}
}

func longPosting(data []byte) (gap uint32, t tally, size int) {
	first, firstSize := binary.Uvarint(data)
	second, secondSize := binary.Uvarint(data[firstSize:])
	return uint32(first), tally(second), firstSize + secondSize //nolint:gosec // both were written from 32 bits
}
