package index_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func document(number, dimension int, metadata string) record.Record {
	return record.Record{
		Key:    record.Key{Kind: record.Document, ID: fmt.Sprintf("%036d", number)},
		Number: int64(number + 1), Metadata: []byte(metadata), Vector: make([]float32, dimension),
	}
}

// noCache leaves only codes on the heap.
var noCache = nearest.NewCache(8)

func newIndex() *index.Index { return index.New(noCache) }

func where(t testing.TB, source string) index.Selection {
	parsed, err := filter.Parse(t.Context(), []byte(source))
	enginetest.Must(t, err)
	return index.Selection{Filter: parsed}
}

func TestFilters(t *testing.T) {
	x := newIndex()
	enginetest.Must(t, x.Put(document(0, 1, `{
		"int": 1, "float": 1.0, "bool": true, "null": null, "big": 9007199254740993, "zero": -0.0, "huge": -1e999,
		"tags": ["a", 2, ["b"], {"k": 1}], "object": {"x": 1, "y": [2]},
		"a.b": "dotted", "at": "2026-03-01T12:00:00.5"}`)))
	for source, want := range map[string]bool{
		`{"int": 1}`: true, `{"int": 1.0}`: false, `{"int": true}`: false, `{"int": "1"}`: false,
		`{"float": 1e0}`: true, `{"float": 1}`: false, `{"zero": 0.0}`: true,
		`{"big": 9007199254740993}`: true, `{"big": 9007199254740992}`: false,
		`{"null": null}`: true, `{"missing": null}`: false,
		`{"tags": "a"}`: true, `{"tags": {"k": 1}}`: true, `{"tags": "b"}`: false, `{"tags": ["b"]}`: false,
		`{"tags": ["a", 2, ["b"], {"k": 1}]}`: true,
		`{"object": {"y": [2], "x": 1}}`:      true, `{"object": {"x": 1}}`: false,
		`{"a.b": "dotted"}`: true, `{"object.x": 1}`: false, `{"int": 1, "bool": false}`: false,
		`{"tags": {"$in": ["z", 2]}}`: true, `{"tags": {"$in": []}}`: false,
		`{"tags": {"$eq": "a", "$in": ["z"]}}`: false,
		`{"null": {"$exists": true}}`:          true, `{"missing": {"$exists": false}}`: true,
		`{"int": {"$exists": false}}`:          false,
		`{"missing": {"$ne": 1, "$nin": [1]}}`: true, `{"tags": {"$ne": "a"}}`: false,
		`{"int": {"$equiv": true, "$ne": true}}`: true, `{"$not": {"missing": {"$equiv": null}}}`: true,
		`{"tags": {"$equiv": "a"}}`: false,
		`{"$or": []}`:               false, `{"$or": [{"int": 2}, {"$not": {"int": 2}}]}`: true, `{"$not": {}}`: false,
		`{"int": {"$gte": 1.0, "$lte": 1e0}}`: true, `{"float": {"$gt": 1}}`: false, `{"bool": {"$gte": 0}}`: false,
		`{"huge": -10.0E998}`: true, `{"at": {"$gt": "2026-03-01T9:00:00"}}`: false,
		`{"big": {"$gt": 9007199254740992}}`: true, `{"huge": {"$lt": -1e998}}`: true, `{"tags": {"$gt": 1}}`: false,
		`{"at": {"$gt": "2026-03-01T13:00:00+01:00"}}`: true, `{"at": {"$lt": "2026-03-01 07:01-0500"}}`: true,
		`{"at": {"$gte": "2026-03-01T12:00:00.500Z", "$lte": "2026-03-01T12:00:00.500000"}}`: true,
		`{"at": {"$lte": "2026-03-01"}}`: false, `{"at": {"$gte": "2026-03", "$lt": "2026-04"}}`: true,
		`{"a.b": {"$gt": "2026-03-01"}}`: false, `{"a.b": {"$gt": "dot"}}`: true, `{"int": {"$lt": "a"}}`: false,
	} {
		if got := len(x.Documents().Selected(where(t, source))) == 1; got != want {
			t.Errorf("%s: got %v, want %v", source, got, want)
		}
	}
}

