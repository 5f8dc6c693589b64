package filter_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// FuzzParse checks that Parse takes exactly the grammar, that spelling and wrapping leave the
// tree as it is, and that a range's spans contain what it holds.
func FuzzParse(f *testing.F) {
	for _, source := range []string{
		``, `null`, `{}`, `[]`, `{"a":1,"a":2}`, `{"a":"\ud800"}`, `{"a":1} x`, `{"$where":1}`, `{"\u0024or":[]}`,
		`{"a": 1.0, "b": [1, {"c": null}], "d": {"e": {"$f": true}}}`, `{"a":{"$eq":1,"b":2}}`, `{"a":{"$in":[[1]]}}`,
		`{"a":{"$in":[1,"x",null],"$nin":[],"$ne":{},"$exists":false}}`, `{"a":{"$gt":true}}`, `{"a":{"$exists":1}}`,
		`{"$and":[{"$or":[{},{"a":1}]},{"$not":{"$and":[]}}]}`, `{"$not":null}`, `{"$or":{}}`,
		`{"a":{"$gt":1,"$lt":"b"}}`,
		`{"a":{"$gte":-1e0,"$lt":9007199254740993}}`, `{"a":{"$gt":"2026-03","$lte":"2026-03-01 05:30+05:30"}}`,
		`{"a":{"$equiv":[false],"$ne":1},"b":{"$equiv":{"$gt":null}},"c":{"$equiv":-1e999}}`,
	} {
		f.Add(source, `[-1,1.0,9007199254740992,"2026-03-01","2026-03-01T00:00:01Z","2026-04","",null,[0]]`)
	}
	f.Fuzz(func(t *testing.T, source, probes string) {
		parsed, err := filter.Parse(t.Context(), []byte(source))
		if len(source) >= filter.MaxConditions {
			return // it may be past a limit
		}
		isValid := source == "" ||
			(jsontext.Value(source).IsValid() && (plainJSON(source) == nil || isFilter(plainJSON(source))))
		if isValid != (err == nil) {
			t.Fatalf("valid is %v, but the error is %v", isValid, err)
		} else if err != nil || plainJSON(source) == nil {
			return
		}
		respelt, _ := jsontext.AppendFormat(nil, []byte(source), jsontext.Multiline(true), jsontext.EscapeForHTML(true))
		for other, want := range map[string]filter.Filter{
			string(respelt):                parsed,
			`{"$and":[{},` + source + `]}`: parsed,
			`{"$or":[{},` + source + `]}`:  nil,
			`{"$not":` + source + `}`:      filter.All{filter.Not{Filter: parsed}},
		} {
			got, err := filter.Parse(t.Context(), []byte(other))
			if err != nil || !reflect.DeepEqual(expanded(got), expanded(want)) {
				t.Errorf("%s: got %#v, %v; want %#v", other, got, err, want)
			}
		}
		checkSpans(t, parsed, fieldOf(probes).Elements)
	})
}

// expanded replaces each In, which keeps its spelling, with the Equals that it stands for.
func expanded(f filter.Filter) filter.Filter {
	each := func(parts []filter.Filter) (all []filter.Filter) {
		for _, part := range parts {
			all = append(all, expanded(part))
		}
		return all
	}
	switch f := f.(type) {
	case filter.All:
		return filter.All(each(f))
	case filter.Any:
		return filter.Any(each(f))
	case filter.Not:
		return filter.Not{Filter: expanded(f.Filter)}
	case filter.In:
		return filter.Equals{Key: f.Key, Values: f.Values()}
	}
	return f
}

func isFilter(v any) bool {
	members, ok := v.(map[string]any)
	for key, term := range members {
		switch key {
		case "$and", "$or":
			list, isList := term.([]any)
			ok = ok && isList && !slices.ContainsFunc(list, func(part any) bool { return !isFilter(part) })
		case "$not":
			ok = ok && isFilter(term)
		default:
			ok = ok && !strings.HasPrefix(key, "$") && isTerm(term)
		}
	}
	return ok
}

