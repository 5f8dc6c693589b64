package index

import (
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

const (
	sievePartBytes = 64 << 10
	// SieveBytes is the memory that a Sieve takes: a part, and the selection of its documents.
	SieveBytes = 4 * sievePartBytes
)

// Sieve finds the selected documents among some that have no index, in constant memory: it indexes
// them a part at a time, without their vectors. It may be offered several documents with one id.
type Sieve struct {
	cache     *nearest.Cache
	selection Selection
	keep      func(record.Key)
	part      Documents
}

// NewSieve returns a sieve that calls keep for each selected document. It puts nothing in the cache.
func NewSieve(cache *nearest.Cache, selection Selection, keep func(record.Key)) *Sieve {
	return &Sieve{cache: cache, selection: selection, keep: keep, part: newDocuments(cache)}
}

// Offer ignores notes, and records whose metadata cannot be read.
func (s *Sieve) Offer(r record.Record) {
	if r.Kind != record.Document {
		return
	}
	p, err := Parse(r)
	if err != nil {
		return
	}
	if _, isRepeated := s.part.ByID(r.ID); isRepeated || s.part.footprint() >= sievePartBytes {
		s.Flush()
	}
	s.part.putWithoutVector(s.part.rows.freeSlot(), &p)
}

// Flush must follow the last Offer.
func (s *Sieve) Flush() {
	for _, ref := range s.part.Selected(s.selection) {
		s.keep(record.Key{Kind: record.Document, ID: ref.ID})
	}
	s.part = newDocuments(s.cache)
}

// Matcher returns a function that reports whether a record is a selected note.
func (s NoteSelection) Matcher() func(record.Record) bool {
	isSelected := s.predicate()
	return func(r record.Record) bool {
		if r.Kind != record.Note {
			return false
		}
		p, err := Parse(r)
		return err == nil && isSelected(&p.note)
	}
}
