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

	size     int64
	textSize int
	fields   []filter.Field
	vector   []float32
	note     noteRow
}

// Parse does the part of Put that needs no index, and so no lock.
func Parse(r record.Record) (Parsed, error) {
	p := Parsed{
		Key: r.Key, Number: r.Number, Version: r.Version,
		size: r.Size(), textSize: len(r.Text), vector: r.Vector,
	}
	var err error
	if r.Kind == record.Note {
		p.note, err = noteRowOf(r)
		return p, err
	}
	p.fields, err = filter.ParseFields(r.Metadata)
	if err != nil {
		return p, fmt.Errorf("%w: the metadata of record %d is not a JSON object", record.ErrDamaged, r.Number)
	}
	return p, nil
}
