package retention_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
	"crewmemory.dev/warm-operator/engine/retention"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/test/bothstores"
)

// BenchmarkSweep measures a sweep that finds nothing due among many stores, and one that scans a large store.
func BenchmarkSweep(b *testing.B) {
	for _, size := range []struct {
		name               string
		tenants, documents int
		step               time.Duration
	}{{"idle-10000-tenants", 10_000, 1, 0}, {"scan-100000-documents", 1, 100_000, 25 * time.Hour}} {
		b.Run(size.name, func(b *testing.B) {
			log, now := slog.New(slog.DiscardHandler), time.Now()
			space := store.Space{Dimension: registrytest.Dimension}
			backend := bothstores.Backend(b, b.TempDir(), log)
			documents := make([]record.Record, size.documents)
			for i := range documents {
				documents[i] = documentWith(fmt.Sprint(i), `"kind":"memory","used":"2999-01-01T00:00:00"`)
			}
			for i := range size.tenants {
				opened, err := backend.Open(b.Context(), fmt.Sprint(i), space, true)
				must(b, err)
				_, err = opened.Commit(b.Context(), store.Batch{Puts: documents})
				must(b, err)
				must(b, opened.Close())
			}
			tenants := registry.New(backend, registry.Config{Space: space, Memory: 1 << 30, Log: log})
			defer tenants.Close()
			keys := auth.NewKeyring("")
			must(b, keys.Load([]byte(`{"keys": [], "retention": {"*": {"unused_for": "90d", "time_key": "used"}}}`)))
			sweeper := retention.NewSweeper(retention.Config{
				Keys: keys, Memory: 1 << 20, Log: log, Now: func() time.Time { return now },
			})
			start := time.Now()
			sweeper.Sweep(b.Context(), tenants)
			first := time.Since(start)
			for b.Loop() {
				now = now.Add(size.step)
				sweeper.Sweep(b.Context(), tenants)
			}
			b.ReportMetric(first.Seconds(), "s/first")
		})
	}
}
