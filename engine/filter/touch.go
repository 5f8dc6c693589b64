package filter

import (
	"slices"

	"crewmemory.dev/warm-operator/engine/record"
)

// TimestampValue returns the Value of a string, and reports whether that is a timestamp.
func TimestampValue(spelling string) (Value, bool) {
	value := Value(appendString(nil, []byte(spelling)))
	return value, value.class() == timestamp
}

// Spelling returns the string that v was made from, if it is a timestamp.
func (v Value) Spelling() (string, bool) {
	if v == "" || v.class() != timestamp {
		return "", false
	}
	return timestampText(v), true
}

// Touch returns a record's metadata after those of its touches that apply, in order.
func Touch(r record.Record, touches []record.Touch) []byte {
	times := map[record.KeyDigest]string{}
	for _, touch := range touches {
		if touch.Number == r.Number && touch.Version >= r.Version {
			times[touch.Key] = touch.Time
		}
	}
	if len(times) == 0 {
		return r.Metadata
	}
	fields, _ := ParseFields(r.Metadata) // a load reports bad metadata
	set := []byte{'{'}
	for _, field := range fields {
		if spelling, found := times[record.DigestOf(field.Key)]; found && field.Value.class() == timestamp {
			set = append(appendQuoted(append(appendQuoted(set, field.Key), ':'), spelling), ',')
		}
	}
	if len(set) == 1 {
		return r.Metadata
	}
	set[len(set)-1] = '}'
	touched := Patch(r.Metadata, set, nil)
	if len(touched) > record.MaxMetadataBytes {
		return r.Metadata // an export of it could not be imported
	}
	return touched
}

// DependsOnTouches reports whether a filter can tell one timestamp from another.
func DependsOnTouches(f Filter) bool {
	isTimestamp := func(v Value) bool { return v.class() == timestamp }
	switch f := f.(type) {
	case All:
		return slices.ContainsFunc(f, DependsOnTouches)
	case Any:
		return slices.ContainsFunc(f, DependsOnTouches)
	case Not:
		return DependsOnTouches(f.Filter)
	case Equals:
		return slices.ContainsFunc(f.Values, isTimestamp)
	case In:
		return slices.ContainsFunc(f.Values(), isTimestamp)
	case Is:
		return slices.ContainsFunc(f.Values, isTimestamp)
	case Range:
		from, to := f.span(timestamp)
		return from < to
	}
	return false
}
