package filter

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// FuzzScanFields checks that the scanner, unless it gives up, agrees with the decoder.
func FuzzScanFields(f *testing.F) {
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
	f.Fuzz(func(t *testing.T, metadata string) {
		got, ok := scanFields([]byte(metadata))
		if !ok {
			return
		}
		want, err := decodeFields([]byte(metadata))
		for _, fields := range [][]Field{got, want} {
			slices.SortFunc(fields, func(a, b Field) int { return cmp.Compare(a.Key, b.Key) })
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %q, want %q, %v", metadata, got, want, err)
		}
	})
}

func TestTheUsualMetadataIsScanned(t *testing.T) {
	const usual = `{"id":"記","at":"2026-03-01T01:02:03.000004","tags":["a"],"n":0.5,"on":true,"own":{"a":"\n"}}`
	if _, ok := scanFields([]byte(usual)); !ok {
		t.Error("the scanner gave up")
	}
}
