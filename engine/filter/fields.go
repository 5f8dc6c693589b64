package filter

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// Field is one member of a record's metadata.
type Field struct {
	Key   string
	Value Value
	// Elements holds the distinct elements of an array.
	Elements []Value
}

// ParseFields reads a JSON object. The fields come in no order. Their strings may share one
// allocation, so clone any that is to be kept for long.
func ParseFields(metadata []byte) ([]Field, error) {
	if fields, ok := scanFields(metadata); ok {
		return fields, nil
	}
	return decodeFields(metadata)
}

func decodeFields(source jsontext.Value) ([]Field, error) {
	if source.Kind() != '{' || !source.IsValid(lenient...) {
		return nil, errors.New("metadata must be a JSON object")
	}
	members := maps.Collect(items(source))
	fields := make([]Field, 0, len(members))
	for key, member := range members {
		fields = append(fields, decodeField(key, member))
	}
	return fields, nil
}

func decodeField(key string, member jsontext.Value) Field {
	var elements []Value
	if member.Kind() == '[' {
		for _, element := range items(member) {
			elements = append(elements, valueOf(element))
		}
	}
	return Field{Key: key, Value: valueOf(member), Elements: distinct(elements)}
}

func distinct(values []Value) []Value {
	slices.Sort(values)
	return slices.Compact(values)
}

// Patch returns metadata without the keys of unset, and with the members of set. Both objects
// must be valid and compact. The other members keep their place, and all values their spelling.
func Patch(metadata, set []byte, unset []string) []byte {
	changes := map[string]jsontext.Value{} // nil drops the key, as it does once it has been written
	for _, key := range unset {
		changes[key] = nil
	}
	maps.Insert(changes, items(set))
	patched := append(make([]byte, 0, len(metadata)+len(set)), '{')
	for _, source := range [][]byte{metadata, set} {
		for key, value := range items(source) {
			if changed, isChanged := changes[key]; isChanged {
				value = changed
				changes[key] = nil
			}
			if value != nil {
				patched = append(append(append(appendQuoted(patched, key), ':'), value...), ',')
			}
		}
	}
	return append(bytes.TrimSuffix(patched, []byte{','}), '}')
}
