package filter

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// maxScannedFields bounds the search for a repeated key, which is quadratic.
	maxScannedFields = 64
	// maxDecodedBytes keeps a value that is decoded apart from its object well within the limit on nesting.
	maxDecodedBytes = 8 << 10
)

// A scanner reads the usual metadata several times faster than a decoder, and in few
// allocations: a compact object whose keys are distinct and have no escapes.
type scanner struct {
	rest []byte
	// kept holds the bytes of the keys and of most values.
	kept strings.Builder
	// keyHashes has a bit for each key so far.
	keyHashes uint64
}

// scanFields is decodeFields, unless it gives up, as it does on all that is invalid.
func scanFields(metadata []byte) (fields []Field, ok bool) {
	s := scanner{rest: metadata}
	if !s.skip('{') {
		return nil, false
	}
	s.kept.Grow(len(metadata))
	fields = make([]Field, 0, min(bytes.Count(metadata, []byte{','})+1, maxScannedFields))
	for more := true; more; more = s.skip(',') {
		name, isPlain := s.plainString()
		if !isPlain || !s.skip(':') || len(fields) == maxScannedFields {
			return nil, false
		}
		key := s.keep(name)
		if s.mayRepeat(key) && slices.ContainsFunc(fields, func(f Field) bool { return f.Key == key }) {
			return nil, false
		}
		field, ok := s.member(key)
		if !ok {
			return nil, false
		}
		fields = append(fields, field)
	}
	return fields, string(s.rest) == "}"
}

// mayRepeat notes a key, and is false for most that have not come before.
func (s *scanner) mayRepeat(key string) bool {
	hash := len(key)
	if key != "" {
		hash += 7 * int(key[len(key)-1])
	}
	before := s.keyHashes
	s.keyHashes |= 1 << (hash % 64)
	return s.keyHashes == before
}

func (s *scanner) member(key string) (Field, bool) {
	start := s.rest
	if value, ok := s.scalar(); ok {
		return Field{Key: key, Value: value}, true
	}
	s.rest = start
	if elements, ok := s.plainStrings(); ok {
		canonical := start[:len(start)-len(s.rest)]
		return Field{Key: key, Value: s.keepValue(unordered, canonical), Elements: distinct(elements)}, true
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(start), lenient...)
	member, err := decoder.ReadValue()
	if err != nil || len(member) > maxDecodedBytes {
		return Field{}, false
	}
	s.rest = start[decoder.InputOffset():]
	return decodeField(key, member), true
}

func (s *scanner) scalar() (Value, bool) {
	if content, isPlain := s.plainString(); isPlain {
		return s.stringValue(content), true
	}
	length := slices.IndexFunc(s.rest, func(c byte) bool { return c == ',' || c == '}' })
	if length <= 0 {
		return "", false
	}
	token := s.rest[:length]
	s.rest = s.rest[length:]
	switch string(token) {
	case "true":
		return FirstUnordered + "true", true
	case "false":
		return FirstUnordered + "false", true
	case "null":
		return FirstUnordered + "null", true
	}
	if !isPlainNumber(token) {
		return "", false
	}
	canonical := s.keep(token)
	if !isSurelyCanonical(canonical) {
		canonical = canonicalNumber(canonical)
	}
	var buffer [64]byte
	return Value(s.keep(numberForm(buffer[:], canonical))), true
}

// isPlainNumber reports whether token is a JSON number with no exponent.
func isPlainNumber(token []byte) bool {
	isDigits := func(part []byte) bool {
		return len(part) > 0 && !slices.ContainsFunc(part, func(c byte) bool { return c < '0' || c > '9' })
	}
	whole, fraction, hasPoint := bytes.Cut(bytes.TrimPrefix(token, []byte{'-'}), []byte{'.'})
	return isDigits(whole) && (whole[0] != '0' || len(whole) == 1) && (!hasPoint || isDigits(fraction))
}

// isSurelyCanonical spares most plain numbers the way through float64, which keeps 15 digits
// and is spelt with no exponent down to a millionth.
func isSurelyCanonical(plain string) bool {
	return len(plain) <= 15 && plain[len(plain)-1] != '0' && !strings.Contains(plain, ".000000")
}

// plainStrings reads a compact array of plain strings, which is its own canonical JSON.
func (s *scanner) plainStrings() (elements []Value, ok bool) {
	if !s.skip('[') {
		return nil, false
	} else if s.skip(']') {
		return nil, true
	}
	for more := true; more; more = s.skip(',') {
		content, isPlain := s.plainString()
		if !isPlain {
			return nil, false
		}
		elements = append(elements, s.stringValue(content))
	}
	return elements, s.skip(']')
}

// isPlainASCII is by byte.
var isPlainASCII = func() (table [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

// plainString reads a string that is valid UTF-8 and has no escapes, or else reads nothing.
func (s *scanner) plainString() (content []byte, ok bool) {
	rest := s.rest
	if len(rest) == 0 || rest[0] != '"' {
		return nil, false
	}
	isASCII := true
	for at := 1; at < len(rest); at++ {
		switch c := rest[at]; {
		case isPlainASCII[c]:
		case c >= utf8.RuneSelf:
			isASCII = false
		case c == '"' && (isASCII || utf8.Valid(rest[:at])):
			s.rest = rest[at+1:]
			return rest[1:at], true
		default:
			return nil, false
		}
	}
	return nil, false
}

func (s *scanner) stringValue(content []byte) Value {
	if instant, isUsual := parseUsual(content); isUsual {
		var form [timestampRankBytes + 1]byte
		return Value(s.keep(append(appendTimestampRank(form[:0], instant), usual)))
	}
	value := s.keepValue(text, content)
	if instant, ok := parseAnySpelling(string(value[1:])); ok {
		return timestampValue(instant, string(value[1:]))
	}
	return value
}

func (s *scanner) skip(c byte) bool {
	if len(s.rest) == 0 || s.rest[0] != c {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *scanner) keep(content []byte) string {
	s.kept.Write(content)
	return s.kept.String()[s.kept.Len()-len(content):]
}

func (s *scanner) keepValue(c class, content []byte) Value {
	start := s.kept.Len()
	s.kept.WriteByte(byte(c))
	s.kept.Write(content)
	return Value(s.kept.String()[start:])
}
