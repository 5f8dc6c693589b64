package index

import (
	"fmt"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/vector"
)

// Parsed is a record that is ready for Apply. It does not refer to the record's metadata or vector.
type Parsed struct {
	record.Key
	Number, Version int64
	// Size becomes that of the record's Ref. Set it if the record was read without some part.
	Size int64

	fields []filter.Field
	unit   []float32
	note   noteRow
}

// Parse does the part of Put that needs no index, and so no lock.
func Parse(r record.Record) (Parsed, error) {
	p := Parsed{Key: r.Key, Number: r.Number, Version: r.Version, Size: r.Size()}
	var err error
	if r.Kind == record.Note {
		p.note, err = noteRowOf(r)
		return p, err
	}
	if p.fields, err = filter.ParseFields(r.Metadata); err != nil {
		return p, fmt.Errorf("%w: the metadata of record %d is not a JSON object", record.ErrDamaged, r.Number)
	}
	p.unit = vector.Unit(r.Vector)
	return p, nil
}
