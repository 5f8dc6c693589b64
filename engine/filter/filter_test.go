package filter_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

func TestAFilterWithNoConditionsIsNil(t *testing.T) {
	for _, source := range []string{
		``, `null`, `{}`, `{"$and": []}`, `{"$and": [{}, {"$and": []}]}`, `{"$or": [{"a": 1}, {}]}`,
	} {
		if parsed, err := filter.Parse(t.Context(), []byte(source)); parsed != nil || err != nil {
			t.Errorf("%s: got %v, %v", source, parsed, err)
		}
	}
}

func TestEquivalenceIsALookupWhereTheSpellingsAreFew(t *testing.T) {
	for operand, want := range map[string]int{
		`true`: 3, `-0.0`: 3, `2`: 2, `1e23`: 2, `0.5`: 1, `9007199254740993`: 1,
		`null`: 1, `"1"`: 1, `"2026-03-01"`: 1, `[]`: 1, `{"1": ["true", null]}`: 1,
	} {
		parsed, err := filter.Parse(t.Context(), []byte(`{"k": {"$equiv": `+operand+`}}`))
		if err != nil {
			t.Fatal(err)
		}
		if is, _ := parsed.(filter.All)[0].(filter.Is); len(is.Values) != want {
			t.Errorf("%s: got %q, want a lookup of %d values", operand, parsed, want)
		}
	}
}

func TestPatchKeepsPlacesAndSpellings(t *testing.T) {
	got := filter.Patch([]byte(`{"z":1.50,"gone":1,"b":2,"both":0,"b":3}`), []byte(`{"new":null,"b":1e3,"both":1}`),
		[]string{"gone", "both", "absent"})
	if want := `{"z":1.50,"b":1e3,"both":1,"new":null}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestParseNamesWhatItRefuses(t *testing.T) {
	tooMany := `{"a": {"$in": [` + strings.Repeat("1,", filter.MaxInValues) + `1]}}`
	for source, want := range map[string]string{
		`[]`:                        "must be a JSON object",
		`{"$where": 1}`:             "must not begin with $",
		`{"a": {"$regex": "x"}}`:    `"$regex" is not an operator`,
		`{"a": {"$eq": 1, "b": 2}}`: `"b" is not an operator`,
		`{"a": {"$in": 1}}`:         "takes an array",
		`{"a": {"$in": [[1]]}}`:     "only strings",
		`{"a": {"$exists": 1}}`:     "true or false",
		`{"a": {"$gt": true}}`:      "takes a number or a string",
		`{"$or": {}}`:               "takes an array of filters",
		`{"$not": []}`:              "must be a JSON object",
		`{"$or": [` + strings.Repeat(`{"a": 1},`, filter.MaxConditions) + `{}]}`: "limit of 1024 conditions",
		`"` + strings.Repeat("x", filter.MaxBytes) + `"`:                         "the limit is 1048576",
		tooMany: "at most 1024",
	} {
		if _, err := filter.Parse(t.Context(), []byte(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", source, err, want)
		}
	}
}

func TestParsingStopsWhenItsClientHasGone(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := filter.Parse(ctx, []byte(`{"$not":{"$not":{"a":1}}}`)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// Each pass over a value makes a decoder, so the allocations count the passes.
func TestADeepValueIsNotReadOnceForEachLevel(t *testing.T) {
	const depth = 120
	source := []byte(`{"a":` + strings.Repeat("[", depth) + "1" + strings.Repeat("]", depth) + "}")
	allocations := testing.AllocsPerRun(3, func() {
		if _, err := filter.Parse(t.Context(), source); err != nil {
			t.Error(err)
		}
	})
	if allocations >= depth {
		t.Errorf("it made %v allocations", allocations)
	}
}

func TestOperandsTakeLittleMoreMemoryThanTheirJSON(t *testing.T) {
	numbers := func(count int) string { return `{"a":[` + strings.Repeat("1e20,", count) + `1]}` }
	parsed, err := filter.Parse(t.Context(), []byte(numbers(200_000)))
	if err != nil {
		t.Fatal(err)
	}
	if size := len(parsed.(filter.All)[0].(filter.Equals).Values[0]); size > filter.MaxBytes/2 {
		t.Errorf("one operand takes %d bytes", size)
	}
	_, err = filter.Parse(t.Context(), []byte(`{"$or":[`+strings.Repeat(numbers(10_000)+",", 19)+`{"a":1}]}`))
	if err == nil || !strings.Contains(err.Error(), "too long") {
		t.Errorf("many operands: got %v", err)
	}
}

func TestTheLongestValueThatMetadataCanHoldIsComparedWhole(t *testing.T) {
	const count = (record.MaxMetadataBytes - len(`{"a":[1]}`)) / len("1e20,")
	parse := func(last string) filter.Filter {
		parsed, err := filter.Parse(t.Context(), []byte(`{"a":[`+strings.Repeat("1e20,", count)+last+`]}`))
		if err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	if reflect.DeepEqual(parse("1"), parse("2")) {
		t.Error("their last elements are not told apart")
	}
}
