package bench

import (
	"fmt"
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
	for _, dimension := range []int{384, 3072} {
		b.Run(fmt.Sprint(dimension), func(b *testing.B) { queryThousandTenants(start(b, dimension)) })
		b.Run(fmt.Sprint(dimension, "-in-256MiB"), func(b *testing.B) {
			limit := fmt.Sprint("--memory-limit-bytes=", 256<<20)
			queryThousandTenants(startWith(b, dimension, withKey, "--data-dir="+b.TempDir(), limit))
		})
	}
}

func queryThousandTenants(s server) {
	const tenants, passes = 1000, 2
	for tenant := range tenants {
		s.load(fmt.Sprint(tenant), 100)
	}
	began := time.Now()
	for i := 0; i < passes*tenants && s.search(fmt.Sprint(i%tenants), i); {
		i++
	}
	s.b.ReportMetric(time.Since(began).Seconds()*1000/(passes*tenants), "ms/search")
	s.b.ReportMetric(s.mebibytes("VmHWM"), "peak-MiB")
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
