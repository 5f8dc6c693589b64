package filter

import (
	"encoding/binary"
	"strings"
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
//	timestamp  seconds, nanoseconds; the string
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
	FirstUnordered = Value(unordered)
	FirstArray     = FirstUnordered + "["
	AboveArrays    = FirstUnordered + Value(rune('['+1))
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

// MarshalJSON returns the canonical JSON of v.
func (v Value) MarshalJSON() ([]byte, error) {
	switch v.class() {
	case number:
		return []byte(v[len(v.Rank()):]), nil
	case timestamp:
		return jsontext.AppendQuote(nil, v[timestampRankBytes:])
	case text:
		return jsontext.AppendQuote(nil, v[1:])
	}
	return []byte(v[1:]), nil
}

// valueOf converts valid JSON.
func valueOf(source jsontext.Value) Value {
	switch source.Kind() {
	case '0':
		return numberValue(canonicalNumber(string(source)))
	case '"':
		return stringValue(unquote(source))
	}
	return Value(appendCanonical([]byte{byte(unordered)}, source))
}

// positiveEnd sorts below every digit. A negative number has its bytes inverted, this one too.
const positiveEnd byte = 0

// numberValue orders by decimal digits, because float64 cannot tell large integers apart.
func numberValue(canonical string) Value {
	negative, digits, exponent := decimal(canonical)
	form := []byte{byte(number), '>'}
	if digits == "" {
		form[1], exponent, negative = '=', 0, false
	}
	form = binary.BigEndian.AppendUint64(form, uint64(exponent)^signBit)
	form = append(append(form, digits...), positiveEnd)
	if negative {
		form[1] = '<'
		for i := 2; i < len(form); i++ {
			form[i] = ^form[i]
		}
	}
	return Value(append(form, canonical...))
}

func stringValue(s string) Value {
	instant, ok := ParseTimestamp(s)
	if !ok {
		return Value(text) + Value(s)
	}
	form := append(make([]byte, 0, timestampRankBytes+len(s)), byte(timestamp))
	form = binary.BigEndian.AppendUint64(form, uint64(instant.Unix())^signBit) //nolint:gosec // the bits are wanted
	form = binary.BigEndian.AppendUint32(form, uint32(instant.Nanosecond()))   //nolint:gosec // below 1e9
	return Value(append(form, s...))
}

// zoneLayouts is by the length of the zone.
var zoneLayouts = map[int]string{0: "", 1: "Z07", 3: "-07", 5: "-0700", 6: "-07:00"}

// ParseTimestamp reads an ISO 8601 date, with or without a time. With no zone it is in UTC.
func ParseTimestamp(s string) (time.Time, bool) {
	const dateBytes, maxBytes = len(time.DateOnly), 64
	if len(s) < dateBytes || len(s) > maxBytes || s[4] != '-' || s[7] != '-' {
		return time.Time{}, false
	}
	s, layout := strings.ToUpper(s), time.DateOnly
	if len(s) > dateBytes {
		clock, zone := s[dateBytes+1:], ""
		if at := strings.IndexAny(clock, "Z+-"); at >= 0 {
			clock, zone = clock[:at], clock[at:]
		}
		if strings.IndexByte(clock, ':') != len("15") || clock[0] == ' ' {
			return time.Time{}, false // Parse would let an hour have one digit
		}
		separator, clockLayout := "T", time.TimeOnly
		if s[dateBytes] == ' ' {
			separator = " "
		}
		if len(clock) == len("15:04") {
			clockLayout = "15:04"
		}
		layout += separator + clockLayout + zoneLayouts[len(zone)]
	}
	instant, err := time.ParseInLocation(layout, s, time.UTC)
	return instant, err == nil
}
