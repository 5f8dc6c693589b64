package model

import (
	"maps"
	"slices"
)

// replyDocument is a document in a reply.
type replyDocument struct {
	ID, Text string
	Metadata raw
	Vector   []float64
}

func asReply(documents ...document) []replyDocument {
	all := make([]replyDocument, len(documents))
	for i, d := range documents {
		all[i] = replyDocument{d.ID, d.Text, d.Metadata.source(), d.Vector}
	}
	return all
}

// count tries several selections, as it is the cheapest check of a filter.
func (s step) count() {
	for range 4 {
		var got struct{ Count int }
		selected := generate(s, generator.selection)
		s.call("POST documents/count", selected, &got)
		s.assertEqual("count", got.Count, len(selected.of(s.documents)))
	}
}

func (s step) info() {
	var got struct{ Tenant string }
	s.call("GET info", nil, &got)
	s.assertEqual("tenant", got.Tenant, s.name)
}

func (s step) dryRun() {
	t, want := generate(s, generator.target), invalid
	if t.isValid() {
		want = success(object{"deleted": len(t.of(s.documents)), "dry_run": true})
	}
	s.assertEqual("outcome", s.outcome("POST documents/delete", encode(struct {
		target
		DryRun bool `json:"dry_run"`
	}{t, true}), ""), want)
}

func (s step) fetch() {
	type fetched struct {
		Documents []replyDocument
		Missing   []string
	}
	ids := generate(s, generator.ids)
	got, want := fetched{}, fetched{[]replyDocument{}, []string{}}
	for _, id := range ids {
		if i, found := find(s.documents, id); found {
			want.Documents = append(want.Documents, asReply(s.documents[i])...)
		} else {
			want.Missing = append(want.Missing, id)
		}
	}
	s.call("POST documents/fetch", object{"document_ids": ids}, &got)
	s.assertEqual("documents", got, want)
}

type aggregation struct {
	selection
	ValueCounts []string   `json:"value_counts"`
	MinMax      []string   `json:"min_max"`
	Children    childrenOf `json:"children"`
}

type childrenOf struct {
	Key    string `json:"key"`
	Parent string `json:"parent"`
}

func (s step) aggregate() {
	s.checkAggregation(generate(s, func(g generator) aggregation {
		below := childrenOf{pick(g, "path", "path", g.key()), g.path(3)}
		return aggregation{g.selection(), upTo(g, 2, g.key), upTo(g, 4, g.key), below}
	}))
}

// checkIndex reads every row of every value, which few random filters would.
func (s step) checkIndex() {
	s.checkAggregation(aggregation{ValueCounts: keys, MinMax: keys, Children: childrenOf{Key: "path"}})
}

func (s step) checkAggregation(r aggregation) {
	var got struct {
		Count       int
		ValueCounts map[string][]struct {
			Value raw
			Count int
		} `json:"value_counts"`
		MinMax   map[string]struct{ Min, Max raw } `json:"min_max"`
		Children []string
	}
	s.call("POST documents/aggregate", r, &got)
	selected := r.of(s.documents)
	s.assertEqual("count", got.Count, len(selected))
	s.assertEqual("keys of value_counts", slices.Sorted(maps.Keys(got.ValueCounts)), distinct(r.ValueCounts))
	s.assertEqual("keys of min_max", slices.Sorted(maps.Keys(got.MinMax)), distinct(r.MinMax))
	s.assertEqual("children", got.Children, children(selected, r.Children))
	for _, key := range r.ValueCounts {
		counts := map[string]int{}
		for _, counted := range got.ValueCounts[key] {
			counts[encode(counted.Value.value())] = counted.Count
		}
		s.assertEqual("value counts of "+key, counts, valueCounts(selected, key))
		s.assertEqual("number of values of "+key, len(got.ValueCounts[key]), len(counts))
	}
	for _, key := range r.MinMax {
		s.checkExtreme(got.MinMax[key].Min, selected, key, slices.MinFunc)
		s.checkExtreme(got.MinMax[key].Max, selected, key, slices.MaxFunc)
	}
}

// An extremeFunc is slices.MinFunc or slices.MaxFunc.
type extremeFunc func([]member, func(a, b member) int) member

// checkExtreme accepts any of the stored values that tie for the extreme.
func (s step) checkExtreme(got raw, selected []document, key string, extreme extremeFunc) {
	var members []member
	for _, d := range selected {
		if m := d.Metadata.get(key); m.rank.class != unordered {
			members = append(members, m)
		}
	}
	if members == nil {
		s.assertEqual("extreme of "+key, got, raw("null"))
		return
	}
	value, want := got.value(), extreme(members, func(a, b member) int { return a.rank.compare(b.rank) })
	if !slices.ContainsFunc(members, func(m member) bool { return m.equals(value) && m.rank.compare(want.rank) == 0 }) {
		s.Fatalf("extreme of %s: got %s, want %s", key, got, want.source)
	}
}
