package index

import (
	"errors"
	"hash/fnv"
	"io"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

// stamp has the id too, since two copies of one store can go on to give a number and a version to different records.
func stamp(id string, version int64) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(id))        // a hash never fails
	return int64(hash.Sum64()) ^ version //nolint:gosec // the bits are wanted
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
func (x *Index) AppendCodes(data []byte, storeID string, segment int) []byte {
	return x.vectors.AppendSaved(data, storeID, segment, func(slot uint32) nearest.Label {
		if r := x.rowAt(slot); r != nil {
			return nearest.Label{Number: r.number, Stamp: stamp(r.id(), r.version)}
		}
		return nearest.Label{}
	})
}

// Loader fills an empty index with records, each once, and uses their saved codes.
type Loader struct {
	index *Index
	saved map[int64]savedCode // by number
	// unclaimed holds the slots of the codes whose records have yet to come.
	unclaimed *roaring.Bitmap
	// nextSlot is where the search for a slot for any other record begins.
	nextSlot uint32
	// isOutdated means that some of what was saved is unreadable, or may be of a vector that has been replaced.
	isOutdated bool
}

type savedCode struct {
	slot  uint32
	stamp int64
}

// Loader returns a loader with no codes.
func (x *Index) Loader() *Loader {
	return &Loader{index: x, saved: map[int64]savedCode{}, unclaimed: roaring.New()}
}

// Restore reads what it can of saved codes, before any record. It calls grown as the index grows, and fails only if that does.
func (l *Loader) Restore(saved io.Reader, storeID string, grown func() error) error {
	err := l.index.vectors.Restore(saved, storeID, func(slot uint32, label nearest.Label) error {
		l.saved[label.Number] = savedCode{slot, label.Stamp}
		l.unclaimed.Add(slot)
		return grown()
	})
	if l.isOutdated = errors.Is(err, nearest.ErrUnreadable); l.isOutdated {
		return nil
	}
	return err
}

// HasCodes reports whether Restore found any.
func (l *Loader) HasCodes() bool { return len(l.saved) > 0 }

// HasCode reports whether a record may come without its vector. It may run during Apply.
func (l *Loader) HasCode(r record.Record) bool {
	code, found := l.saved[r.Number]
	return (found && code.stamp == stamp(r.ID, r.Version)) || r.Kind == record.Note
}

// Apply adds a record. One that has changed keeps its slot, so that the index takes no more room than it did.
func (l *Loader) Apply(p Parsed) {
	x := l.index
	if p.Kind == record.Note {
		x.Apply(p)
		return
	}
	code, found := l.saved[p.Number]
	if !found {
		for l.unclaimed.Contains(l.nextSlot) || x.rowAt(l.nextSlot) != nil {
			l.nextSlot++
		}
		code.slot = l.nextSlot
	}
	l.unclaimed.Remove(code.slot)
	if p.vector == nil {
		p.size += 4 * int64(x.vectors.Dimension())
		x.applyAt(code.slot, &p)
		return
	}
	l.isOutdated = l.isOutdated || found
	x.encode(x.applyAt(code.slot, &p), p.vector)
}

// Finish forgets the codes that no record has claimed, and reports whether all that was saved was of use.
func (l *Loader) Finish() bool {
	for slot := range roaring.Values(l.unclaimed) {
		l.index.vectors.Remove(slot)
	}
	return l.unclaimed.IsEmpty() && !l.isOutdated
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
