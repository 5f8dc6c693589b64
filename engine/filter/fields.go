package filter

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// Field is one member of a record's metadata.
type Field struct {
	Key   string
	Value Value
	// Elements holds the distinct elements of an array.
	Elements []Value
}

var errNotAnObject = errors.New("metadata must be a JSON object")

// ParseFields reads a JSON object. The fields come in no order. Their strings may share one
// allocation, so clone any that is to be kept for long.
func ParseFields(metadata []byte) ([]Field, error) {
	r := fieldReaders.Get().(*fieldReader)
	defer fieldReaders.Put(r)
	fields, err := r.read(metadata)
	if err != nil {
		return nil, errNotAnObject
	}
	// No request can repeat a key, but a store that began in format 1 may hold one twice.
	if mayRepeatKey(fields) {
		return lastOfEachKey(fields), nil
	}
	return fields, nil
}

// usualMaxFields is more than most records have.
const usualMaxFields = 64

// mayRepeatKey compares every pair of keys, unless there are so many that a map is cheaper.
func mayRepeatKey(fields []Field) bool {
	if len(fields) > usualMaxFields {
		return true
	}
	for i := range fields {
		for j := range i {
			if fields[i].Key == fields[j].Key {
				return true
			}
		}
	}
	return false
}

func lastOfEachKey(fields []Field) []Field {
	byKey := make(map[string]Field, len(fields))
	for _, field := range fields {
		byKey[field.Key] = field
	}
	return slices.Collect(maps.Values(byKey))
}

// A fieldReader reads metadata in one pass and a few allocations. Loading a tenant reads that of every record,
// and takes nearly twice as long if each value is decoded on its own. To measure a change, run
//
//	go test ./engine/filter -run '^$' -bench CrewMetadata
type fieldReader struct {
	// These are reused from one record to the next.
	decoder                  jsontext.Decoder
	source                   bytes.Buffer
	valueBuffer, arrayBuffer []byte

	// These hold the strings and the array elements of one record's fields.
	strings  strings.Builder
	elements []Value
}

var fieldReaders = sync.Pool{New: func() any { return new(fieldReader) }}

func (r *fieldReader) read(metadata []byte) ([]Field, error) {
	r.reset(metadata)
	defer r.reset(nil) // so that the pool keeps no record alive
	if r.decoder.PeekKind() != '{' {
		return nil, errNotAnObject
	}
	r.strings.Grow(len(metadata))
	fields := make([]Field, 0, min(bytes.Count(metadata, []byte{':'}), usualMaxFields))
	if err := r.skipDelimiter(); err != nil {
		return nil, err
	}
	for r.decoder.PeekKind() != '}' {
		field, err := r.readField()
		if err != nil {
			return nil, err
		}
		fields = append(fields, field)
	}
	if err := r.skipDelimiter(); err != nil {
		return nil, err
	}
	if _, err := r.decoder.ReadToken(); err != io.EOF { //nolint:errorlint // a wrapped EOF is a value cut short
		return nil, errNotAnObject
	}
	return fields, nil
}

func (r *fieldReader) reset(metadata []byte) {
	// From a bytes.Buffer, the decoder reads in place.
	r.source = *bytes.NewBuffer(metadata)
	r.decoder.Reset(&r.source, lenient...)
	r.strings.Reset()
	r.elements = nil
}

func (r *fieldReader) readField() (Field, error) {
	name, err := r.decoder.ReadValue()
	if err != nil {
		return Field{}, err
	}
	key := r.keep(unquote(name))
	if r.decoder.PeekKind() == '[' {
		return r.readArray(key)
	}
	source, err := r.decoder.ReadValue()
	if err != nil {
		return Field{}, err
	}
	return Field{Key: key, Value: r.keepValue(source)}, nil
}

// readArray makes the array's own Value as it reads the elements, so that it need not read them twice.
func (r *fieldReader) readArray(key string) (Field, error) {
	const usualMaxElements, maxKeptElements = 8, 64
	if err := r.skipDelimiter(); err != nil {
		return Field{}, err
	}
	if r.elements == nil {
		r.elements = make([]Value, 0, usualMaxElements)
	}
	first := len(r.elements)
	r.arrayBuffer = append(r.arrayBuffer[:0], FirstArray...)
	for r.decoder.PeekKind() != ']' {
		source, err := r.decoder.ReadValue()
		if err != nil {
			return Field{}, err
		}
		if len(r.elements) < maxKeptElements {
			r.elements = append(r.elements, r.keepValue(source))
		} else {
			// In r.strings, the repeats in a long array would stay alive as long as the fields.
			r.elements = append(r.elements, valueOf(source))
		}
		r.arrayBuffer = append(appendCanonical(r.arrayBuffer, source), ',')
	}
	r.arrayBuffer = append(bytes.TrimSuffix(r.arrayBuffer, []byte{','}), ']')
	elements := slices.Clip(r.elements[first:])
	slices.Sort(elements)
	return Field{Key: key, Value: Value(r.keep(r.arrayBuffer)), Elements: slices.Compact(elements)}, r.skipDelimiter()
}

func (r *fieldReader) skipDelimiter() error {
	_, err := r.decoder.ReadToken()
	return err
}

func (r *fieldReader) keepValue(source jsontext.Value) Value {
	r.valueBuffer = appendValue(r.valueBuffer[:0], source)
	return Value(r.keep(r.valueBuffer))
}

// keep copies content to the end of r.strings, and returns it as a string.
func (r *fieldReader) keep(content []byte) string {
	start := r.strings.Len()
	r.strings.Write(content)
	return r.strings.String()[start:]
}
