package filter_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

const dimension = 1536

// crewMemories returns records with the metadata that the Python package gives CrewAI's memories.
func crewMemories(count int) []record.Record {
	const isoformat = "2006-01-02T15:04:05.000000"
	random := rand.New(rand.NewPCG(1, 2))
	records := make([]record.Record, count)
	for i := range records {
		id := fmt.Sprintf("%08x-0000-4000-8000-%012x", random.Uint32(), i)
		agent, topic := random.IntN(50), random.IntN(20)
		created := time.Unix(int64(1.7e9+i), 1000*(1+random.Int64N(999000))).UTC().Format(isoformat)
		members := []string{
			fmt.Sprintf(`"crew_scope":"/crew/research/agent-%d"`, agent),
			fmt.Sprintf(`"crew_categories":["topic-%d","findings"],"crew_importance":0.%d`, topic, 1+random.IntN(9)),
			fmt.Sprintf(`"crew_created_at":%q,"crew_last_accessed":%[1]q`, created),
			`"crew_source":"","crew_private":false`,
			fmt.Sprintf(`"crew_s_%020d":true,"crew_s_%020d":true,"crew_s_%020d":true`, 100, 101, agent),
			fmt.Sprintf(`"crew_c_%020d":true,"crew_c_%020d":true`, 100, topic),
			fmt.Sprintf(`"crew_m_entities":["Acme","customer %d"],"crew_m_dates":[]`, random.IntN(500)),
			`"crew_m_topics":["pricing"],"warm_owner":"5c1b0f0e6a7d4c21","warm_embedder":"9d2f61c07be34a58"`,
			fmt.Sprintf(`"_warm_id":%q,"_warm_collection":"crew"`, id),
		}
		vector := make([]float32, dimension)
		for j := range vector {
			vector[j] = random.Float32() - 0.5
		}
		records[i] = record.Record{
			Key:      record.Key{Kind: record.Document, ID: "crew/" + id},
			Text:     strings.Repeat("A finding of the crew. ", 10),
			Metadata: []byte("{" + strings.Join(members, ",") + "}"),
			Vector:   vector,
		}
	}
	return records
}

// measure also reports the process's CPU time, which varies far less than the clock on a busy machine.
func measure(b *testing.B, name string, step func() error) {
	b.Run(name, func(b *testing.B) {
		cpuTime := func() int64 {
			var usage syscall.Rusage
			enginetest.Must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
			return usage.Utime.Nano() + usage.Stime.Nano()
		}
		b.ReportAllocs()
		start := cpuTime()
		for b.Loop() {
			if err := step(); err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(float64(cpuTime()-start)/float64(b.N), "cpu-ns/op")
	})
}

// BenchmarkCrewMetadata measures ParseFields alone, and then the work that users wait for and that it may affect.
func BenchmarkCrewMetadata(b *testing.B) {
	const stored = 10000
	ctx := b.Context()
	log := slog.New(slog.DiscardHandler)
	directory, err := sqlite.Lock(b.TempDir(), log)
	enginetest.Must(b, err)
	defer directory.Close()
	config := registry.Config{Space: tenant.Space{Dimension: dimension}, Memory: 1 << 30, Log: log}
	replyMemory := budget.NewPool(64<<20, 0).Account().Reservation()
	open := func() (t tenant.Tenant, closeTenant func()) {
		tenants := registry.New(directory, config)
		return tenants.Tenant("crew", replyMemory, nil), tenants.Close
	}
	save := func(t tenant.Tenant, records []record.Record) error {
		_, err := t.Write(ctx, tenant.Change{Puts: records}, tenant.WriteOptions{})
		return err
	}

	records := crewMemories(stored)
	t, closeTenant := open()
	for batch := range slices.Chunk(records, 500) {
		enginetest.Must(b, save(t, batch))
	}
	closeTenant()
	sample := slices.Clone(records[:100])

	measure(b, "parse", func() error {
		_, err := filter.ParseFields(sample[0].Metadata)
		return err
	})
	measure(b, "load", func() error {
		t, closeTenant := open()
		defer closeTenant()
		_, err := t.Count(ctx, tenant.Selection{})
		return err
	})

	t, closeTenant = open()
	defer closeTenant()
	enginetest.Must(b, save(t, sample)) // this waits for the load, and for the check of the store that follows it
	measure(b, "save-1", func() error { return save(t, sample[:1]) })
	measure(b, "save-100", func() error { return save(t, sample) })
	measure(b, "filtered-search", func() error {
		const source = `{"_warm_collection":"crew","crew_categories":{"$in":["topic-3"]}}`
		parsed, err := filter.Parse(b.Context(), []byte(source))
		if err != nil {
			return err
		}
		query := tenant.Query{Selection: tenant.Selection{Filter: parsed}, Vector: sample[0].Vector, K: 10}
		_, err = t.Search(ctx, query)
		return err
	})
}
