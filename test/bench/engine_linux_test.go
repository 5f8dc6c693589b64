package bench

import (
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func BenchmarkIdleMemory(b *testing.B) {
	s := start(b, 3072)
	for range 20 {
		s.call("default", "GET /readyz", nil)
		s.call("default", "GET /metrics", nil)
		time.Sleep(100 * time.Millisecond)
	}
	b.ReportMetric(s.mebibytes("VmRSS"), "MiB")
}

func BenchmarkThousandTenants(b *testing.B) {
	const tenants, passes = 1000, 2
	for _, dimension := range []int{384, 3072} {
		b.Run(fmt.Sprint(dimension), func(b *testing.B) {
			s := start(b, dimension)
			for tenant := range tenants {
				s.load(fmt.Sprint(tenant), 0, 100)
			}
			began := time.Now()
			for i := 0; i < passes*tenants && s.search(fmt.Sprint(i%tenants), i); {
				i++
			}
			b.ReportMetric(time.Since(began).Seconds()*1000/(passes*tenants), "ms/search")
			b.ReportMetric(s.mebibytes("VmHWM"), "peak-MiB")
		})
	}
}

func BenchmarkConcurrentWriters(b *testing.B) {
	s := start(b, 384)
	var serial atomic.Int64
	rate := func(writers int) float64 {
		var group sync.WaitGroup
		first, began := serial.Load(), time.Now()
		for range writers {
			group.Go(func() {
				for body := []byte(nil); time.Since(began) < 2*time.Second && !b.Failed(); {
					body = s.appendDocument(body[:0], int(serial.Add(1)))
					s.call("default", putOne, body)
				}
			})
		}
		group.Wait()
		return float64(serial.Load()-first) / time.Since(began).Seconds()
	}
	var one, sixteen []float64
	for range 5 {
		one, sixteen = append(one, rate(1)), append(sixteen, rate(16))
	}
	b.ReportMetric(median(one), "one/s")
	b.ReportMetric(median(sixteen), "sixteen/s")
	b.ReportMetric(median(sixteen)/median(one), "ratio")
}

func BenchmarkNoisyNeighbour(b *testing.B) {
	const bulk, loaders = 100000, 4
	for _, records := range []int{1000, 20000} {
		b.Run(fmt.Sprint(records), func(b *testing.B) {
			s := start(b, 384)
			s.load("quiet", 0, records)
			searchTimeDuring := func(noise func()) float64 {
				var done atomic.Bool
				go func() { noise(); done.Store(true) }()
				var times []float64
				for i := 0; !done.Load(); i++ {
					began := time.Now()
					s.search("quiet", i)
					times = append(times, time.Since(began).Seconds()*1000)
				}
				return median(times)
			}
			alone := searchTimeDuring(func() { time.Sleep(4 * time.Second) })
			b.ReportMetric(alone, "alone-ms")
			b.ReportMetric(searchTimeDuring(func() {
				var group sync.WaitGroup
				for i := range loaders {
					group.Go(func() { s.load("noisy", i*bulk/loaders, (i+1)*bulk/loaders) })
				}
				group.Wait()
			})/alone, "load-ratio")
			deleteAll := func() { s.call("noisy", "POST /api/v1/documents/delete", []byte(`{"all":true}`)) }
			b.ReportMetric(searchTimeDuring(deleteAll)/alone, "delete-ratio")
			b.ReportMetric(searchTimeDuring(s.awaitErasure)/alone, "erase-ratio")
		})
	}
}

func (s server) awaitErasure() {
	for {
		time.Sleep(50 * time.Millisecond)
		// A tenant has a file of this name until its deleted records are scrubbed.
		markers, _ := filepath.Glob(filepath.Join(s.dataDir, "tenants", "*", "untidy"))
		if len(markers) == 0 {
			return
		}
	}
}
