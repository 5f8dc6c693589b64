package index

import (
	"cmp"
	"encoding/binary"
	"iter"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
)

const (
	termIDBytes = 4
	// touchedMark is set in a row's copy of a term's id if a touch has given the row that term.
	touchedMark = 1 << 31
)

// A row is a document. Bitmaps know it by its slot, which is reused once it has gone.
type row struct {
	// packed is the id and then the ids of the row's terms. One string saves an allocation and a header.
	packed          string
	number, version int64
	size            int32
	// These are narrow so that a row stays at 40 bytes.
	idBytes, textKiB uint16
}

func newRow(p *Parsed, terms []uint32) row {
	var packed strings.Builder
	packed.Grow(len(p.ID) + termIDBytes*len(terms))
	packed.WriteString(p.ID)
	for _, id := range terms {
		var encoded [termIDBytes]byte
		binary.LittleEndian.PutUint32(encoded[:], id)
		packed.Write(encoded[:])
	}
	return row{
		packed:  packed.String(),
		number:  p.Number,
		version: p.Version,
		size:    int32(p.size),             //nolint:gosec // a record has less than 2 MiB
		idBytes: uint16(len(p.ID)),         //nolint:gosec // an id has at most 256 bytes
		textKiB: uint16(len(p.text) >> 10), //nolint:gosec // a text has at most 1 MiB
	}
}

// isEmpty reports whether the row's slot is free. No document has an empty id.
func (r *row) isEmpty() bool { return r.packed == "" }

func (r *row) id() string { return r.packed[:r.idBytes] }

func (r *row) ref() Ref { return Ref{ID: r.id(), Size: r.size, TextSize: int32(r.textKiB) << 10} }

func (r *row) terms() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for rest := r.packed[r.idBytes:]; rest != ""; rest = rest[termIDBytes:] {
			if !yield(binary.LittleEndian.Uint32([]byte(rest[:termIDBytes])) &^ touchedMark) {
				return
			}
		}
	}
}

// placedTerms is terms, with the place of each in packed.
func (r *row) placedTerms() iter.Seq2[int, uint32] {
	return func(yield func(int, uint32) bool) {
		place := int(r.idBytes)
		for id := range r.terms() {
			if !yield(place, id) {
				return
			}
			place += termIDBytes
		}
	}
}

func (r *row) isTouched(place int) bool {
	return binary.LittleEndian.Uint32([]byte(r.packed[place:place+termIDBytes]))&touchedMark != 0
}

func (r *row) touchedCount() (count int) {
	for place := range r.placedTerms() {
		if r.isTouched(place) {
			count++
		}
	}
	return count
}

// A rowTable gives each document a slot, and finds its row by slot, id or number.
type rowTable struct {
	bySlot table[row]
	// Each slot of bySlot is in either live or free.
	live, free     *roaring.Bitmap
	byID, byNumber sortedList // of slots

	// storedBytes is the sum of the rows' sizes in the store.
	footprint, storedBytes int64
	// touched counts the terms that have touchedMark, and lastNumber is the highest that a row has had.
	touched, lastNumber int64
	// changes counts the rows that were put or removed, and newest is the highest version that a row has had.
	// A search uses them to tell whether a row has changed since it began.
	changes, newest int64
	// clearedAt is the count of changes when a slot last lost its document, to a put or a removal. It tells
	// those from a patch. Slots share its entries, so a patch may be taken for a put, which only costs time.
	clearedAt [256]int64
}

func newRowTable() rowTable { return rowTable{live: roaring.New(), free: roaring.New()} }

func (t *rowTable) len() int { return t.byID.len }

func (t *rowTable) isMostlyEmpty() bool { return size(t.free) > max(3*t.len(), 1<<14) }

// at takes a slot that has a row.
func (t *rowTable) at(slot uint32) *row { return t.bySlot.at(slot) }

// atOrNil returns nil for a slot that is free or beyond the last.
func (t *rowTable) atOrNil(slot uint32) *row {
	if slot >= t.bySlot.len || t.at(slot).isEmpty() {
		return nil
	}
	return t.at(slot)
}

