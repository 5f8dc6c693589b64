package httpapi

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/retention"
	"crewmemory.dev/warm-operator/engine/store"
)

// A scraper answers /metrics.
type scraper struct {
	readiness *readiness
	metrics   *metrics
	quotas    quotas
	sweeper   *retention.Sweeper
	log       *slog.Logger
}

func newScraper(config Config, readiness *readiness, metrics *metrics) scraper {
	quotas := quotas{keys: config.Keys, defaults: config.Quota}
	return scraper{readiness: readiness, metrics: metrics, quotas: quotas, sweeper: config.Sweeper, log: config.Log}
}

func (s scraper) serve(x exchange) reply.Outcome {
	ofTenants := prometheus.NewRegistry()
	if tenants, err := s.readiness.registry(); err == nil {
		ofTenants.MustRegister(tenantCollector{
			ctx:            x.request.Context(),
			key:            x.caller.key,
			tenants:        tenants,
			quotas:         s.quotas,
			sweeper:        s.sweeper,
			expiringKeyUse: &s.metrics.expiringKeyUse,
			log:            s.log.With("request_id", x.reply.RequestID()),
		})
	}
	visible := prometheus.Gatherers{ofTenants}
	// The server's own metrics count the requests of all tenants.
	if x.caller.key.ReachesAll() {
		visible = append(visible, s.metrics.registry)
	}
	handler := promhttp.HandlerFor(visible, promhttp.HandlerOpts{DisableCompression: true})
	return x.reply.Delegate(func(w http.ResponseWriter) { handler.ServeHTTP(w, x.request) })
}

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, labels, nil)
}

var (
	tenantsOpen     = newDesc("tenants_open", "Tenants whose index is in memory.")
	tenantEvictions = newDesc("tenant_evictions_total", "Tenants closed for being idle, or to make room.")
	tenantReloads   = newDesc("tenant_reloads_total", "Loads of a tenant that had just been closed to make room.")
	memoryBudget    = newDesc("index_budget_bytes",
		"Memory for all open tenants, which is also the most that one may take.")
	vectorCache = newDesc("vector_cache_bytes",
		"Memory that cached vectors take, out of what open tenants leave of their budget.")
	vectorReads = newDesc("vector_reads_total",
		"Vectors that searches have read from a store, as they were not in the cache.")

	tenantReadable = newDesc("tenant_readable",
		"Whether the tenant's store can be served, as far as is known.", "tenant")
	tenantRecords = newDesc("tenant_records", "Records that the tenant holds.", "tenant")
	tenantBytes   = newDesc("tenant_bytes",
		"Bytes of ids, text, metadata and vectors that the tenant holds.", "tenant")
	tenantDocuments = newDesc("tenant_documents", "Documents in an open tenant's index.", "tenant")
	tenantMemory    = newDesc("tenant_index_bytes", "Memory that an open tenant is charged.", "tenant")
	keywordsDropped = newDesc("tenant_keywords_dropped",
		"1 for an open tenant whose keywords do not fit in memory, so that its recalls find less.", "tenant")
	tenantExpired = newDesc("tenant_expired_total",
		"Documents that this server has erased for being unused, where the tenant has such a rule.", "tenant")
	quotaLimit = newDesc("tenant_quota", "The tenant's quota, where it has one.", "tenant", "resource")
	quotaUse   = newDesc("tenant_quota_used_ratio",
		"The share of its quota that the tenant holds.", "tenant", "resource")
	expiringKeyUse = newDesc("tenant_expiring_key_last_use_timestamp_seconds",
		"When the tenant was last used with a key that has an expiry, as a replaced key has.", "tenant")
)

// A tenantCollector gives one scrape the metrics of the tenants that its key is for. It opens none of them.
type tenantCollector struct {
	ctx            context.Context
	key            auth.Key
	tenants        *registry.Registry
	quotas         quotas
	sweeper        *retention.Sweeper
	expiringKeyUse *sync.Map
	log            *slog.Logger
}

func (tenantCollector) Describe(chan<- *prometheus.Desc) {}

func (c tenantCollector) Collect(out chan<- prometheus.Metric) {
	inventory, err := inventoryFor(c.ctx, c.tenants, c.key)
	if err != nil && c.ctx.Err() == nil {
		c.log.Error("cannot list the stores", "error", err)
	}
	status := c.tenants.Status()
	if c.key.ReachesAll() {
		out <- gauge(tenantsOpen, len(status.Open))
		out <- gauge(memoryBudget, status.MemoryBudget)
		out <- gauge(vectorCache, status.CacheBytes)
		out <- counter(vectorReads, status.VectorReads)
		out <- counter(tenantEvictions, status.Evictions)
		out <- counter(tenantReloads, status.Reloads)
	}
	for id, at := range c.expiringKeyUse.Range {
		if c.key.Reaches(id.(string)) {
			out <- gauge(expiringKeyUse, at.(time.Time).Unix(), id.(string))
		}
	}
	for _, stored := range inventory.Stores {
		id := stored.Tenant
		if !c.key.Reaches(id) {
			continue
		}
		c.collectUsage(out, stored)
		if open, isOpen := status.Open[id]; isOpen {
			out <- gauge(tenantDocuments, open.Documents, id)
			out <- gauge(tenantMemory, open.Memory, id)
			if open.LacksKeywords {
				out <- gauge(keywordsDropped, 1, id)
			}
		}
	}
}

func (c tenantCollector) collectUsage(out chan<- prometheus.Metric, stored store.Summary) {
	id, usage := stored.Tenant, stored.Usage
	if stored.Refusal != nil {
		out <- gauge(tenantReadable, 0, id)
		return
	}
	out <- gauge(tenantReadable, 1, id)
	out <- gauge(tenantRecords, usage.Records, id)
	out <- gauge(tenantBytes, usage.Bytes, id)
	if expired := c.sweeper.Expired(stored).Here; expired > 0 || c.quotas.keys.Retention(id).KeepUnused() > 0 {
		out <- counter(tenantExpired, expired, id)
	}

	collectQuota := func(resource string, used, limit int64) {
		if limit > 0 {
			out <- gauge(quotaLimit, limit, id, resource)
			out <- gauge(quotaUse, float64(used)/float64(limit), id, resource)
		}
	}
	quota := c.quotas.of(id)
	collectQuota("records", usage.Records, quota.Records)
	collectQuota("bytes", usage.Bytes, quota.Bytes)
	if quota.RequestsPerSecond > 0 {
		out <- gauge(quotaLimit, quota.RequestsPerSecond, id, "requests_per_second")
	}
}

func gauge[N int | int64 | float64](desc *prometheus.Desc, value N, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

func counter(desc *prometheus.Desc, value int64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}
