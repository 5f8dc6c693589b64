package filter_test

import (
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/filter"
)

func TestMatches(t *testing.T) {
	fields, err := filter.ParseFields([]byte(`{
		"int": 1, "float": 1.0, "bool": true, "null": null, "big": 9007199254740993, "zero": -0.0,
		"tags": ["a", 2, ["b"], {"k": 1}], "object": {"x": 1, "y": [2]}, "a.b": "dotted"}`))
	if err != nil {
		t.Fatal(err)
	}
	for source, want := range map[string]bool{
		``: true, `null`: true, `{}`: true,
		`{"int": 1}`: true, `{"int": 1.0}`: false, `{"int": true}`: false, `{"int": "1"}`: false,
		`{"float": 1e0}`: true, `{"float": 1}`: false, `{"zero": 0.0}`: true,
		`{"big": 9007199254740993}`: true, `{"big": 9007199254740992}`: false,
		`{"null": null}`: true, `{"missing": null}`: false,
		`{"tags": "a"}`: true, `{"tags": {"k": 1}}`: true, `{"tags": "b"}`: false, `{"tags": ["b"]}`: false,
		`{"tags": ["a", 2, ["b"], {"k": 1}]}`: true,
		`{"object": {"y": [2], "x": 1}}`:      true, `{"object": {"x": 1}}`: false,
		`{"a.b": "dotted"}`: true, `{"object.x": 1}`: false,
		`{"int": 1, "bool": false}`:   false,
		`{"tags": {"$in": ["z", 2]}}`: true, `{"tags": {"$in": []}}`: false,
		`{"tags": {"$eq": "a", "$in": ["z"]}}`: false,
		`{"null": {"$exists": true}}`:          true, `{"missing": {"$exists": false}}`: true, `{"int": {"$exists": false}}`: false,
	} {
		f, err := filter.Parse([]byte(source))
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		if got := f.Matches(fields); got != want {
			t.Errorf("%s: got %v, want %v", source, got, want)
		}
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
		tooMany:                     "at most 1024",
	} {
		if _, err := filter.Parse([]byte(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", source, err, want)
		}
	}
}