func (t *rowTable) in(slots *roaring.Bitmap) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		slots.Iterate(func(slot uint32) bool { return yield(t.at(slot)) })
	}
}

// slotsFrom yields slots in the order of their ids, from this id.
func (t *rowTable) slotsFrom(id string) iter.Seq[uint32] {
	at, _ := t.placeOfID(id)
	return t.byID.from(at)
}

func (t *rowTable) slotOfID(id string) (slot uint32, found bool) {
	at, found := t.placeOfID(id)
	if !found {
		return 0, false
	}
	return t.byID.item(at), true
}

func (t *rowTable) slotOfNumber(number int64) (slot uint32, found bool) {
	at, found := t.placeOfNumber(number)
	if !found {
		return 0, false
	}
	return t.byNumber.item(at), true
}

func (t *rowTable) placeOfID(id string) (place, bool) {
	return t.byID.search(func(slot uint32) int { return strings.Compare(t.at(slot).id(), id) })
}

func (t *rowTable) placeOfNumber(number int64) (place, bool) {
	return t.byNumber.search(func(slot uint32) int { return cmp.Compare(t.at(slot).number, number) })
}

func (t *rowTable) freeSlot() uint32 {
	if t.free.IsEmpty() {
		return t.bySlot.len
	}
	return t.free.Minimum()
}

// claim gives an id a slot, which the caller must fill next. An id that has a slot keeps it, and its old
// row is returned. A new id gets the wanted slot, which must be free or beyond the last.
func (t *rowTable) claim(wanted uint32, id string) (slot uint32, replaced row) {
	at, found := t.placeOfID(id)
	if found {
		slot = t.byID.item(at)
		return slot, t.clear(slot)
	}
	for t.bySlot.len < wanted {
		t.free.Add(t.bySlot.extend())
	}
	if wanted == t.bySlot.len {
		t.bySlot.extend()
	} else {
		t.free.Remove(wanted)
	}
	t.live.Add(wanted)
	t.byID.insert(at, wanted)
	return wanted, row{}
}

// fill puts a row in a slot that has just been claimed.
func (t *rowTable) fill(slot uint32, r row) {
	*t.at(slot) = r
	at, _ := t.placeOfNumber(r.number)
	t.byNumber.insert(at, slot)
	t.count(&r, +1)
	t.changes++
}

// count adds a row to the table's totals or, with a sign of -1, takes it off.
func (t *rowTable) count(r *row, sign int64) {
	t.footprint += sign * rowFootprint(len(r.packed))
	t.storedBytes += sign * int64(r.size)
	if t.touched > 0 {
		t.touched += sign * int64(r.touchedCount())
	}
	t.newest = max(t.newest, r.version)
	t.lastNumber = max(t.lastNumber, r.number)
}

// patch gives a slot another row for the same document. It is not one of the changes that a search minds.
func (t *rowTable) patch(slot uint32, r row) {
	t.count(t.at(slot), -1)
	*t.at(slot) = r
	t.count(&r, +1)
}

// touch gives a row another term at a place.
func (t *rowTable) touch(slot uint32, place int, term uint32) {
	r := t.at(slot)
	if !r.isTouched(place) {
		t.touched++
	}
	var encoded [termIDBytes]byte
	binary.LittleEndian.PutUint32(encoded[:], term|touchedMark)
	r.packed = r.packed[:place] + string(encoded[:]) + r.packed[place+termIDBytes:]
}

func (t *rowTable) lastCleared(slot uint32) *int64 { return &t.clearedAt[int(slot)%len(t.clearedAt)] }

// clear undoes fill, and returns the row.
func (t *rowTable) clear(slot uint32) row {
	old := *t.at(slot)
	at, _ := t.placeOfNumber(old.number)
	t.byNumber.remove(at)
	t.count(&old, -1)
	*t.lastCleared(slot) = t.changes + 1
	*t.at(slot) = row{}
	return old
}

// remove frees a slot that has a row.
func (t *rowTable) remove(slot uint32) {
	at, _ := t.placeOfID(t.at(slot).id())
	t.byID.remove(at)
	t.clear(slot)
	t.live.Remove(slot)
	t.free.Add(slot)
	t.changes++
}
