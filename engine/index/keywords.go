package index

import (
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
)

// Keywords is the words of a tenant's documents and notes, by their slots. It is the one part of an
// index that can be dropped, since a search can still read the texts from the store. It shares
// no memory with the rest, so a load may fill it from another goroutine.
type Keywords struct {
	// byKind is nil once the words have been dropped.
	byKind map[record.Kind]*keyword.Index
}

func newKeywords() Keywords {
	return Keywords{byKind: map[record.Kind]*keyword.Index{record.Document: keyword.New(), record.Note: keyword.New()}}
}

// Of returns nil if the words have been dropped.
func (k *Keywords) Of(kind record.Kind) *keyword.Index { return k.byKind[kind] }

// AreDropped reports whether Drop has been called.
func (k *Keywords) AreDropped() bool { return k.byKind == nil }

// Drop frees the words for good.
func (k *Keywords) Drop() { k.byKind = nil }

// Footprint is an upper estimate of the heap that the words hold.
func (k *Keywords) Footprint() int64 {
	if k.AreDropped() {
		return 0
	}
	return k.Of(record.Document).Footprint() + k.Of(record.Note).Footprint()
}

// Put indexes the text of a record that has been applied. It tells grown of the Footprint as
// that rises. If grown fails, Put drops the words and returns the error.
func (k *Keywords) Put(p *Parsed, grown func(footprint int64) error) error {
	if k.AreDropped() {
		return nil
	}
	words := k.Of(p.Kind)
	others := k.Footprint() - words.Footprint()
	err := words.Put(p.slot, p.text, func(footprint int64) error { return grown(others + footprint) })
	if err != nil {
		k.Drop()
	}
	return err
}

func (k *Keywords) remove(kind record.Kind, slot uint32) {
	if !k.AreDropped() {
		k.Of(kind).Remove(slot)
	}
}
