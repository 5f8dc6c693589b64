package httpapi

import (
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"crewmemory.dev/warm-operator/engine/reload"
)

// metrics are those of the whole server. Where WARM has the same one, the name is WARM's.
type metrics struct {
	registry          *prometheus.Registry
	requests, errors  *prometheus.CounterVec
	duration          *prometheus.HistogramVec
	inFlight          prometheus.Gauge
	ingested, replays prometheus.Counter
	// refusals is by error code.
	refusals map[string]prometheus.Counter
	// expiringKeyUse holds, by tenant, the time of the last request with a key that will expire.
	expiringKeyUse sync.Map
}

func newMetrics(s *Server) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	add := promauto.With(prometheus.WrapRegistererWithPrefix("warm_", registry))
	counter := func(name, help string) prometheus.Counter {
		return add.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	flag := func(name, help string, labels prometheus.Labels, isSet func() bool) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 {
			return map[bool]float64{true: 1}[isSet()]
		})
	}
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "connections_open", Help: "Open connections."}, func() float64 {
		return float64(len(s.connections.slots))
	})
	flag("ready", "Whether /readyz passes.", nil, func() bool { return s.notReady.Load() == nil })
	if build, known := debug.ReadBuildInfo(); known {
		flag("build_info", "The server's version.", prometheus.Labels{"version": build.Main.Version}, func() bool { return true })
	}
	for file, watcher := range map[string]*reload.Watcher{"keys": s.KeysFile, "tls": s.Certificate} {
		if watcher != nil {
			flag("reload_failing", "Whether a changed file is bad, so that its last good version is in force.",
				prometheus.Labels{"file": file}, watcher.IsFailing)
		}
	}
	return &metrics{
		registry: registry,
		requests: add.NewCounterVec(prometheus.CounterOpts{Name: "http_requests_total", Help: "Requests answered."},
			[]string{"route", "method", "status"}),
		errors: add.NewCounterVec(prometheus.CounterOpts{Name: "http_errors_total", Help: "Errors, by their code."}, []string{"code"}),
		duration: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "http_request_duration_seconds", Help: "Time to answer a request.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10},
		}, []string{"route"}),
		inFlight: add.NewGauge(prometheus.GaugeOpts{Name: "http_in_flight_requests", Help: "Requests under way."}),
		ingested: counter("ingest_documents_total", "Documents added or replaced."),
		replays:  counter("idempotent_replays_total", "Writes answered from a receipt."),
		refusals: map[string]prometheus.Counter{
			"unauthorized":   counter("auth_failures_total", "Requests with no valid key."),
			"rate_limited":   counter("rate_limited_total", "Requests over their tenant's rate."),
			"quota_exceeded": counter("quota_rejections_total", "Writes over their tenant's quota."),
			"server_busy":    counter("busy_rejections_total", "Requests that waited too long for memory."),
		},
	}
}

func (m *metrics) observe(route, method string, o outcome, elapsed time.Duration) {
	m.requests.WithLabelValues(route, method, strconv.Itoa(o.status)).Inc()
	m.duration.WithLabelValues(route).Observe(elapsed.Seconds())
	if o.code != "" {
		m.errors.WithLabelValues(o.code).Inc()
	}
	if refusals := m.refusals[o.code]; refusals != nil {
		refusals.Inc()
	}
}

// scrape shows the whole server's metrics only to a key for all tenants, as they count others' requests.
func (c *call) scrape() (any, error) {
	tenants := prometheus.NewRegistry()
	tenants.MustRegister(tenantCollector{c})
	visible := prometheus.Gatherers{tenants}
	if c.key.ReachesAll() {
		visible = append(visible, c.metrics.registry)
	}
	return promhttp.HandlerFor(visible, promhttp.HandlerOpts{DisableCompression: true}), nil
}