func TestEquivalence(t *testing.T) {
	// Each value is equivalent to those in its own group, and to no other.
	groups := []string{
		`1 1.0 1e0 true`, `0 -0 -0.0 1e-999 false`, `-1 -1.0`, `10`, `0.1 0.10000000000000001`, `null`,
		`"1"`, `"true"`, `""`,
		`1180591620717411303424 1.1805916207174113e+21`, `1180591620717411300000`,
		`1e23 99999999999999991611392`, `100000000000000000000000`,
		`9007199254740992 9007199254740993.0`, `9007199254740993`,
		`1e400 2e999`, `-1e400 -2e999`, `1` + strings.Repeat("0", 400), `1.7976931348623157e308`,
		`"2026-03-01T00:00Z"`, `"2026-03-01T00:00+00:00"`, `[]`, `{}`, `[null]`, `["a"] ["\u0061"]`, `"a"`,
		`[1] [1.0] [true]`, `[10]`, `[1,1]`, `[[1]]`, `[1,"1"] [true,"1"]`, `[1,"1.0"]`, `[0,1]`, `[1,0]`,
		`[1e400] [2e400]`,
		`[1e23] [99999999999999991611392]`, `[100000000000000000000000]`,
		`{"a":1} {"a":true}`, `[{"a":1}]`, `{"a":1,"b":[0,null]} {"b":[false,null],"a":1e0}`, `{"$eq":1}`,
	}
	x, ids := newIndex(), make([][]string, len(groups))
	enginetest.Must(t, x.Put(document(0, 1, `{}`)))
	for i, group := range groups {
		for value := range strings.FieldsSeq(group) {
			added := document(x.Documents().Len(), 1, `{"k":`+value+`}`)
			enginetest.Must(t, x.Put(added))
			ids[i] = append(ids[i], added.ID)
		}
	}
	for i, group := range groups {
		for operand := range strings.FieldsSeq(group) {
			// With few ids, the index visits their rows and not the key's values.
			others := []string{document(0, 0, "").ID, ids[(i+1)%len(ids)][0]}
			for _, few := range [][]string{nil, append(others, ids[i]...)} {
				selection := where(t, `{"k": {"$equiv": `+operand+`}}`)
				selection.IDs = few
				var got []string
				for _, ref := range x.Documents().Selected(selection) {
					got = append(got, ref.ID)
				}
				slices.Sort(got)
				if !slices.Equal(got, ids[i]) {
					t.Errorf("%s among %q: got %q, want %q", operand, few, got, ids[i])
				}
			}
		}
	}
}

func TestPagesThroughManyTiesAreInIDOrder(t *testing.T) {
	x := newIndex()
	for i := range 900 {
		metadata := fmt.Sprintf(`{"n":%s,"odd":%t}`, []string{"1", "1.0", "2"}[i%3], i%2 == 1)
		enginetest.Must(t, x.Put(document(i, 1, metadata)))
	}
	for _, descending := range []bool{false, true} {
		var want, got []string
		for _, twos := range []bool{descending, !descending} {
			for i := 1; i < 900; i += 2 {
				if (i%3 == 2) == twos {
					want = append(want, document(i, 0, "").ID)
				}
			}
		}
		byN := &index.Sort{Key: "n", Descending: descending}
		listing := index.Listing{Selection: where(t, `{"odd": true}`), Sort: byN, Limit: 7}
		for page, _ := x.Documents().List(listing); len(page) > 0; page, _ = x.Documents().List(listing) {
			for _, entry := range page {
				got, listing.After = append(got, entry.ID), entry.Position()
			}
		}
		if !slices.Equal(want, got) {
			t.Errorf("descending %v: got %v", descending, got)
		}
	}
}

func TestGrowthCountsOnlyWhatIsNew(t *testing.T) {
	x, batch := newIndex(), []record.Record{document(0, 8, crewMetadata(0)), document(1, 8, crewMetadata(1))}
	growth := x.Documents().Growth(batch)
	for _, added := range batch {
		enginetest.Must(t, x.Put(added))
	}
	if again := x.Documents().Growth(batch); growth != x.Footprint() || again != 0 {
		t.Errorf("growth was %d and then %d, for a footprint of %d", growth, again, x.Footprint())
	}
}

// crewMetadata is in the layout of a CrewAI record, with 50 scopes and 20 categories.
func crewMetadata(i int) string {
	at := time.Unix(int64(1.7e9+i), 0).UTC().Format("2006-01-02T15:04:05.000000")
	return fmt.Sprintf(`{"_warm_id":"%036d","_warm_collection":"","crew_scope":"/crew/%d",`+
		`"crew_s_crew":true,"crew_s_%[2]d":true,"crew_categories":["c%d","c%d"],"crew_c_%[3]d":true,`+
		`"crew_importance":0.5,"crew_created_at":%[5]q,"crew_last_accessed":%[5]q}`,
		i, i%50, i%20, i%7, at)
}

