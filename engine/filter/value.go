package filter

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Fields is a record's metadata, prepared for matching. It maps each key to the
// canonical forms that equal its value: the value's own and, for an array, those of
// the elements that are not arrays.
type Fields map[string][]string

// ParseFields prepares a JSON object for matching.
func ParseFields(metadata []byte) (Fields, error) {
	object, err := decodeObject(metadata)
	if err != nil {
		return nil, err
	}
	fields := make(Fields, len(object))
	for key, value := range object {
		forms := []string{canonical(value)}
		elements, _ := value.([]any)
		for _, element := range elements {
			if _, nested := element.([]any); !nested {
				forms = append(forms, canonical(element))
			}
		}
		fields[key] = forms
	}
	return fields, nil
}

func decodeObject(data []byte) (map[string]any, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var object map[string]any
	err := decoder.Decode(&object)
	return object, err
}

// canonical returns a string that two JSON values share only if they are the same.
// Types are strict: 1, 1.0 and true all differ, while 1.0 and 1e0 do not.
func canonical(value any) string {
	return string(appendCanonical(nil, value))
}

func appendCanonical(form []byte, value any) []byte {
	switch value := value.(type) {
	case bool:
		return strconv.AppendBool(form, value)
	case string:
		return strconv.AppendQuote(form, value)
	case json.Number:
		return appendNumber(form, value)
	case []any:
		form = append(form, '[')
		for _, element := range value {
			form = append(appendCanonical(form, element), ',')
		}
		return append(form, ']')
	case map[string]any:
		form = append(form, '{')
		for _, key := range slices.Sorted(maps.Keys(value)) {
			form = append(appendCanonical(strconv.AppendQuote(form, key), value[key]), ',')
		}
		return append(form, '}')
	default:
		return append(form, "null"...)
	}
}

func appendNumber(form []byte, number json.Number) []byte {
	float, err := number.Float64()
	// Integers, and floats too large for float64, keep every digit.
	if err != nil || !strings.ContainsAny(number.String(), ".eE") {
		return append(form, number...)
	}
	if float == 0 {
		float = 0 // -0.0 equals 0.0
	}
	return strconv.AppendFloat(form, float, 'e', -1, 64)
}
