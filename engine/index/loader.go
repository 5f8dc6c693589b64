package index

import (
	"errors"
	"io"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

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

// NewLoader returns a loader with no codes.
func NewLoader(x *Index) *Loader {
	return &Loader{index: x, saved: map[int64]savedCode{}, unclaimed: roaring.New()}
}

// Restore reads what it can of saved codes, before any record. It calls grown as the index
// grows, and fails only if that does.
func (l *Loader) Restore(saved io.Reader, storeID string, grown func() error) error {
	codec := l.index.documents.vectors.Codec()
	err := codec.Restore(saved, storeID, func(slot uint32, label nearest.Label) error {
		l.saved[label.Number] = savedCode{slot, label.Stamp}
		l.unclaimed.Add(slot)
		return grown()
	})
	if errors.Is(err, nearest.ErrUnreadable) {
		l.isOutdated = true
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
func (l *Loader) Apply(p *Parsed) {
	if p.Kind == record.Note {
		l.index.Apply(p)
		return
	}
	d := &l.index.documents
	code, found := l.saved[p.Number]
	if !found {
		for l.unclaimed.Contains(l.nextSlot) || d.rows.atOrNil(l.nextSlot) != nil {
			l.nextSlot++
		}
		code.slot = l.nextSlot
	}
	l.unclaimed.Remove(code.slot)
	if p.vector == nil {
		p.size += 4 * int64(d.vectors.Dimension())
		d.putWithoutVector(code.slot, p)
		return
	}
	l.isOutdated = l.isOutdated || found
	d.put(code.slot, p)
}

// Finish forgets the codes that no record has claimed, and reports whether all that was saved was of use.
func (l *Loader) Finish() bool {
	for slot := range roaring.Values(l.unclaimed) {
		l.index.documents.vectors.Remove(slot)
	}
	return l.unclaimed.IsEmpty() && !l.isOutdated
}
