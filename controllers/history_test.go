package controllers

import (
	"slices"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/auth"
)

// A file is its own digest here. Each word is a tenant's letter and a mark for its grant.
func addFile(h *keyHistory, file string) {
	grants := map[string]grant{}
	for word := range strings.FieldsSeq(file) {
		grants[word[:1]] = grant{keys: []auth.Key{{ID: word}}}
	}
	h.add(file, grants)
}

func TestHistoryTellsWhoseKeysEveryEngineHas(t *testing.T) {
	for name, c := range map[string]struct {
		written, held []string
		loaded        string
	}{
		"no engine":                       {written: []string{"a1"}},
		"the newest file":                 {written: []string{"a1", "a1 b1"}, held: []string{"a1 b1"}, loaded: "ab"},
		"a file behind serves its own":    {written: []string{"a1", "a1 b1", "a1 b1 c1"}, held: []string{"a1 b1"}, loaded: "ab"},
		"the slowest engine counts":       {written: []string{"a1", "a1 b1"}, held: []string{"a1 b1", "a1"}, loaded: "a"},
		"an unknown file":                 {written: []string{"a1"}, held: []string{"a1", "a0"}},
		"a changed grant":                 {written: []string{"a1 b1", "a2 b1"}, held: []string{"a1 b1"}, loaded: "b"},
		"a removed tenant":                {written: []string{"a1 b1", "b1"}, held: []string{"a1 b1"}, loaded: "b"},
		"a grant that left and came back": {written: []string{"a1", "b1", "a1 b1"}, held: []string{"a1"}},
		"a file written again":            {written: []string{"a1", "a2", "a1", "a1"}, held: []string{"a1"}, loaded: "a"},
	} {
		t.Run(name, func(t *testing.T) {
			h, held := newKeyHistory(), map[string]int{}
			for _, file := range c.written {
				addFile(h, file)
			}
			for _, file := range c.held {
				held["the pod with "+file] = h.versions[file]
			}
			h.setHeld(held)
			loaded := slices.DeleteFunc([]string{"a", "b", "c"}, func(tenant string) bool { return !h.isLoaded(tenant) })
			if got := strings.Join(loaded, ""); got != c.loaded {
				t.Errorf("got %q loaded, want %q", got, c.loaded)
			}
		})
	}
}

func TestHistoryForgetsWhatEveryEngineHasLeft(t *testing.T) {
	h := newKeyHistory()
	for _, file := range []string{"a1", "a2", "a3"} {
		addFile(h, file)
	}
	if h.setHeld(map[string]int{"slow": 2, "quick": 3}); len(h.versions) != 2 || h.versions["a2"] != 2 {
		t.Errorf("it keeps %v", h.versions)
	}
}
