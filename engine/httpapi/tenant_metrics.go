package httpapi

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("warm_"+name, help, labels, nil)
}

var (
	tenantsOpen     = describe("tenants_open", "Tenants whose index is in memory.")
	tenantEvictions = describe("tenant_evictions_total", "Tenants closed for being idle, or to make room.")
	memoryBudget    = describe("index_budget_bytes", "Memory for all open tenants, which is also the most that one may take.")
	vectorCache     = describe("vector_cache_bytes", "Memory that cached vectors take, out of what open tenants leave of their budget.")
	vectorReads     = describe("vector_reads_total", "Vectors that searches have read from a store, as they were not in the cache.")

	tenantReadable  = describe("tenant_readable", "Whether the tenant's store can be served, as far as is known.", "tenant")
	tenantRecords   = describe("tenant_records", "Records that the tenant holds.", "tenant")
	tenantBytes     = describe("tenant_bytes", "Bytes of ids, text, metadata and vectors that the tenant holds.", "tenant")
	tenantDocuments = describe("tenant_documents", "Documents in an open tenant's index.", "tenant")
	tenantMemory    = describe("tenant_index_bytes", "Memory that an open tenant is charged.", "tenant")
	quotaLimit      = describe("tenant_quota", "The tenant's quota, where it has one.", "tenant", "resource")
	quotaUse        = describe("tenant_quota_used_ratio", "The share of its quota that the tenant holds.", "tenant", "resource")
	expiringKeyUse  = describe("tenant_expiring_key_last_use_timestamp_seconds",
		"When the tenant was last used with a key that has an expiry, as a replaced key has.", "tenant")
)

// A tenantCollector gives one scrape the tenants that its key reaches. It opens none of them.
type tenantCollector struct{ *call }

func (tenantCollector) Describe(chan<- *prometheus.Desc) {}

func (c tenantCollector) Collect(out chan<- prometheus.Metric) {
	registry := c.tenants.Load()
	if registry == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	status := registry.Status()
	if c.key.ReachesAll() {
		gauge(tenantsOpen, float64(len(status.Open)))
		gauge(memoryBudget, float64(status.MemoryBudget))
		gauge(vectorCache, float64(status.CacheBytes))
		out <- prometheus.MustNewConstMetric(vectorReads, prometheus.CounterValue, float64(status.VectorReads))
		out <- prometheus.MustNewConstMetric(tenantEvictions, prometheus.CounterValue, float64(status.Evictions))
	}
	for id, at := range c.metrics.expiringKeyUse.Range {
		if c.key.Reaches(id.(string)) {
			gauge(expiringKeyUse, float64(at.(time.Time).Unix()), id.(string))
		}
	}
	ids, err := registry.Tenants(c.Context())
	if err != nil {
		c.Log.Error("cannot list the stores", "request_id", c.id, "error", err)
	}
	for _, id := range ids {
		if !c.key.Reaches(id) {
			continue
		}
		c.collectUsage(registry, id, gauge)
		if open, isOpen := status.Open[id]; isOpen {
			gauge(tenantDocuments, float64(open.Documents), id)
			gauge(tenantMemory, float64(open.Memory), id)
		}
	}
}

func (c tenantCollector) collectUsage(registry *registry.Registry, id string, gauge func(*prometheus.Desc, float64, ...string)) {
	usage, err := registry.Usage(c.Context(), id)
	if errors.Is(err, record.ErrUnavailable) {
		return // that says nothing of the store
	} else if err != nil || registry.Refusal(id) != nil {
		gauge(tenantReadable, 0, id)
		return
	}
	gauge(tenantReadable, 1, id)
	gauge(tenantRecords, float64(usage.Records), id)
	gauge(tenantBytes, float64(usage.Bytes), id)
	quota := c.quotaOf(id)
	for resource, use := range map[string][2]int64{"records": {usage.Records, quota.Records}, "bytes": {usage.Bytes, quota.Bytes}} {
		if held, limit := float64(use[0]), float64(use[1]); limit > 0 {
			gauge(quotaLimit, limit, id, resource)
			gauge(quotaUse, held/limit, id, resource)
		}
	}
	if quota.RequestsPerSecond > 0 {
		gauge(quotaLimit, quota.RequestsPerSecond, id, "requests_per_second")
	}
}
