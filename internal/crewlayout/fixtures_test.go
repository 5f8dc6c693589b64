package crewlayout

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// python/tests/test_layout_fixtures.py reads the same fixtures.

var must = enginetest.Must

func readFixture[Case any](t *testing.T, name string) []Case {
	content, err := os.ReadFile("testdata/" + name + ".json")
	must(t, err)
	var cases []Case
	must(t, json.Unmarshal(content, &cases, wire.StoredMetadata))
	if len(cases) == 0 {
		t.Fatalf("%s has no cases", name)
	}
	return cases
}

// expectJSON compares values, and ignores the order of members and how numbers are written.
func expectJSON(t *testing.T, name string, got any, want jsontext.Value) {
	t.Helper()
	encoded, err := json.Marshal(got)
	must(t, err)
	var gotValue, wantValue any
	must(t, json.Unmarshal(encoded, &gotValue))
	must(t, json.Unmarshal(want, &wantValue))
	if diff := cmp.Diff(wantValue, gotValue); diff != "" {
		t.Errorf("%s (-want +got):\n%s", name, diff)
	}
}

func TestDocumentsAreReadAsPythonReadsThem(t *testing.T) {
	type testCase struct {
		Name     string         `json:"name"`
		Document wire.Listed    `json:"document"`
		Record   jsontext.Value `json:"record"`
	}
	for _, test := range readFixture[testCase](t, "records") {
		got, err := Decode(test.Document)
		must(t, err)
		expectJSON(t, test.Name, got, test.Record)
	}
}

func TestScopesHavePythonsPaths(t *testing.T) {
	type testCase struct {
		Given    string `json:"given"`
		Path     string `json:"path"`
		Segments Scope  `json:"segments"`
	}
	for _, want := range readFixture[testCase](t, "scopes") {
		scope := ParseScope(want.Given)
		got := testCase{Given: want.Given, Path: scope.String(), Segments: scope}
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q (-want +got):\n%s", want.Given, diff)
		}
	}
}

func TestAScopeSelectsTheMemoriesThatPythonSelects(t *testing.T) {
	type testCase struct {
		Name    string   `json:"name"`
		Scope   string   `json:"scope"`
		Inside  []string `json:"inside"`
		Outside []string `json:"outside"`
	}
	for _, test := range readFixture[testCase](t, "within") {
		for _, path := range slices.Concat(test.Inside, test.Outside) {
			got := selects(t, InScope(ParseScope(test.Scope)), map[string]any{ScopeKey: path})
			if got != slices.Contains(test.Inside, path) {
				t.Errorf("%s: selecting %q is %v", test.Name, path, got)
			}
		}
	}
}

// selects asks the engine's index whether a filter selects a document with this metadata.
func selects(t *testing.T, f Filter, metadata map[string]any) bool {
	encoded, err := json.Marshal(f)
	must(t, err)
	parsedFilter, err := filter.Parse(t.Context(), encoded)
	must(t, err)
	document := record.Record{Key: record.Key{Kind: record.Document, ID: "a"}, Number: 1, Vector: []float32{1, 0}}
	document.Metadata, err = json.Marshal(metadata)
	must(t, err)
	parsed, err := index.Parse(document)
	must(t, err)
	x := index.New(nearest.NewCache(2))
	defer x.Close()
	x.Apply(&parsed)
	return x.Documents().Count(index.Selection{Filter: parsedFilter}) == 1
}

func TestAScopeHasTheChildrenThatPythonLists(t *testing.T) {
	type testCase struct {
		Parent   string   `json:"parent"`
		Scopes   []string `json:"scopes"`
		Children []string `json:"children"`
	}
	for _, test := range readFixture[testCase](t, "children") {
		counts := map[string]int{}
		for _, scope := range test.Scopes {
			counts[scope] = 1
		}
		var got []string
		for _, child := range BuildTree(ParseScope(test.Parent), counts, 1).Children {
			got = append(got, child.Scope)
		}
		if diff := cmp.Diff(test.Children, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%q (-want +got):\n%s", test.Scopes, diff)
		}
	}
}

func TestPythonHashesExactlyTheIDsThatTheEngineRefuses(t *testing.T) {
	type testCase struct {
		Name       string `json:"name"`
		Collection string `json:"collection"`
		RecordID   string `json:"record_id"`
		DocumentID string `json:"document_id"`
	}
	for _, test := range readFixture[testCase](t, "ids") {
		plain := test.RecordID
		if test.Collection != "" {
			plain = test.Collection + "/" + plain
		}
		isHashed := test.DocumentID != plain
		if err := record.ValidateID(plain); isHashed != (err != nil) {
			t.Errorf("%s: the id is %q, and the engine's error for %q is %v", test.Name, test.DocumentID, plain, err)
		}
		if err := record.ValidateID(test.DocumentID); err != nil {
			t.Errorf("%s: %v", test.Name, err)
		}
	}
}

func TestAUserIsSelectedByTheDigestThatPythonWrites(t *testing.T) {
	type testCase struct {
		Name       string `json:"name"`
		User       string `json:"user"`
		Digest     string `json:"digest"`
		Collection string `json:"collection"`
		DocumentID string `json:"document_id"`
	}
	for _, test := range readFixture[testCase](t, "users") {
		metadata := map[string]any{record.UserKey: test.Digest, UserCollectionKey: test.Collection, ScopeKey: "/"}
		if !selects(t, AllOf(OfUser(test.User), InCollection(test.Collection), OfKind(Memory)), metadata) {
			t.Errorf("%s: the user's memory is not selected", test.Name)
		}
		for _, other := range []Filter{OfUser("bob"), InCollection("other"), OfKind(Knowledge), OfKind(Document)} {
			if selects(t, other, metadata) {
				t.Errorf("%s: %v selects the user's memory", test.Name, other)
			}
		}
		if err := record.ValidateID(test.DocumentID); err != nil {
			t.Errorf("%s: %v", test.Name, err)
		}
	}
}

func TestFiltersAreThoseThatPythonSends(t *testing.T) {
	type testCase struct {
		Name       string         `json:"name"`
		Categories []string       `json:"categories"`
		OlderThan  time.Time      `json:"older_than"`
		Filter     jsontext.Value `json:"filter"`
	}
	for _, test := range readFixture[testCase](t, "filters") {
		var parts []Filter
		if test.Categories != nil {
			parts = append(parts, WithAnyCategory(test.Categories))
		}
		if !test.OlderThan.IsZero() {
			parts = append(parts, CreatedBefore(test.OlderThan))
		}
		expectJSON(t, test.Name, AllOf(parts...), test.Filter)
		if _, err := filter.Parse(t.Context(), test.Filter); err != nil {
			t.Errorf("%s: the engine refuses it: %v", test.Name, err)
		}
	}
}

func TestKindsAreSelectedAsPythonSelectsThem(t *testing.T) {
	type testCase struct {
		Kind   Kind           `json:"kind"`
		Filter jsontext.Value `json:"filter"`
	}
	for _, test := range readFixture[testCase](t, "kinds") {
		expectJSON(t, string(test.Kind), OfKind(test.Kind), test.Filter)
	}
}
