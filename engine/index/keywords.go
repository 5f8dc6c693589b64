package index

import (
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
)

// Keywords is the words of a tenant's documents and notes, by their slots. It is the one part of an
// index that can be dropped, since a search can still read the texts from the store.
type Keywords struct {
	rows  *rowTable
	notes *Notes
	// byKind is nil once the words have been dropped.
	byKind map[record.Kind]*keyword.Index
}

func newKeywords(rows *rowTable, notes *Notes) Keywords {
	byKind := map[record.Kind]*keyword.Index{record.Document: keyword.New(), record.Note: keyword.New()}
	return Keywords{rows: rows, notes: notes, byKind: byKind}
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

// Put indexes the text of a record that has just been applied. It tells grown of the Footprint as
// that rises. If grown fails, Put drops the words and returns the error.
func (k *Keywords) Put(p *Parsed, grown func(footprint int64) error) error {
	slot, found := k.slotOf(p.Kind, p.Number)
	if k.AreDropped() || !found {
		return nil
	}
	words := k.Of(p.Kind)
	others := k.Footprint() - words.Footprint()
	err := words.Put(slot, p.text, func(footprint int64) error { return grown(others + footprint) })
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

func (k *Keywords) slotOf(kind record.Kind, number int64) (uint32, bool) {
	if kind == record.Document {
		return k.rows.slotOfNumber(number)
	}
	if note := k.notes.byNumber(number); note != nil {
		return note.slot, true
	}
	return 0, false
}
