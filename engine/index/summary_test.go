package index

import (
	"context"
	"errors"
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
	parsed, err := filter.Parse([]byte(source))
	enginetest.Must(t, err)
	return Selection{Filter: parsed}
}

func summariseAndCountSteps(t *testing.T, x *Index, wanted Aggregation) (Summary, int) {
	d := x.Documents()
	s := summariser{
		ctx: t.Context(), rows: &d.rows, metadata: &d.metadata,
		selected: d.selector().slots(wanted.Selection), maxBytes: math.MaxInt64,
	}
	return s.summarise(wanted), s.steps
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
		summary, steps := summariseAndCountSteps(t, x, Aggregation{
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
		summary, _ := summariseAndCountSteps(t, x, Aggregation{
			Selection: matching(t, fmt.Sprintf(`{"n": {"$lt": %d}}`, selected)), ChildrenOf: &Parent{"scope", parent},
		})
		if want = slices.Compact(want); !slices.Equal(summary.Children, want) {
			t.Fatalf("below %q in %d paths: got %q, want %q", parent, selected, summary.Children, want)
		}
	}
}

func TestALargeSummaryStopsAtItsMemoryAndWithItsContext(t *testing.T) {
	d := manyUsers(t).Documents()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, wanted := range []Aggregation{{ChildrenOf: &Parent{"scope", "/users"}}, {ValueKeys: []string{"scope"}}} {
		for maxBytes, want := range map[int64]bool{64 << 10: false, 256 << 10: true} {
			if _, fits, err := d.Summarise(t.Context(), wanted, maxBytes); fits != want || err != nil {
				t.Errorf("%+v in %d bytes: fits is %v, and the error %v", wanted, maxBytes, fits, err)
			}
		}
		if _, _, err := d.Summarise(ended, wanted, math.MaxInt64); !errors.Is(err, context.Canceled) {
			t.Errorf("%+v: got %v after the context ended", wanted, err)
		}
	}
}
