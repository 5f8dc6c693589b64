package filter

import (
	"iter"
	"math"
	"strconv"
	"strings"
)

// infinity stands for every float that is too large for float64.
const infinity = "1e+999"

// equivalence is the filter for $equiv. It lists the matching values where they are few.
func equivalence(key string, operand Value) Filter {
	if operand.class() == text || operand.class() == timestamp {
		return Is{key, []Value{operand}}
	}
	var loose strings.Builder
	for piece := range loosePieces(operand) {
		loose.WriteString(piece)
	}
	form := loose.String()
	switch before, first, _ := cutNumber(form); {
	case first == "":
		return Is{key, []Value{operand}}
	case before != "":
		// Each number multiplies the spellings, but all of them begin alike.
		return Equivalent{key, form, FirstUnordered + Value(before), FirstUnordered + Value(before) + "\xff"}
	case first == infinity:
		return Equivalent{key, form, numberValue(canonicalFloat(math.MaxFloat64)), Value(number + 1)}
	case first == "-"+infinity:
		return Equivalent{key, form, Value(number), numberValue(canonicalFloat(-math.MaxFloat64))}
	}
	return Is{key, spellings(form)}
}

// spellings returns the values that looseNumber gives this finite form.
func spellings(form string) []Value {
	float, _ := strconv.ParseFloat(form, 64) // infinite for a huge integer, which has no other spelling
	values := []Value{numberValue(form)}
	if isFloat(form) && float == math.Trunc(float) {
		values = append(values, numberValue(allDigits(float)))
	}
	if float == 0 || float == 1 {
		values = append(values, FirstUnordered+Value(strconv.FormatBool(float == 1)))
	}
	return values
}

// Holds reports whether v is equivalent to the operand.
func (e Equivalent) Holds(v Value) bool {
	if v < e.from || v >= e.to {
		return false
	}
	rest := e.form
	for piece := range loosePieces(v) {
		if !strings.HasPrefix(rest, piece) {
			return false
		}
		rest = rest[len(piece):]
	}
	return rest == ""
}

// Spans yields intervals [from, to) that contain every value for which e Holds.
func (e Equivalent) Spans() iter.Seq2[Value, Value] {
	return func(yield func(from, to Value) bool) { yield(e.from, e.to) }
}

// loosePieces yields, in order, the pieces of JSON that two values share only if they are
// equivalent. v must not be a string.
func loosePieces(v Value) iter.Seq[string] {
	return func(yield func(string) bool) {
		rest := string(v[1:])
		if v.class() == number {
			rest = string(v[len(v.Rank()):])
		}
		for rest != "" {
			before, next, after := cutNumber(rest)
			if !yield(before) || next == "" || !yield(looseNumber(next)) {
				return
			}
			rest = after
		}
	}
}

// cutNumber splits canonical JSON around its first number or boolean, which is empty if it has none.
// A decoder would cost too much, as this runs on each value in a span.
func cutNumber(canonical string) (before, found, after string) {
	for i, inString := 0, false; i < len(canonical); i++ {
		switch c := canonical[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && strings.IndexByte("-0123456789tf", c) >= 0:
			end := len(canonical)
			if length := strings.IndexAny(canonical[i:], ",]}"); length >= 0 {
				end = i + length
			}
			return canonical[:i], canonical[i:end], canonical[end:]
		}
	}
	return canonical, "", ""
}

// looseNumber spells a canonical number or boolean as a float, unless no float64 has its exact value.
func looseNumber(canonical string) string {
	switch canonical {
	case "true":
		return "1.0"
	case "false":
		return "0.0"
	}
	switch float, _ := strconv.ParseFloat(canonical, 64); { // infinite if it is too large
	case !isFloat(canonical) && allDigits(float) == canonical:
		return canonicalFloat(float)
	case isFloat(canonical) && math.IsInf(float, 1):
		return infinity
	case isFloat(canonical) && math.IsInf(float, -1):
		return "-" + infinity
	}
	return canonical
}

// allDigits is exact, where the shortest spelling of a large float ends in zeros.
func allDigits(whole float64) string { return strconv.FormatFloat(whole, 'f', 0, 64) }
