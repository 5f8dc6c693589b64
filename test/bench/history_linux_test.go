package bench

import (
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

var beforeHistory = flag.String("before", "5fbfa5e", "the commit that BenchmarkHistory compares with")

const (
	historyDimension = 1536
	write            = "POST /api/v1/documents/write"
)

// timed returns the milliseconds to a reply, which must hold want: an empty or failed one would be fast.
func (s server) timed(tenant, route string, body []byte, want string, headers ...string) float64 {
	headers = append(headers, "Authorization", "Bearer key", wire.TenantHeader, tenant)
	began := time.Now()
	reply, err := s.Send(route, body, headers...)
	elapsed := time.Since(began)
	if err != nil || reply.Status != http.StatusOK || !bytes.Contains(reply.Body, []byte(want)) {
		s.b.Fatalf("%s: %d %.500s %v", route, reply.Status, reply.Body, err)
	}
	return elapsed.Seconds() * 1000
}

// save is a crew's write in a run. It puts documents, and deletes another unless that is -1.
func (s server) save(tenant, run string, deleted int, puts ...int) float64 {
	body := []byte(`{"put":[`)
	for _, i := range puts {
		body = append(s.appendDocument(body, i), ',')
	}
	body[len(body)-1] = ']'
	if deleted >= 0 {
		const deletion = `,"delete":{"document_ids":[%q],"filter":{"_warm_collection":""}}`
		body = fmt.Appendf(body, deletion, documentID(deleted))
	}
	return s.timed(tenant, write, append(body, '}'), fmt.Sprintf(`"added":%d`, len(puts)),
		wire.IdempotencyKeyHeader, fmt.Sprint(run, "-", puts[0]), wire.HistoryHeader, wire.HistoryKeep,
		wire.RunHeader, run, wire.RunNameHeader, "research", wire.RunUserHeader, "user-1")
}

// compare takes turns between two calls, and reports the ratio of their medians.
func compare(b *testing.B, name string, calls int, base, other func(i int) float64) {
	var times [2][]float64
	for i := range 2 * calls {
		side := (i + i/2) % 2 // each goes first as often as the other
		times[side] = append(times[side], []func(int) float64{base, other}[side](i/2))
	}
	b.ReportMetric(median(times[1]), name+"-ms")
	b.ReportMetric(median(times[1])/median(times[0]), name+"-ratio")
}

// onBothStores gives a benchmark a way to start a program, or this commit's if that is empty.
func onBothStores(b *testing.B, dimension int, run func(b *testing.B, start func(program string) server)) {
	for _, store := range []string{"embedded", "postgres"} {
		b.Run(store, func(b *testing.B) {
			run(b, func(program string) server {
				cmd := enginetest.Command(b, withKey, fmt.Sprint("--input-dim=", dimension))
				if store == "postgres" {
					cmd.Env = append(cmd.Env, "WARM_POSTGRES_URL="+postgrestest.Start(b).URL())
				} else {
					cmd.Args = append(cmd.Args, "--data-dir="+b.TempDir())
				}
				if program != "" {
					cmd.Path = program
				}
				return startCommand(b, dimension, cmd)
			})
		})
	}
}

// BenchmarkHistory compares saves and searches with those of the last commit that kept no history.
func BenchmarkHistory(b *testing.B) {
	const records, calls, savesPerRun = 10_000, 1500, 5
	program := enginetest.BuildCommit(b, *beforeHistory)
	onBothStores(b, historyDimension, func(b *testing.B, start func(string) server) {
		before, now := start(program), start("")
		before.load("crew", records)
		now.load("crew", records)
		both := func(name string, call func(s server, i int) float64) {
			compare(b, name, calls,
				func(i int) float64 { return call(before, i) }, func(i int) float64 { return call(now, i) })
		}
		both("save", func(s server, i int) float64 {
			return s.save("crew", fmt.Sprint("save-", i/savesPerRun), -1, records+i)
		})
		// A merge rewrites one memory and removes another.
		both("merge", func(s server, i int) float64 {
			return s.save("crew", fmt.Sprint("merge-", i/savesPerRun), 2*i+1, 2*i)
		})
		both("search", func(s server, i int) float64 {
			const request = `{"query_vector":%s,"top_k":10,"filter":{"_warm_collection":""}}`
			return s.timed("crew", query, fmt.Appendf(nil, request, s.vectors[i%len(s.vectors)]), `"score"`)
		})
	})
}

// BenchmarkRuns compares a tenant of 100,000 records with one of 1,000. Runs of ten records have written them all.
func BenchmarkRuns(b *testing.B) {
	const small, large, perRun, calls = 1000, 100_000, 10, 100
	onBothStores(b, 384, func(b *testing.B, start func(string) server) {
		s := start("")
		for tenant, records := range map[string]int{"small": small, "large": large} {
			for run := range records / perRun {
				puts := make([]int, perRun)
				for i := range puts {
					puts[i] = run*perRun + i
				}
				s.save(tenant, fmt.Sprint("run-", run), -1, puts...)
			}
		}
		both := func(name string, call func(tenant string, i int) float64) {
			compare(b, name, calls,
				func(i int) float64 { return call("small", i) }, func(i int) float64 { return call("large", i) })
		}
		both("list", func(tenant string, _ int) float64 {
			return s.timed(tenant, "GET /api/v1/runs", nil, `"added":10`)
		})
		both("show", func(tenant string, i int) float64 {
			return s.timed(tenant, fmt.Sprint("GET /api/v1/runs/run-", i), nil, text)
		})
		// The oldest runs have the most after them.
		both("revert", func(tenant string, i int) float64 {
			return s.timed(tenant, "POST /api/v1/revert", fmt.Appendf(nil, `{"run":"run-%d"}`, i), `"removed":10`)
		})
	})
}