func TestFootprintCoversTheHeap(t *testing.T) {
	repeat := func(count int, format string, i int) string {
		parts := make([]string, count)
		for j := range parts {
			parts[j] = fmt.Sprintf(format, i, j)
		}
		return strings.Join(parts, ",")
	}
	for name, shape := range map[string]struct {
		count, dimension int
		metadata         func(int) string
	}{
		"no metadata":       {20000, 1, func(int) string { return `{}` }},
		"a crew's":          {4000, 384, crewMetadata},
		"awkward dimension": {300, 8193, crewMetadata},
		"distinct keys":     {20, 1, func(i int) string { return `{` + repeat(500, `"%d.%d":[1]`, i) + `}` }},
		"distinct elements": {40, 1, func(i int) string { return `{"a":[` + repeat(1000, `%d.%d1`, i) + `]}` }},
		"pairs":             {40, 1, func(i int) string { return `{"a":[` + repeat(1000, `"%d.%d"`, i/2) + `]}` }},
		"pairs of keys":     {40, 1, func(i int) string { return `{` + repeat(500, `"%d.%d":true`, i/2) + `}` }},
		"long values":       {2000, 1, func(i int) string { return fmt.Sprintf(`{"a":"%0*d"}`, i, i) }},
		"past a doubling":   {513, 1, func(int) string { return `{"a":[` + repeat(200, `"%d.%d"`, 0) + `]}` }},
		"just past a list":  {65 * 4, 1, func(i int) string { return `{"a":[` + repeat(200, `"%d.%d"`, i/65) + `]}` }},
	} {
		cache := nearest.NewCache(shape.dimension)
		before, x, growth := enginetest.HeapBytes(), index.New(cache), int64(0)
		for i := range shape.count {
			added := document(i, shape.dimension, shape.metadata(i))
			growth += x.Documents().Growth([]record.Record{added})
			enginetest.Must(t, x.Put(added))
		}
		heap := enginetest.HeapBytes() - before
		if heap > x.Footprint() || x.Footprint() > 2*heap || x.Footprint() > growth || growth > x.Footprint()*21/20 {
			t.Errorf("%s: the heap grew by %d, with footprint %d and growth %d", name, heap, x.Footprint(), growth)
		}
		for i := range shape.count {
			x.Remove(int64(i + 1))
		}
		if codes := nearest.New(cache).Footprint(shape.count); x.Footprint() != codes {
			t.Errorf("%s: an emptied index has footprint %d, where the room for its codes takes %d",
				name, x.Footprint(), codes)
		}
	}
}

func TestFootprintOfNotesCoversTheHeap(t *testing.T) {
	const count = 20000
	before, x, growth := enginetest.HeapBytes(), newIndex(), int64(0)
	check := func() {
		t.Helper()
		heap := enginetest.HeapBytes() - before
		if heap > x.Footprint() || x.Footprint() > 2*heap || x.Footprint() != growth {
			t.Errorf("the heap grew by %d, with footprint %d and growth %d", heap, x.Footprint(), growth)
		}
	}
	for number := range int64(count) {
		note := record.Record{
			Key: record.Key{Kind: record.Note, ID: fmt.Sprintf("%043d", number)}, Number: number + 1,
			Metadata: fmt.Appendf(nil, `{"project":"project %05d","source":"crewai"}`, number),
		}
		growth += index.NoteGrowth(note)
		enginetest.Must(t, x.Put(note))
	}
	check()
	for number := range int64(count * 3 / 4) {
		x.Remove(number + 1)
	}
	growth /= 4
	check()
}

// BenchmarkMetadata shows, as ratios between the sizes, which calls do not read every record.
func BenchmarkMetadata(b *testing.B) {
	for _, count := range []int{1000, 100000} {
		x := newIndex()
		for i := range count {
			enginetest.Must(b, x.Put(document(i, 1, crewMetadata(i))))
		}
		crew := where(b, `{"_warm_collection": "", "crew_s_crew": true}`)
		one := where(b, fmt.Sprintf(`{"_warm_collection": "", "_warm_id": "%036d"}`, 7))
		search := where(b, `{"_warm_collection": "", "crew_scope": {"$exists": true},
			"crew_s_7": true, "crew_no_vector": {"$exists": false}}`)
		present := where(b, `{"_warm_collection": "", "_warm_id": {"$exists": true}, "absent": {"$exists": false}}`)
		byTime := &index.Sort{Key: "crew_created_at", Descending: true}
		newest := index.Listing{Selection: crew, Sort: byTime, Limit: 200}
		for _, call := range []struct {
			name string
			run  func()
		}{
			{"filter by id", func() { x.Documents().Selected(one) }},
			{"count where keys exist", func() { x.Documents().Count(present) }},
			{"count what a search selects", func() { x.Documents().Count(search) }},
			{"count", func() { x.Documents().Count(crew) }},
			{"scopes and categories", func() {
				x.Documents().Summarise(index.Aggregation{
					Selection: crew, ChildrenOf: &index.Parent{Key: "crew_scope"},
					ValueKeys: []string{"crew_categories"}, ExtentKeys: []string{"crew_created_at"},
				}, 1<<20)
			}},
			{"newest 200", func() { x.Documents().List(newest) }},
		} {
			b.Run(fmt.Sprintf("%s/%d", call.name, count), func(b *testing.B) {
				for b.Loop() {
					call.run()
				}
			})
		}
	}
}
