package filter

import (
	"bytes"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/record"
)

// lenient reads all that a store may hold. Of two members with one name, the last counts.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

// items yields the members of a valid object, or the elements of a valid array with no names.
func items(source jsontext.Value) iter.Seq2[string, jsontext.Value] {
	return func(yield func(string, jsontext.Value) bool) {
		decoder := decoders.Get().(*jsontext.Decoder)
		decoder.Reset(bytes.NewBuffer(source), lenient...)
		defer func() {
			decoder.Reset(new(bytes.Buffer)) // or the pool would keep the source in memory
			decoders.Put(decoder)
		}()
		next := func() jsontext.Value {
			if kind := decoder.PeekKind(); kind == '}' || kind == ']' {
				return nil // reading a value here would make an error
			}
			value, _ := decoder.ReadValue() // the source is valid
			end := int(decoder.InputOffset())
			return source[end-len(value) : end]
		}
		opening, _ := decoder.ReadToken()
		named := opening.Kind() == '{'
		for item := next(); len(item) > 0; item = next() {
			name := ""
			if named {
				name = string(unquote(item))
				item = next()
			}
			if !yield(name, item) {
				return
			}
		}
	}
}

// isPlain reports whether a valid JSON string is its own content between quotes, and so is canonical.
func isPlain(quoted jsontext.Value) bool {
	return bytes.IndexByte(quoted, '\\') < 0 && utf8.Valid(quoted)
}

// unquote returns the content of a valid JSON string, which may be a part of quoted.
func unquote(quoted jsontext.Value) []byte {
	if isPlain(quoted) {
		return quoted[1 : len(quoted)-1]
	}
	// Half a surrogate pair, or invalid UTF-8, becomes U+FFFD.
	content, _ := jsontext.AppendUnquote(make([]byte, 0, len(quoted)), quoted)
	return content
}

func appendQuoted[S string | []byte](form []byte, content S) []byte {
	form, _ = jsontext.AppendQuote(form, content) // unquote gives valid UTF-8
	return form
}

// appendCanonical appends JSON that two values share only if they are the same.
func appendCanonical(form []byte, source jsontext.Value) []byte {
	switch source.Kind() {
	case '"':
		if isPlain(source) {
			return append(form, source...)
		}
		return appendQuoted(form, unquote(source))
	case '0':
		return append(form, canonicalNumber(string(source))...)
	case '[', '{':
		c := canonicalizer{decoder: jsontext.NewDecoder(bytes.NewBuffer(source), lenient...), form: form}
		c.limit = len(form) + maxCanonicalBytes
		c.appendNext()
		return c.form
	}
	return append(form, source...)
}

// maxCanonicalBytes is more than any metadata can take, even if it is all numbers like 1e20. A longer operand equals
// nothing, and still does if it is cut short here.
const maxCanonicalBytes = 5 * record.MaxMetadataBytes

// A canonicalizer reads an array or an object once. To read each level's items in turn would take as many times as
// long as the value is deep.
type canonicalizer struct {
	decoder       *jsontext.Decoder
	form, scratch []byte
	// limit is the length of the form at which it stops.
	limit int
}

// A span is where a member lies in the form, with its name and the comma after it.
type span struct {
	name       string
	start, end int
}

func (c *canonicalizer) appendNext() {
	switch c.decoder.PeekKind() {
	case '[':
		for c.appendBracket(); c.hasMore(); c.form = append(c.form, ',') {
			c.appendNext()
		}
	case '{':
		c.appendBracket()
		c.appendMembers()
	default:
		value, _ := c.decoder.ReadValue()
		c.form = appendCanonical(c.form, value)
		return
	}
	c.form = bytes.TrimSuffix(c.form, []byte{','})
	c.appendBracket()
}

func (c *canonicalizer) appendBracket() {
	bracket, _ := c.decoder.ReadToken()
	c.form = append(c.form, byte(bracket.Kind()))
}

func (c *canonicalizer) hasMore() bool {
	kind := c.decoder.PeekKind()
	return kind != ']' && kind != '}' && kind != 0 && len(c.form) < c.limit
}

// appendMembers puts them in the order of their names.
func (c *canonicalizer) appendMembers() {
	var members []span
	first := len(c.form)
	for c.hasMore() {
		quoted, _ := c.decoder.ReadValue()
		member := span{name: string(unquote(quoted)), start: len(c.form)}
		c.form = append(appendQuoted(c.form, member.name), ':')
		c.appendNext()
		c.form = append(c.form, ',')
		member.end = len(c.form)
		members = append(members, member)
	}
	if len(members) < 2 {
		return
	}
	slices.SortStableFunc(members, func(a, b span) int { return strings.Compare(a.name, b.name) })
	c.scratch = append(c.scratch[:0], c.form[first:]...)
	c.form = c.form[:first]
	for i, member := range members {
		if isLastOfItsName := i+1 == len(members) || members[i+1].name != member.name; isLastOfItsName {
			c.form = append(c.form, c.scratch[member.start-first:member.end-first]...)
		}
	}
}

// canonicalNumber keeps every digit of an integer, and of a float that is too large for float64.
func canonicalNumber(source string) string {
	if source == "-0" {
		return "0"
	}
	if !isFloat(source) {
		return source
	}
	float, err := strconv.ParseFloat(source, 64)
	switch {
	case err != nil:
		negative, digits, exponent := decimal(source)
		spelling := digits[:1] + strings.TrimSuffix("."+digits[1:], ".") + "e+" + strconv.FormatInt(exponent-1, 10)
		if negative {
			return "-" + spelling
		}
		return spelling
	case float == 0:
		return "0.0"
	}
	return canonicalFloat(float)
}

func canonicalFloat(finite float64) string {
	var buffer [32]byte
	shortest := string(jsontext.AppendFloat(buffer[:0], finite, 64))
	if !isFloat(shortest) {
		shortest += ".0"
	}
	return shortest
}

func isFloat(number string) bool { return strings.ContainsAny(number, ".eE") }

// decimal reads a JSON number as 0.digits times ten to the exponent. Zero has no digits.
func decimal(source string) (negative bool, digits string, exponent int64) {
	magnitude, negative := strings.CutPrefix(source, "-")
	mantissa, power, _ := strings.Cut(strings.ToLower(magnitude), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits = strings.TrimLeft(strings.TrimPrefix(whole, "0")+fraction, "0")
	if power != "" {
		exponent, _ = strconv.ParseInt(power, 10, 48) // clamped if it is absurd
	}
	return negative, strings.TrimRight(digits, "0"), min(exponent+int64(len(digits)-len(fraction)), 1<<46)
}
