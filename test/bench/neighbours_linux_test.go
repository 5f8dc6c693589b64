package bench

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/test/enginetest"
)

var rounds = flag.Int("neighbours.rounds", 2, "how often the quiet tenant is timed alone, and then beside each noise")

const (
	quietRecords, noisyRecords = 2000, 20000
	// The quiet tenant pauses between its recalls, and is timed for a period in each round.
	quietPause, period = 5 * time.Millisecond, 5 * time.Second
)

// BenchmarkNeighbours times a quiet tenant's recalls alone, and beside one noisy tenant or four.
func BenchmarkNeighbours(b *testing.B) {
	// The clients share this process, and the noisy ones' garbage would otherwise stop the quiet one all the time.
	defer debug.SetGCPercent(debug.SetGCPercent(5000))
	stores := []struct {
		name  string
		start func(*testing.B, int) server
	}{{"embedded", start}, {"postgres", startOnPostgres}}
	for _, store := range stores {
		b.Run(store.name, func(b *testing.B) {
			s := store.start(b, 384)
			noisy := []string{"noisy-1", "noisy-2", "noisy-3", "noisy-4"}
			s.load("quiet", quietRecords)
			for _, tenant := range noisy {
				s.load(tenant, noisyRecords)
			}
			for _, n := range noises {
				for _, count := range []int{1, len(noisy)} {
					b.Run(fmt.Sprint(n.name, "/", count), func(b *testing.B) {
						s.b = b
						s.compare(n, noisy[:count])
					})
				}
			}
		})
	}
}

// compare alternates between quiet and noise, so that a change in the machine's speed affects both alike.
func (s server) compare(n noise, tenants []string) {
	var alone, beside []float64
	var done atomic.Int64
	var noisyFor time.Duration
	for range *rounds {
		s.awaitIdle()
		alone = append(alone, s.timeRecalls()...)

		ctx, stop := context.WithCancel(s.b.Context())
		var clients sync.WaitGroup
		for _, tenant := range tenants {
			for range n.clients {
				repeat := n.prepare(s, tenant)
				clients.Go(func() {
					for ctx.Err() == nil {
						done.Add(repeat(ctx))
					}
				})
			}
		}
		began := time.Now()
		beside = append(beside, s.timeRecalls()...)
		noisyFor += time.Since(began)
		stop()
		clients.Wait()
	}
	s.b.ReportMetric(0, "ns/op")
	s.b.ReportMetric(percentile99(alone), "alone-p99-ms")
	s.b.ReportMetric(percentile99(beside), "beside-p99-ms")
	s.b.ReportMetric(percentile99(beside)/percentile99(alone), "p99-ratio")
	s.b.ReportMetric(median(beside)/median(alone), "median-ratio")
	// This shows that the noise was served, and not just refused.
	s.b.ReportMetric(float64(done.Load())/noisyFor.Seconds(), n.unit+"/s")
}

// timeRecalls returns milliseconds. Any error fails the benchmark.
func (s server) timeRecalls() (times []float64) {
	for began := time.Now(); time.Since(began) < period && !s.b.Failed(); time.Sleep(quietPause) {
		start := time.Now()
		s.recall("quiet", len(times))
		times = append(times, time.Since(start).Seconds()*1000)
	}
	return times
}

// recall sends what the Python package does: a ranked search, and a touch of what that found.
func (s server) recall(tenant string, i int) {
	const request = `{"query":"what has the crew learnt?","query_vector":%s,"top_k":10,` +
		`"filter":{"_warm_collection":""},"time":{"key":"crew_created_at"},"number":{"key":"crew_importance"}}`
	reply, err := s.Send("POST /api/v1/recall", fmt.Appendf(nil, request, s.vectors[i%len(s.vectors)]),
		"Authorization", "Bearer key", "X-Tenant-ID", tenant)
	enginetest.Must(s.b, err)
	var found struct{ Hits []struct{ ID string } }
	if err := json.Unmarshal(reply.Body, &found); err != nil || len(found.Hits) != 10 {
		s.b.Fatalf("recall: %d %s", reply.Status, reply.Body)
	}
	var ids []string
	for _, hit := range found.Hits {
		ids = append(ids, hit.ID)
	}
	now := time.Now().UTC().Format("2006-01-02T15:04:05.000000")
	touch, err := json.Marshal(map[string]any{"document_ids": ids, "set": map[string]string{"crew_last_accessed": now}})
	enginetest.Must(s.b, err)
	s.call(tenant, "POST /api/v1/documents/touch", touch)
}

// awaitIdle waits for the work that a noise has left, which would make the quiet tenant look slow when alone.
func (s server) awaitIdle() {
	for before := -1; ; {
		ticks := s.cpuTicks()
		if ticks == before {
			return
		}
		before = ticks
		time.Sleep(300 * time.Millisecond)
	}
}

func percentile99(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)*99/100]
}
