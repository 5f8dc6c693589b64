package index

import (
	"fmt"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// Parsed is a record that is ready for Apply.
type Parsed struct {
	record.Key
	Number, Version int64
	// IsPatch means that if the index has this document, only its metadata has changed.
	IsPatch bool

	size int64
	// text is what a search by words looks in.
	text   string
	fields []filter.Field
	vector []float32
	note   noteRow
	// slot is set by Apply.
	slot uint32
}

// Parse does the part of indexing that needs no index, and so no lock.
func Parse(r record.Record) (Parsed, error) {
	p := Parsed{
		Key: r.Key, Number: r.Number, Version: r.Version,
		size: r.Size(), text: r.Text, vector: r.Vector,
	}
	if r.Kind == record.Note {
		details, err := r.NoteDetails()
		p.note = newNoteRow(r, details)
		p.text = details.SearchableText(r.Text)
		return p, err
	}
	var err error
	p.fields, err = filter.ParseFields(r.Metadata)
	if err != nil {
		return p, fmt.Errorf("%w: the metadata of record %d is not a JSON object", record.ErrDamaged, r.Number)
	}
	return p, nil
}
