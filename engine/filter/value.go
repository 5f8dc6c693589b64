package filter

import (
	"encoding/binary"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Value is a JSON value in a form that Go's operators can compare. Two are equal only if
// they are the same with strict types: 1, 1.0 and true all differ, while 1.0 and 1e0 do not.
// Numbers come first in order of size, then timestamps by instant, other strings by their
// bytes, and last the values that have no order.
//
// It is a class, then bytes that give the order, then whatever else tells values apart:
//
//	number     sign, exponent, digits, an end mark; the canonical JSON
//	timestamp  seconds, nanoseconds; a mark, and the string unless it is the usual spelling
//	text       the string
//	unordered  the canonical JSON
type Value string

type class byte

const (
	number class = iota + 1
	timestamp
	text
	unordered
)

// Places in the order of values, which are not values themselves.
const (
	FirstTimestamp  = Value(timestamp)
	AboveTimestamps = Value(text)
	FirstUnordered  = Value(unordered)
	FirstArray      = FirstUnordered + "["
	AboveArrays     = FirstUnordered + Value(rune('['+1))
)

const (
	numberDigitsAt     = 1 + 1 + 8
	timestampRankBytes = 1 + 8 + 4
	// signBit makes a two's complement integer sort by its bytes.
	signBit = 1 << 63
)

func (v Value) class() class { return class(v[0]) }

// IsOrdered reports whether v is a number or a string.
func (v Value) IsOrdered() bool { return v < FirstUnordered }

// IsArray reports whether v is a JSON array.
func (v Value) IsArray() bool { return FirstArray <= v && v < AboveArrays }

// Rank is the part of v that gives its order. 1 and 1.0 share one, as do two spellings of an instant.
func (v Value) Rank() Value {
	switch v.class() {
	case number:
		end := numberDigitsAt
		for v[end] != positiveEnd && v[end] != ^positiveEnd {
			end++
		}
		return v[:end+1]
	case timestamp:
		return v[:timestampRankBytes]
	}
	return v
}

// aboveRank is above every value of v's rank, and not above any of a higher rank.
func (v Value) aboveRank() Value {
	if v.class() == number || v.class() == timestamp {
		return v.Rank() + "\xff" // what follows their rank is ASCII
	}
	return v + "\x00"
}

// Float returns v if it is a number. One beyond float64 is infinite.
func (v Value) Float() (float64, bool) {
	if v == "" || v.class() != number {
		return 0, false
	}
	value, _ := strconv.ParseFloat(string(v[len(v.Rank()):]), 64)
	return value, true
}

// Time returns v if it is a timestamp.
func (v Value) Time() (time.Time, bool) {
	if v == "" || v.class() != timestamp {
		return time.Time{}, false
	}
	return instantOf(v), true
}

// Text returns v if it is a string.
func (v Value) Text() (string, bool) {
	switch {
	case v == "":
	case v.class() == timestamp:
		return timestampText(v), true
	case v.class() == text:
		return string(v[1:]), true
	}
	return "", false
}

// TextPlace returns where s would stand among the strings that are not timestamps.
func TextPlace(s string) Value { return Value(text) + Value(s) }

// MarshalJSON returns the canonical JSON of v.
func (v Value) MarshalJSON() ([]byte, error) {
	switch v.class() {
	case number:
		return []byte(v[len(v.Rank()):]), nil
	case timestamp:
		return jsontext.AppendQuote(nil, timestampText(v))
	case text:
		return jsontext.AppendQuote(nil, v[1:])
	}
	return []byte(v[1:]), nil
}

// valueOf converts valid JSON.
func valueOf(source jsontext.Value) Value {
	const usualMaxBytes = 64
	return Value(appendValue(slices.Grow(make([]byte, 0, usualMaxBytes), len(source)+2), source))
}

// appendValue appends the bytes of the Value of valid JSON.
func appendValue(form []byte, source jsontext.Value) []byte {
	switch source.Kind() {
	case '0':
		return appendNumber(form, canonicalNumber(string(source)))
	case '"':
		return appendString(form, unquote(source))
	}
	return appendCanonical(append(form, byte(unordered)), source)
}

// positiveEnd sorts below every digit. A negative number has its bytes inverted, this one too.
const positiveEnd byte = 0

func numberValue(canonical string) Value { return Value(appendNumber(nil, canonical)) }

// appendNumber orders by decimal digits, because float64 cannot tell large integers apart.
func appendNumber(form []byte, canonical string) []byte {
	negative, digits, exponent := decimal(canonical)
	sign := byte('>')
	if digits == "" {
		sign = '=' // zero has one rank, whatever its sign and exponent
		exponent = 0
	} else if negative {
		sign = '<'
	}
	form = append(form, byte(number), sign)
	magnitudeAt := len(form)
	form = binary.BigEndian.AppendUint64(form, uint64(exponent)^signBit)
	form = append(append(form, digits...), positiveEnd)
	if sign == '<' {
		for i := magnitudeAt; i < len(form); i++ {
			form[i] = ^form[i]
		}
	}
	return append(form, canonical...)
}

func appendString(form, content []byte) []byte {
	if instant, isUsual := parseUsual(content); isUsual {
		return append(appendTimestampRank(form, instant), usual)
	}
	if mayBeTimestamp(content) {
		if instant, isTimestamp := parseAnySpelling(string(content)); isTimestamp {
			return appendUnusualTimestamp(form, instant, content)
		}
	}
	return append(append(form, byte(text)), content...)
}
