package filter

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

// plainFields is ParseFields with no regard for speed: it decodes each value on its own.
func plainFields(source jsontext.Value) (fields []Field, isObject bool) {
	if source.Kind() != '{' || !source.IsValid(lenient...) {
		return nil, false
	}
	for key, member := range maps.Collect(items(source)) {
		field := Field{Key: key, Value: valueOf(member)}
		if member.Kind() == '[' {
			for _, element := range items(member) {
				field.Elements = append(field.Elements, valueOf(element))
			}
		}
		slices.Sort(field.Elements)
		field.Elements = slices.Compact(field.Elements)
		fields = append(fields, field)
	}
	return fields, true
}

// FuzzParseFields checks that ParseFields agrees with plainFields.
func FuzzParseFields(f *testing.F) {
	for value := range strings.FieldsSeq(`true false null tru truex 0 -0 01 - 1. .5 0.50 -1.5
		0.000001 0.0000001 -0.0 10 0.1234567890123 0.10000000000000001
		1e3 1.2.3 "" "a" "a\"" "\ud800" "記" "a
		"2026-03-01" "2026-03-01T01:02:03" "2026-03-01T01:02:03.000000"
		"2026-03-01T01:02:03.000004" "2026-02-30T01:02:03"
		[] ["b","a","b"] ["a",] ["a" ["a",1] [1,2] [["a"]] ["2026-03-01T01:02:03"]
		{} {"b":1,"a":2} 1,"a":2 1,"\u0061":2 1, 1}`) {
		f.Add(`{"a":` + value + `}`)
		f.Add(`{"a": ` + value + `,"z":"<\u2028>"}`)
	}
	f.Add("{\"a\":[\"\u2028\x7f<\"],\"b\":\"\xff\"}")
	f.Add("{\"a\":\"\n\"}")
	f.Add(`{"a":` + strings.Repeat("[", 10000) + strings.Repeat("]", 10000) + `}`)
	f.Add(`{"a":["y","x","y"],"b":["z"],"c":[1,2,3,4,5,6,7,8,9],"d":[{"e":1,"e":2}]}`)
	f.Add(`{"long":[` + strings.Repeat(`1,"a",`, 50) + `2],"next":[3]}`)
	f.Add(`{` + strings.Repeat(`"a":1,"b":2,`, 50) + `"a":3}`)
	f.Fuzz(func(t *testing.T, metadata string) {
		got, err := ParseFields([]byte(metadata))
		want, isObject := plainFields([]byte(metadata))
		for _, fields := range [][]Field{got, want} {
			slices.SortFunc(fields, func(a, b Field) int { return cmp.Compare(a.Key, b.Key) })
		}
		isSame := func(a, b Field) bool {
			return a.Key == b.Key && a.Value == b.Value && slices.Equal(a.Elements, b.Elements)
		}
		if isObject != (err == nil) || !slices.EqualFunc(got, want, isSame) {
			t.Errorf("%q: got %q and %v, want %q", metadata, got, err, want)
		}
	})
}

func TestFieldsOutliveTheirSourceAndTheNextParse(t *testing.T) {
	const metadata = `{"a":"first","b":["x","y"]}`
	source := []byte(metadata)
	got, err := ParseFields(source)
	if err != nil {
		t.Fatal(err)
	}
	before := fmt.Sprint(got)
	copy(source, `{"c":"other","d":["v","w"]}`)
	if _, err := ParseFields(source); err != nil || fmt.Sprint(got) != before {
		t.Errorf("%q became %q: %v", before, got, err)
	}
}
