// Package filter is the language that selects records by their metadata.
//
// A filter is a JSON object of key: term pairs, all of which must hold. A term is a
// value to equal, or an object of the operators $eq, $in and $exists. An array in
// the metadata also equals each of its elements.
package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Limits on one filter.
const (
	MaxBytes    = 1 << 20
	MaxInValues = 1024
)

// Filter selects records. The zero value selects all of them.
type Filter struct {
	conditions []condition
}

// A condition tests the canonical forms of one key, which are nil if it is missing.
type condition struct {
	key   string
	holds func(forms []string) bool
}

// Parse reads a filter. No data, null and {} select everything.
func Parse(data []byte) (Filter, error) {
	var f Filter
	if len(data) == 0 {
		return f, nil
	}
	if len(data) > MaxBytes {
		return f, fmt.Errorf("filter has %d bytes; the limit is %d", len(data), MaxBytes)
	}
	terms, err := decodeObject(data)
	if err != nil {
		return f, errors.New("filter must be a JSON object")
	}
	for key, term := range terms {
		if strings.HasPrefix(key, "$") {
			return Filter{}, fmt.Errorf("filter key %q must not begin with $", key)
		}
		for operator, operand := range operatorsOf(term) {
			holds, err := compile(operator, operand)
			if err != nil {
				return Filter{}, fmt.Errorf("filter key %q: %w", key, err)
			}
			f.conditions = append(f.conditions, condition{key, holds})
		}
	}
	return f, nil
}

// IsEmpty reports whether the filter has no conditions.
func (f Filter) IsEmpty() bool { return len(f.conditions) == 0 }

// Matches reports whether a record with these fields is selected.
func (f Filter) Matches(fields Fields) bool {
	for _, c := range f.conditions {
		if !c.holds(fields[c.key]) {
			return false
		}
	}
	return true
}

func operatorsOf(term any) map[string]any {
	object, _ := term.(map[string]any)
	for key := range object {
		if strings.HasPrefix(key, "$") {
			return object
		}
	}
	return map[string]any{"$eq": term}
}

func compile(operator string, operand any) (func(forms []string) bool, error) {
	switch operator {
	case "$eq":
		want := canonical(operand)
		return func(forms []string) bool { return slices.Contains(forms, want) }, nil
	case "$in":
		return compileIn(operand)
	case "$exists":
		want, ok := operand.(bool)
		if !ok {
			return nil, errors.New("$exists takes true or false")
		}
		return func(forms []string) bool { return (forms != nil) == want }, nil
	default:
		return nil, fmt.Errorf("%q is not an operator; use $eq, $in or $exists", operator)
	}
}

func compileIn(operand any) (func(forms []string) bool, error) {
	values, ok := operand.([]any)
	if !ok || len(values) > MaxInValues {
		return nil, fmt.Errorf("$in takes an array of at most %d values", MaxInValues)
	}
	wanted := make(map[string]bool, len(values))
	for _, value := range values {
		switch value.(type) {
		case []any, map[string]any:
			return nil, errors.New("$in takes only strings, numbers, booleans and null")
		}
		wanted[canonical(value)] = true
	}
	return func(forms []string) bool {
		return slices.ContainsFunc(forms, func(form string) bool { return wanted[form] })
	}, nil
}
