// Package index is one tenant's records in memory: the codes of its documents' vectors, an inverted
// index of their metadata, and a list of its notes. It holds no text. Any number of
// readers may use it at once, but not while it is being changed.
package index

import (
	"cmp"
	"iter"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

// Ref names a record, and says how many bytes fetching it takes.
type Ref struct {
	ID string
	// Size is as record.Record.Size has it.
	Size int32
	// TextSize is the part of that which is a document's text, rounded down to whole KiB.
	TextSize int32
}

// Index holds the records of one tenant. Its queries are of documents, but for those of Notes.
type Index struct {
	rows table[row] // by slot
	// Each slot of rows is in either live or free.
	live, free     *roaring.Bitmap
	byID, byNumber sortedList // of slots

	fields    map[string]*field
	fieldByID pool[*field]
	terms     pool[term]
	// shared holds the postings of the terms that more than one row has.
	shared pool[postings]

	// footprint is of all that census, vectors and notes do not count.
	footprint int64
	census    census

	vectors *nearest.Vectors
	// codesMade counts the codes that were made in slots that are saved.
	codesMade int64
	// changes counts the documents that were put or removed, and newest is the highest version among them.
	changes, newest int64
	longestText     int

	notes Notes
}

// New returns an empty index, which keeps what vectors it can in the cache until it is closed.
func New(cache *nearest.Cache) *Index {
	return &Index{live: roaring.New(), free: roaring.New(), fields: map[string]*field{}, vectors: nearest.New(cache)}
}

// Close gives back its part of the cache.
func (x *Index) Close() { x.vectors.Close() }

// Len is the number of documents.
func (x *Index) Len() int { return x.byID.len }

// LongestText is the length of the longest text among the documents, counting those that have since gone.
func (x *Index) LongestText() int { return x.longestText }

// Notes returns the tenant's notes.
func (x *Index) Notes() *Notes { return &x.notes }

// Put adds a record, or replaces a document.
func (x *Index) Put(r record.Record) error {
	parsed, err := Parse(r)
	if err == nil {
		x.Apply(parsed)
	}
	return err
}

// Apply is Put for a record that has been parsed.
func (x *Index) Apply(p Parsed) {
	if p.Kind == record.Note {
		x.notes.put(p.note)
		return
	}
	x.encode(x.applyAt(x.freeSlot(), &p), p.vector)
}

func (x *Index) encode(slot uint32, vector []float32) {
	x.vectors.Put(slot, vector)
	if slot >= nearest.FirstSaved {
		x.codesMade++
	}
}

func (x *Index) freeSlot() uint32 {
	if x.free.IsEmpty() {
		return x.rows.len
	}
	return x.free.Minimum()
}

// applyAt puts a document and returns its slot. A replaced document keeps the one that it has.
// A new one takes the given slot, which must be empty or beyond the last.
func (x *Index) applyAt(slot uint32, p *Parsed) uint32 {
	if at, replaces := x.placeOfID(p.ID); replaces {
		slot = x.byID.item(at)
		x.clearRow(slot)
	} else {
		x.occupy(slot)
		x.byID.insert(at, slot)
	}
	var usualTerms [32]uint32
	added := newRow(p, x.post(slot, p.fields, usualTerms[:0]))
	*x.rows.at(slot) = added
	at, _ := x.placeOfNumber(p.Number)
	x.byNumber.insert(at, slot)
	x.footprint += rowFootprint(len(added.packed))
	x.changes, x.newest = x.changes+1, max(x.newest, p.Version)
	x.longestText = max(x.longestText, p.textSize)
	return slot
}

func (x *Index) occupy(slot uint32) {
	for x.rows.len < slot {
		x.free.Add(x.rows.extend())
	}
	if slot == x.rows.len {
		x.rows.extend()
	} else {
		x.free.Remove(slot)
	}
	x.live.Add(slot)
}

// Remove drops the record with this number, if there is one.
func (x *Index) Remove(number int64) {
	at, found := x.placeOfNumber(number)
	if !found {
		x.notes.remove(number)
		return
	}
	slot := x.byNumber.item(at)
	at, _ = x.placeOfID(x.rows.at(slot).id())
	x.byID.remove(at)
	x.clearRow(slot)
	x.live.Remove(slot)
	x.free.Add(slot)
	x.vectors.Remove(slot)
	x.changes++
}

// clearRow undoes all of applyAt that a replacement does again.
func (x *Index) clearRow(slot uint32) {
	r := x.rows.at(slot)
	at, _ := x.placeOfNumber(r.number)
	x.byNumber.remove(at)
	x.unpost(slot)
	x.footprint -= rowFootprint(len(r.packed))
	*r = row{}
}

// Lookup returns the document with this id. If there is none, the Ref has only the id.
func (x *Index) Lookup(id string) (Ref, bool) {
	if slot, found := x.find(id); found {
		return x.rows.at(slot).ref(), true
	}
	return Ref{ID: id}, false
}

// rowAt returns nil for a slot that is empty or beyond the last.
func (x *Index) rowAt(slot uint32) *row {
	if slot >= x.rows.len || x.rows.at(slot).isEmpty() {
		return nil
	}
	return x.rows.at(slot)
}

func (x *Index) find(id string) (slot uint32, found bool) {
	at, found := x.placeOfID(id)
	if !found {
		return 0, false
	}
	return x.byID.item(at), true
}

// slotsFrom yields slots in the order of their ids, from this id.
func (x *Index) slotsFrom(id string) iter.Seq[uint32] {
	at, _ := x.placeOfID(id)
	return x.byID.from(at)
}

func (x *Index) placeOfID(id string) (place, bool) {
	return x.byID.search(func(slot uint32) int { return strings.Compare(x.rows.at(slot).id(), id) })
}

func (x *Index) placeOfNumber(number int64) (place, bool) {
	return x.byNumber.search(func(slot uint32) int { return cmp.Compare(x.rows.at(slot).number, number) })
}
