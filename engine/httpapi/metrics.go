package httpapi

import (
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"crewmemory.dev/warm-operator/engine/httpapi/connection"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/reload"
)

const metricPrefix = "warm_"

// metrics are those of the whole server. Where WARM has the same one, the name is WARM's.
// The metrics of tenants are read at each scrape, in scrape.go.
type metrics struct {
	registry          *prometheus.Registry
	requests, errors  *prometheus.CounterVec
	duration          *prometheus.HistogramVec
	inFlight          prometheus.Gauge
	ingested, replays prometheus.Counter
	connections       connectionMetrics
	// rejections holds a counter for each error code that has one of its own.
	rejections map[string]prometheus.Counter
	// expiringKeyUse maps a tenant's id to the time of its last request with a key that will expire.
	expiringKeyUse sync.Map
	// reservedBytes is set by watchReservations.
	reservedBytes func() int64
}

func newMetrics(config Config, readiness *readiness, connections *connection.Table) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(collectors.NewGoCollector())
	factory := promauto.With(prometheus.WrapRegistererWithPrefix(metricPrefix, registry))

	addFlag(factory, prometheus.GaugeOpts{Name: "ready", Help: "Whether /readyz passes."}, readiness.isReady)
	addBuildInfo(factory)
	addReloadFailing(factory, "keys", config.KeysFile)
	addReloadFailing(factory, "tls", config.Certificate)

	newCounter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	newCounters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &metrics{
		registry: registry,
		requests: newCounters("http_requests_total", "Requests answered.", "route", "method", "status"),
		errors:   newCounters("http_errors_total", "Errors, by their code.", "code"),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "http_request_duration_seconds", Help: "Time to answer a request.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10},
		}, []string{"route"}),
		inFlight: factory.NewGauge(prometheus.GaugeOpts{Name: "http_in_flight_requests", Help: "Requests under way."}),
		ingested: newCounter("ingest_documents_total", "Documents added or replaced."),
		replays:  newCounter("idempotent_replays_total", "Writes answered from an idempotency record."),
		rejections: map[string]prometheus.Counter{
			"unauthorized":   newCounter("auth_failures_total", "Requests with no valid key."),
			"rate_limited":   newCounter("rate_limited_total", "Requests over their tenant's rate."),
			"quota_exceeded": newCounter("quota_rejections_total", "Writes over their tenant's quota."),
			"server_busy":    newCounter("busy_rejections_total", "Requests that waited too long for memory."),
		},
		connections: newConnectionMetrics(factory, connections),
	}
}

// watchReservations takes a function that returns what the requests under way have reserved.
func (m *metrics) watchReservations(reservedBytes func() int64) {
	m.reservedBytes = reservedBytes
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: metricPrefix + "request_memory_bytes", Help: "Memory that the requests under way have reserved.",
	}, func() float64 { return float64(m.reservedBytes()) }))
}

func (m *metrics) observe(route, method string, outcome reply.Outcome, elapsed time.Duration) {
	m.requests.WithLabelValues(route, method, strconv.Itoa(outcome.Status)).Inc()
	m.duration.WithLabelValues(route).Observe(elapsed.Seconds())
	if outcome.Code != "" {
		m.errors.WithLabelValues(outcome.Code).Inc()
	}
	if rejections := m.rejections[outcome.Code]; rejections != nil {
		rejections.Inc()
	}
}

// addFlag adds a gauge that is 1 while isSet, and otherwise 0.
func addFlag(factory promauto.Factory, options prometheus.GaugeOpts, isSet func() bool) {
	factory.NewGaugeFunc(options, func() float64 {
		if isSet() {
			return 1
		}
		return 0
	})
}

func addBuildInfo(factory promauto.Factory) {
	if build, known := debug.ReadBuildInfo(); known {
		factory.NewGauge(prometheus.GaugeOpts{
			Name:        "build_info",
			Help:        "The server's version.",
			ConstLabels: prometheus.Labels{"version": build.Main.Version},
		}).Set(1)
	}
}

func addReloadFailing(factory promauto.Factory, file string, watcher *reload.Watcher) {
	if watcher != nil {
		addFlag(factory, prometheus.GaugeOpts{
			Name:        "reload_failing",
			Help:        "Whether a changed file is bad, so that its last good version is in force.",
			ConstLabels: prometheus.Labels{"file": file},
		}, watcher.IsFailing)
	}
}
