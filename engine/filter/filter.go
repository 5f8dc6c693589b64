// Package filter is the language that selects records by their metadata, and the
// equality and order of the values in it.
//
// A filter is a JSON object whose members must all hold. A member is $and, $or or $not,
// or else names a metadata key and gives a value to equal or an object of operators.
// Parse turns one into a tree, which package index evaluates.
package filter

import (
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// Filter is All, Any, Not, Exists, Equals, In, Is, Equivalent or Range. Nil selects every record.
type Filter interface{ isFilter() }

// All holds if each of its filters does.
type All []Filter

// Any holds if one of its filters does.
type Any []Filter

// Not holds if its filter does not.
type Not struct{ Filter Filter }

// Exists holds if the metadata has Key, whatever its value.
type Exists struct{ Key string }

// Equals holds if Key has one of Values, or is an array with one that is not itself an array.
type Equals struct {
	Key    string
	Values []Value
}

// In is an Equals whose values stay in the filter's JSON until they are wanted. As Values, the short
// numbers of one filter would take twenty times as much.
type In struct {
	Key  string
	list jsontext.Value
	len  int
}

// Values returns at most MaxInValues.
func (in In) Values() []Value {
	values := make([]Value, 0, in.len)
	for _, item := range items(in.list) {
		values = append(values, valueOf(item))
	}
	return values
}

// Is holds if Key has one of Values. It does not look into arrays.
type Is struct {
	Key    string
	Values []Value
}

// Equivalent holds if Key has a value that differs from an operand only in how its numbers are
// given: 1, 1.0 and true are alike, at any depth. It does not look into arrays.
type Equivalent struct {
	Key string
	// form is what loosePieces makes of the operand.
	form     string
	from, to Value
}

// Range holds if Key has a value within all of its bounds. It does not look into arrays.
type Range struct {
	Key    string
	bounds []bound
}

func (All) isFilter()        {}
func (Any) isFilter()        {}
func (Not) isFilter()        {}
func (Exists) isFilter()     {}
func (Equals) isFilter()     {}
func (In) isFilter()         {}
func (Is) isFilter()         {}
func (Equivalent) isFilter() {}
func (Range) isFilter()      {}

type bound struct {
	value            Value
	lower, inclusive bool
}

// edge is the least Value on the upper side of the bound.
func (b bound) edge() Value {
	if b.lower == b.inclusive {
		return b.value.Rank()
	}
	return b.value.aboveRank()
}

// comparesAsText is the one case across classes: "2026-03" is no timestamp, but bounds them usefully.
func (b bound) comparesAsText(c class) bool { return b.value.class() == text && c == timestamp }

// Holds reports whether v is within the range.
func (r Range) Holds(v Value) bool {
	for _, b := range r.bounds {
		compared := v
		if b.comparesAsText(v.class()) {
			compared = Value(text) + Value(timestampText(v))
		}
		if compared.class() != b.value.class() || (compared >= b.edge()) != b.lower {
			return false
		}
	}
	return true
}

// Spans yields intervals [from, to) that contain every value for which the range Holds.
func (r Range) Spans() iter.Seq2[Value, Value] {
	return func(yield func(from, to Value) bool) {
		for c := number; c < unordered; c++ {
			if from, to := r.span(c); from < to && !yield(from, to) {
				return
			}
		}
	}
}

func (r Range) span(c class) (from, to Value) {
	from, to = Value(c), Value(c+1)
	for _, b := range r.bounds {
		switch {
		case b.comparesAsText(c):
		case b.value.class() != c:
			return "", ""
		case b.lower:
			from = max(from, b.edge())
		default:
			to = min(to, b.edge())
		}
	}
	return from, to
}