func isTerm(v any) bool {
	operators, _ := v.(map[string]any)
	isPlain, ok := true, true
	for operator, operand := range operators {
		isPlain = isPlain && !strings.HasPrefix(operator, "$")
		kind := reflect.ValueOf(operand).Kind()
		switch operator {
		case "$eq", "$ne", "$equiv":
		case "$gt", "$gte", "$lt", "$lte":
			ok = ok && kind == reflect.String // as is a json.Number
		case "$exists":
			ok = ok && kind == reflect.Bool
		case "$in", "$nin":
			ok = ok && kind == reflect.Slice && !slices.ContainsFunc(operand.([]any), func(item any) bool {
				kind := reflect.ValueOf(item).Kind()
				return kind == reflect.Slice || kind == reflect.Map
			})
		default:
			ok = false
		}
	}
	return isPlain || ok
}

func checkSpans(t *testing.T, parsed filter.Filter, probes []filter.Value) {
	all, _ := parsed.(filter.All)
	for _, part := range all {
		within, isRange := part.(filter.Range)
		for _, v := range probes {
			isCovered := !isRange || !within.Holds(v)
			for from, to := range within.Spans() {
				isCovered = isCovered || (from <= v && v < to)
			}
			if !isCovered {
				t.Errorf("the range holds %q, which is in none of its spans", v)
			}
		}
	}
}

// FuzzPatch checks ParseFields and Patch against the same steps on a map.
func FuzzPatch(f *testing.F) {
	f.Add(`{"a":1.0,"b":[1,1,"x",[1]],"c":{"d":null}}`, `{"e":1E2,"a":12345678901234567890}`, "b")
	f.Add(`{"a":1,"\u0061":2,"b":"\ud800"}`, `{"a":null}`, "a")
	f.Add(`{"":"","\"":"\\"}`, `{}`, "")
	f.Add(`{}`, `{"記":[]}`, "absent")
	f.Add(`[1]`, `{"a":`, "")
	f.Fuzz(func(t *testing.T, metadata, set, unset string) {
		want, isObject := checkedMembers(t, metadata)
		changes, _ := checkedMembers(t, set)
		if !isObject || changes == nil || !jsontext.Value(set).IsValid() {
			return
		}
		kept := keysBesides(metadata, changes, unset)
		delete(want, unset)
		maps.Copy(want, changes)
		patched := string(filter.Patch(compacted(metadata), compacted(set), []string{unset}))
		if got, _ := checkedMembers(t, patched); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %s, want %s", patched, want)
		}
		if got := keysBesides(patched, changes, unset); !slices.Equal(got, kept) {
			t.Errorf("the other keys are now %q, and were %q", got, kept)
		}
	})
}

// checkedMembers returns the members of an object, once it has seen ParseFields agree on them.
func checkedMembers(t *testing.T, source string) (members map[string]json.RawMessage, isObject bool) {
	isObject = json.Unmarshal(compacted(source), &members) == nil && members != nil
	fields, err := filter.ParseFields([]byte(source))
	if isObject != (err == nil) || len(fields) != len(members) {
		t.Fatalf("%s: got %d fields and %v, want %d", source, len(fields), err, len(members))
	}
	for _, field := range fields {
		var elements []json.RawMessage
		_ = json.Unmarshal(members[field.Key], &elements) // none unless it is an array
		var want []filter.Value
		for _, element := range elements {
			want = append(want, fieldOf(string(element)).Value)
		}
		slices.Sort(want)
		if field.Value != fieldOf(string(members[field.Key])).Value ||
			!slices.Equal(field.Elements, slices.Compact(want)) {
			t.Fatalf("%s: got %q", source, field)
		}
	}
	return members, isObject
}

func keysBesides(source string, set map[string]json.RawMessage, unset string) (keys []string) {
	decoder := json.NewDecoder(strings.NewReader(source))
	for _, _ = decoder.Token(); decoder.More(); _ = decoder.Decode(new(json.RawMessage)) {
		if key, _ := decoder.Token(); key != unset && set[key.(string)] == nil {
			keys = append(keys, key.(string))
		}
	}
	return keys
}

