package index

import (
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

// label has the id too, so that a code is not taken for that of another store's record.
func label(id string, number, version int64) nearest.Label {
	var fixed [16]byte
	binary.LittleEndian.PutUint64(fixed[:], uint64(number))   //nolint:gosec // the bits are wanted
	binary.LittleEndian.PutUint64(fixed[8:], uint64(version)) //nolint:gosec // likewise
	hash := fnv.New64a()
	hash.Write(fixed[:])
	hash.Write([]byte(id))
	return max(hash.Sum64(), 1)
}

// Saving describes the codes that there are to save.
type Saving struct {
	// Segments is 0 if there are too few codes to be worth it, or too many gaps between them, which loading would keep.
	Segments     int
	Bytes, Codes int64
	// CodesMade counts those that the index has ever made, and not restored.
	CodesMade int64
}

// Saving says what AppendCodes would give.
func (x *Index) Saving() Saving {
	segments := x.vectors.SavedSegments()
	if x.Len() <= nearest.FirstSaved || x.Len()+nearest.FirstSaved < x.vectors.Slots()/4*3 {
		segments = 0
	}
	return Saving{Segments: segments, Bytes: int64(segments * x.vectors.SavedSegmentBytes()), Codes: int64(x.Len()), CodesMade: x.codesMade}
}

// AppendCodes appends one segment. The index may change between calls.
func (x *Index) AppendCodes(data []byte, segment int) []byte {
	return x.vectors.AppendSaved(data, segment, func(slot uint32) nearest.Label {
		if r := x.rowAt(slot); r != nil {
			return label(r.id(), r.number, r.version)
		}
		return 0
	})
}

// Loader fills an empty index with records, each once, and uses their saved codes.
type Loader struct {
	index *Index
	slots map[nearest.Label]uint32
	// unclaimed holds the slots of the codes whose records have yet to come.
	unclaimed *roaring.Bitmap
	// nextSlot is where the search for a slot for any other record begins.
	nextSlot  uint32
	isDamaged bool
}

// Loader returns a loader with no codes.
func (x *Index) Loader() *Loader {
	return &Loader{index: x, slots: map[nearest.Label]uint32{}, unclaimed: roaring.New()}
}

// Restore reads what it can of saved codes, before any record. It calls grown as the index grows, and fails only if that does.
func (l *Loader) Restore(saved io.Reader, grown func() error) error {
	slot := uint32(nearest.FirstSaved)
	err := l.index.vectors.Restore(saved, func(labels []nearest.Label) error {
		for _, label := range labels {
			if label != 0 {
				l.slots[label] = slot
				l.unclaimed.Add(slot)
			}
			slot++
		}
		return grown()
	})
	if l.isDamaged = errors.Is(err, nearest.ErrUnreadable); l.isDamaged {
		return nil
	}
	return err
}

// HasCodes reports whether Restore found any.
func (l *Loader) HasCodes() bool { return len(l.slots) > 0 }

// HasCode reports whether a record may come without its vector. It may run during Apply.
func (l *Loader) HasCode(r record.Record) bool {
	_, found := l.slots[label(r.ID, r.Number, r.Version)]
	return found || r.Kind == record.Note
}

// Apply adds a record.
func (l *Loader) Apply(p Parsed) {
	x := l.index
	switch {
	case p.Kind == record.Note:
		x.Apply(p)
	case p.vector == nil:
		slot := l.slots[label(p.ID, p.Number, p.Version)]
		l.unclaimed.Remove(slot)
		p.size += 4 * int64(x.vectors.Dimension())
		x.applyAt(slot, &p)
	default:
		for l.unclaimed.Contains(l.nextSlot) || x.rowAt(l.nextSlot) != nil {
			l.nextSlot++
		}
		x.encode(x.applyAt(l.nextSlot, &p), p.vector)
	}
}

// Finish forgets the codes that no record has claimed, and reports whether all that was saved was of use.
func (l *Loader) Finish() bool {
	for slot := range roaring.Values(l.unclaimed) {
		l.index.vectors.Remove(slot)
	}
	return l.unclaimed.IsEmpty() && !l.isDamaged
}

// Warm offers the cache a record's vector, if the index has that version, and reports whether
// there is room for more. It counts as reading the index.
func (x *Index) Warm(r record.Record) bool {
	at, found := x.placeOfNumber(r.Number)
	if !found {
		return true
	}
	slot := x.byNumber.item(at)
	return x.rows.at(slot).version != r.Version || x.vectors.Warm(slot, r.Vector)
}
