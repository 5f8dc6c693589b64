// Package index is one tenant's records in memory: the codes of its documents' vectors, an inverted
// index of their metadata, a list of its notes, and the words of both. It holds no text and does no I/O.
//
// Each document has a slot, which is its row number. Everything that indexes documents knows them by
// slot, so the bitmap that a filter gives can restrict any search.
//
// The package has no lock. Any number of readers may use an index at once, but not while it is being changed.
package index

import (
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

// Index holds the records of one tenant. Changes go through it, and queries through Documents and Notes.
type Index struct {
	documents Documents
	notes     Notes
	keywords  Keywords
}

// New returns an empty index, which keeps what vectors it can in the cache until it is closed.
func New(cache *nearest.Cache) *Index {
	return &Index{documents: newDocuments(cache), keywords: newKeywords()}
}

// Close gives back its part of the cache.
func (x *Index) Close() { x.documents.vectors.Close() }

// Documents returns the tenant's documents.
func (x *Index) Documents() *Documents { return &x.documents }

// Notes returns the tenant's notes.
func (x *Index) Notes() *Notes { return &x.notes }

// Keywords returns the words of the documents and the notes.
func (x *Index) Keywords() *Keywords { return &x.keywords }

// Put is Parse and Apply.
func (x *Index) Put(r record.Record) error {
	parsed, err := Parse(r)
	if err == nil {
		x.Apply(&parsed)
	}
	return err
}

// Apply adds a record, or replaces a document. Its words are left to Keywords.Put, which may need to wait for memory.
func (x *Index) Apply(p *Parsed) {
	if p.Kind == record.Note {
		p.slot = x.notes.put(p.note)
		return
	}
	if !p.IsPatch || !x.documents.patch(p) {
		x.documents.put(x.documents.rows.freeSlot(), p)
	}
}

// Remove drops the record with this number, if there is one, and its words.
func (x *Index) Remove(number int64) {
	if slot, found := x.documents.rows.slotOfNumber(number); found {
		x.keywords.remove(record.Document, slot)
		x.documents.remove(slot)
	} else if note := x.notes.byNumber(number); note != nil {
		x.keywords.remove(record.Note, note.slot)
		x.notes.remove(note)
	}
}

// Text names a record whose text is wanted, and the slot by which Keywords knows it.
type Text struct {
	Ref
	Slot uint32
}

// Texts lists the selected documents, or all of the notes.
func (x *Index) Texts(kind record.Kind, selection Selection) (texts []Text) {
	if kind == record.Note {
		texts = make([]Text, 0, x.notes.Len())
		for _, note := range x.notes.rows {
			if !note.isGap() {
				texts = append(texts, Text{note.Ref, note.slot})
			}
		}
		return texts
	}
	selected := x.documents.selector().slots(selection)
	texts = make([]Text, 0, size(selected))
	for slot := range roaring.Values(selected) {
		texts = append(texts, Text{x.documents.rows.at(slot).ref(), slot})
	}
	return texts
}

// StoredBytes is the sum of the records' sizes in the store.
func (x *Index) StoredBytes() int64 { return x.documents.rows.storedBytes + x.notes.storedBytes }

// Footprint is an upper estimate of the heap that the index holds, apart from its Keywords. It depends on the
// records' history only through the gaps among their codes, so it also bounds what loading them again will take.
func (x *Index) Footprint() int64 { return x.documents.footprint() + x.notes.footprint }

// IsMostlyEmpty reports whether most of the index's tables, which never shrink, are unused.
// Footprint leaves most of that room out, so such an index should be built again.
func (x *Index) IsMostlyEmpty() bool {
	return x.documents.rows.isMostlyEmpty() || x.documents.metadata.isMostlyEmpty()
}