// FuzzValue checks that values survive MarshalJSON, and that numbers compare as in math/big.
func FuzzValue(f *testing.F) {
	sources := strings.Fields(`0 -0 -0.0 1e-999 5e-324 0.1 0.10000000000000001 1 1.0 10E-1 -1 -1.2 -1.25 -12 120
		12e1 9007199254740993
		9007199254740993.0 1e23 100000000000000000000000 1.7976931348623157e308 1e309 10.0E+308 -2E+999
		1e99999999999999999999 123e99999999999999999999 0.01e99999999999999999999
		"" "\u0061\u0000" "\ud800" "2026-03-01" "2026-03-01t05:30+05:30" true null
		[1,1.0,[-0]] {"b":1e0,"a":{},"b":"<"}`)
	for i, source := range sources[1:] {
		f.Add(sources[i], source)
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		x, y := fieldOf(a).Value, fieldOf(b).Value
		if x == "" || y == "" {
			return
		}
		marshalled, err := x.MarshalJSON()
		if err != nil || !jsontext.Value(marshalled).IsValid() || fieldOf(string(marshalled)).Value != x {
			t.Fatalf("%s is marshalled as %s, %v", a, marshalled, err)
		}
		if s, isString := plainJSON(a).(string); isString && plainJSON(string(marshalled)) != s {
			t.Errorf("%s is marshalled as %s", a, marshalled)
		}
		p, pKind := exactNumber(a)
		q, qKind := exactNumber(b)
		if p == nil || q == nil {
			return
		}
		got, want := cmp.Compare(x.Rank(), y.Rank()), p.Cmp(q)
		if got != want || (want != 0 && cmp.Compare(x, y) != want) {
			t.Errorf("%s and %s compare as %d, want %d", a, b, got, want)
		}
		if want := p.Cmp(q) == 0 && pKind == qKind; (x == y) != want {
			t.Errorf("%s = %s is %v, want %v", a, b, x == y, want)
		}
	})
}

// FuzzEquivalence checks $equiv, through the index, against a comparison of the decoded values.
func FuzzEquivalence(f *testing.F) {
	for _, alike := range []string{
		`0 -0.0 1e-999 false null`, `1 1.0 true "1" [1] 1.5`, `1e23 99999999999999991611392 100000000000000000000000`,
		`1e999 2e400 -1e999 -2e400 1.7976931348623157e308 1` + strings.Repeat("0", 400), `[1e999] [2e400] [-1e999]`,
		`[1,"1"] [true,"1"] [1,"1.0"] [1] [10,"1"]`, `["\\",1] ["\\",1.0] ["\",1"] ["\",1.0"]`,
		`[null] null [null,0] [null,false]`,
		`{"t":1,"f":[0]} {"f":[false],"t":1e0} {"t":1}`, `"2026-03-01" "2026-03-01T00:00"`,
	} {
		for a := range strings.FieldsSeq(alike) {
			for b := range strings.FieldsSeq(alike) {
				f.Add(a, b)
			}
		}
	}
	f.Fuzz(func(t *testing.T, stored, operand string) {
		parsed, err := filter.Parse(t.Context(), []byte(`{"":{"$equiv":`+operand+`}}`))
		if err != nil || !jsontext.Value(operand).IsValid() || !jsontext.Value(stored).IsValid() {
			return
		}
		x := index.New(nearest.NewCache(1))
		key := record.Key{Kind: record.Document, ID: "a"}
		if x.Put(record.Record{Key: key, Metadata: []byte(`{"":` + stored + `}`)}) != nil {
			return // it is nested too deeply
		}
		got := len(x.Documents().Selected(index.Selection{Filter: parsed})) == 1
		want := enginetest.Equivalent(plainJSON(stored), plainJSON(operand))
		if got != want {
			t.Errorf("%s is equivalent to %s: got %v, want %v", stored, operand, got, want)
		}
	})
}

// exactNumber returns nil for what is no number, or has an exponent that would take too long.
func exactNumber(source string) (value *big.Rat, kind string) {
	number, _ := plainJSON(source).(json.Number)
	digits, kind := string(number), "integer"
	if strings.ContainsAny(digits, ".eE") {
		kind = "float"
		if float, err := number.Float64(); err == nil {
			digits = strconv.FormatFloat(float, 'e', -1, 64)
		}
	}
	if _, exponent, _ := strings.Cut(strings.ToLower(digits), "e"); len(exponent) <= 4 {
		value, _ = new(big.Rat).SetString(digits)
	}
	return value, kind
}

// fieldOf returns the zero Field unless source is one JSON value.
func fieldOf(source string) filter.Field {
	if fields, err := filter.ParseFields([]byte(`{"":` + source + `}`)); err == nil && json.Valid([]byte(source)) {
		return fields[0]
	}
	return filter.Field{}
}

func plainJSON(source string) (v any) {
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.UseNumber()
	_ = decoder.Decode(&v) // nil unless it is JSON
	return v
}

func compacted(source string) []byte {
	var compact bytes.Buffer
	_ = json.Compact(&compact, []byte(source)) // empty unless it is JSON
	return compact.Bytes()
}
