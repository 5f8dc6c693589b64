package index

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func indexOfMetadata(t *testing.T, metadata []string) *Index {
	x := New(nearest.NewCache(1))
	t.Cleanup(x.Close)
	for i, each := range metadata {
		enginetest.Must(t, x.Put(record.Record{
			Key:    record.Key{Kind: record.Document, ID: fmt.Sprint(i)},
			Number: int64(i + 1), Metadata: []byte(each), Vector: []float32{1},
		}))
	}
	return x
}

func matching(t *testing.T, source string) Selection {
	parsed, err := filter.Parse(t.Context(), []byte(source))
	enginetest.Must(t, err)
	return Selection{Filter: parsed}
}

// summariseAndCountSteps relies on there being no Yield, which would reset the count.
func summariseAndCountSteps(x *Index, wanted Aggregation) (Summary, int) {
	s := x.Documents().summariser(wanted.Selection, math.MaxInt64)
	summary := s.summarise(wanted)
	return summary, s.steps.count
}

// manyUsers has a scope for each of 2,000 users, a crew with as many records in two scopes, and one stray record.
func manyUsers(t *testing.T) *Index {
	metadata := []string{`{"scope": "/users/u999/x", "owner": "stray"}`}
	for i := range 2000 {
		metadata = append(metadata,
			fmt.Sprintf(`{"scope": "/users/u%d/chat", "user": %[1]d, "tags": ["a", "b"], "at": %[1]d}`, i),
			fmt.Sprintf(`{"scope": "/crew/agent%d", "owner": "crew", "tags": ["b"], "at": %d}`, i%2, i))
	}
	return indexOfMetadata(t, metadata)
}

func TestASmallSummaryOfManyScopesTakesFewSteps(t *testing.T) {
	x := manyUsers(t)
	for _, test := range []struct{ parent, filter, want string }{
		{"/", ``, "crew users"},
		{"/", `{"owner": {"$exists": false}}`, "users"},
		{"/", `{"owner": "stray"}`, "users"},
		{"/crew", ``, "agent0 agent1"},
		{"/users/u7", ``, "chat"},
		{"/users/u7", `{"user": 7}`, "chat"},
		{"/users/u7/chat", ``, ""},
		{"/users/nobody", ``, ""},
		{"/zoo", ``, ""},
	} {
		summary, steps := summariseAndCountSteps(x, Aggregation{
			Selection: matching(t, test.filter), ChildrenOf: &Parent{"scope", test.parent},
			ValueKeys: []string{"tags"}, ExtentKeys: []string{"at"},
		})
		if got := strings.Join(summary.Children, " "); got != test.want || steps > 16 {
			t.Errorf("%+v: got %q in %d steps", test, got, steps)
		}
	}
}

func TestChildrenAreThoseOfEverySpellingOfAPath(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"/", "/", "/", "/", "a", "a", "b", "-", "0", ".", "é", "2026-03-01"}
	newPath := func(most int) (path string) {
		for range random.IntN(most + 1) {
			path += pieces[random.IntN(len(pieces))]
		}
		return path
	}
	split := func(path string) []string { return strings.FieldsFunc(path, func(r rune) bool { return r == '/' }) }
	var paths, metadata []string
	for i := range 2000 {
		paths = append(paths, newPath(8))
		metadata = append(metadata, fmt.Sprintf(`{"scope": %q, "n": %d}`, paths[i], i))
	}
	x := indexOfMetadata(t, append(metadata, `{"scope": 1, "n": 0}`, `{"scope": ["/c"], "n": 0}`, `{"n": 0}`))
	for range 300 {
		parent, selected := newPath(4), []int{3, 100, 2000}[random.IntN(3)]
		above := split(parent)
		var want []string
		for _, path := range paths[:selected] {
			if segments := split(path); len(segments) > len(above) && slices.Equal(segments[:len(above)], above) {
				want = append(want, segments[len(above)])
			}
		}
		slices.Sort(want)
		summary, _ := summariseAndCountSteps(x, Aggregation{
			Selection: matching(t, fmt.Sprintf(`{"n": {"$lt": %d}}`, selected)), ChildrenOf: &Parent{"scope", parent},
		})
		if want = slices.Compact(want); !slices.Equal(summary.Children, want) {
			t.Fatalf("below %q in %d paths: got %q, want %q", parent, selected, summary.Children, want)
		}
	}
}

func TestALargeSummaryStopsAtItsMemoryAndWithItsRequest(t *testing.T) {
	d := manyUsers(t).Documents()
	for _, wanted := range []Aggregation{{ChildrenOf: &Parent{"scope", "/users"}}, {ValueKeys: []string{"scope"}}} {
		for maxBytes, want := range map[int64]bool{64 << 10: false, 256 << 10: true} {
			if _, fits := d.Summarise(wanted, maxBytes); fits != want {
				t.Errorf("%+v in %d bytes: fits is %v", wanted, maxBytes, fits)
			}
		}
		wanted.Yield = func() error { return context.Canceled }
		if summary, _ := d.Summarise(wanted, math.MaxInt64); len(summary.Children)+len(summary.Values["scope"]) > 500 {
			t.Errorf("%+v went on after its request had ended", wanted)
		}
	}
}
