// Package index is one tenant's records in memory: the codes of its documents' vectors, an inverted
// index of their metadata, and a list of its notes. It holds no text and does no I/O.
//
// Each document has a slot, which is its row number. Everything that indexes documents knows them by
// slot, so the bitmap that a filter gives can restrict any search.
//
// The package has no lock. Any number of readers may use an index at once, but not while it is being changed.
package index

import (
	"iter"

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

// Records is the records of one kind, by the numbers that the store gave them.
type Records interface {
	Len() int
	// All yields every record, in order of number.
	All() iter.Seq2[int64, Ref]
	ByNumber(number int64) (Ref, bool)
}

// Index holds the records of one tenant. Changes go through it, and queries through Documents and Notes.
type Index struct {
	documents Documents
	notes     Notes
}

// New returns an empty index, which keeps what vectors it can in the cache until it is closed.
func New(cache *nearest.Cache) *Index { return &Index{documents: newDocuments(cache)} }

// Close gives back its part of the cache.
func (x *Index) Close() { x.documents.vectors.Close() }

// Documents returns the tenant's documents.
func (x *Index) Documents() *Documents { return &x.documents }

// Notes returns the tenant's notes.
func (x *Index) Notes() *Notes { return &x.notes }

// Records returns the documents or the notes.
func (x *Index) Records(kind record.Kind) Records {
	if kind == record.Note {
		return &x.notes
	}
	return &x.documents
}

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
	x.documents.put(x.documents.rows.freeSlot(), &p)
}

// Remove drops the record with this number, if there is one, and says which kind it was.
func (x *Index) Remove(number int64) (kind record.Kind, found bool) {
	if x.documents.remove(number) {
		return record.Document, true
	}
	return record.Note, x.notes.remove(number)
}

// Footprint is an upper estimate of the heap that the index holds. It depends on the records'
// history only through the gaps among their codes, so it also bounds what loading them again will take.
func (x *Index) Footprint() int64 { return x.documents.footprint() + x.notes.footprint }

// IsMostlyEmpty reports whether most of the index's tables, which never shrink, are unused.
// Footprint leaves most of that room out, so such an index should be built again.
func (x *Index) IsMostlyEmpty() bool {
	return x.documents.rows.isMostlyEmpty() || x.documents.metadata.isMostlyEmpty()
}
