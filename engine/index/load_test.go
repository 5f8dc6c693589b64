package index_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// crewRecords are as the Python client writes them, but have no vectors.
func crewRecords(count int) []record.Record {
	const isoformat = "2006-01-02T15:04:05.000000"
	random, records := rand.New(rand.NewPCG(1, 2)), make([]record.Record, count)
	for i := range records {
		hex := fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
		id := hex[:8] + "-" + hex[8:12] + "-" + hex[12:16] + "-" + hex[16:20] + "-" + hex[20:]
		at := time.Unix(int64(1.7e9+i), 1000*(1+random.Int64N(999000))).UTC()
		records[i] = record.Record{
			Key: record.Key{Kind: record.Document, ID: "research/" + id}, Number: int64(i + 1),
			Metadata: fmt.Appendf(nil,
				`{"crew_scope":"/crew/agent-%[1]d","crew_categories":["topic-%[2]d"],"crew_importance":0.%[3]d,`+
					`"crew_created_at":%[4]q,"crew_last_accessed":%[5]q,"crew_source":"","crew_private":false,`+
					`"crew_s_ffffffffffffffffffff":true,"crew_s_%020[1]d":true,"crew_c_%020[2]d":true,`+
					`"crew_m_task":"task-%[6]d","_warm_id":%[7]q,"_warm_collection":"research"}`,
				random.IntN(50), random.IntN(20), 1+random.IntN(9),
				at.Format(isoformat), at.Add(3*time.Microsecond).Format(isoformat), random.IntN(10), id),
		}
	}
	return records
}

func load(t testing.TB, records []record.Record) *index.Index {
	x := index.New(nearest.NewCache(1536))
	for _, r := range records {
		if err := x.Put(r); err != nil {
			t.Fatal(err)
		}
	}
	return x
}

func TestACrewRecordIsSmall(t *testing.T) {
	const count, budget = 100000, 615
	records := crewRecords(count)
	before := enginetest.HeapBytes()
	x := load(t, records)
	heap := enginetest.HeapBytes() - before
	t.Logf("a record takes %d bytes, and has a footprint of %d", heap/count, x.Footprint()/int64(len(records)))
	if heap > x.Footprint() || x.Footprint() > budget*count || x.Documents().Growth(records[:10]) != 0 {
		t.Errorf("the heap grew by %d, with footprint %d", heap, x.Footprint())
	}
}

func TestGrowthCoversTheRowThatWidensEveryBitmap(t *testing.T) {
	x := newIndex()
	for i := range 1<<16 + 2 {
		added := document(i, 0, `{"a":true}`)
		limit := x.Footprint() + x.Documents().Growth([]record.Record{added})
		if err := x.Put(added); err != nil || x.Footprint() > limit {
			t.Fatalf("row %d took the footprint to %d, past %d: %v", i, x.Footprint(), limit, err)
		}
	}
}

func TestFootprintForgetsHistoryAndKeepsWithinGrowth(t *testing.T) {
	random, x, held := rand.New(rand.NewPCG(3, 4)), newIndex(), map[int]record.Record{}
	for round := range 400 {
		batch := make([]record.Record, random.IntN(20))
		for i := range batch {
			metadata := fmt.Sprintf(`{"k%d":[%d,%d],"n":%d}`,
				random.IntN(6), random.IntN(3), random.IntN(200), random.IntN(500))
			batch[i] = document(random.IntN(600), 2, metadata)
		}
		limit := x.Footprint() + x.Documents().Growth(batch)
		for _, added := range batch {
			enginetest.Must(t, x.Put(added))
			held[int(added.Number)] = added
		}
		if x.Footprint() > limit {
			t.Fatalf("round %d took the footprint to %d, past %d", round, x.Footprint(), limit)
		}
		for range random.IntN(1 + round/10) {
			number := random.IntN(600)
			x.Remove(int64(number))
			delete(held, number)
		}
	}
	fresh := newIndex()
	for _, r := range held {
		enginetest.Must(t, fresh.Put(r))
	}
	// Room for codes is never given back, so both are filled to the same segment.
	for number := range 1000 {
		for _, each := range []*index.Index{x, fresh} {
			enginetest.Must(t, each.Put(document(1000+number, 2, `{}`)))
		}
	}
	if x.Footprint() != fresh.Footprint() {
		t.Errorf("the footprint is %d, and %d when loaded again", x.Footprint(), fresh.Footprint())
	}
}

func BenchmarkLoad(b *testing.B) {
	records := crewRecords(100000)
	loaded := load(b, records[1000:])
	for _, step := range []struct {
		name  string
		count int
		run   func()
	}{
		{"parse", len(records), func() {
			for _, r := range records {
				_, _ = index.Parse(r)
			}
		}},
		{"growth", 1000, func() { loaded.Documents().Growth(records[:1000]) }},
		{"put", len(records), func() { load(b, records) }},
	} {
		b.Run(step.name, func(b *testing.B) {
			for b.Loop() {
				step.run()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*step.count), "ns/record")
		})
	}
}
