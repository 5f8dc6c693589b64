package controllers

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
)

func TestBusyTenantsTakeTurnsToHaveTheirUsageWritten(t *testing.T) {
	p := &crewPass{usage: map[string]wire.TenantUsage{}}
	p.options.UsageInterval = time.Hour
	for i := range 2*usagesPerRefresh + 1 {
		busy, idle := applying(fmt.Sprint("busy-", i), "").tenant, applying(fmt.Sprint("idle-", i), "").tenant
		p.tenants, p.usage[busy.Name] = append(p.tenants, *busy, *idle), wire.TenantUsage{Records: 1}
	}
	report, served := &crewReport{tenants: map[string]tenantReport{}}, map[string]bool{}
	refresh := func() (count int) {
		for _, tenant := range p.tenants {
			report.tenants[tenant.Name] = tenantReport{isLoaded: true}
		}
		p.refreshUsage(report)
		for name, news := range report.tenants {
			if news.usage != nil {
				count, served[name] = count+1, true
			}
		}
		return count
	}
	for range 3 {
		report.usageAt = time.Time{}
		if counts := []int{refresh(), refresh()}; !slices.Equal(counts, []int{usagesPerRefresh, 0}) {
			t.Errorf("two passes in one interval refresh %v tenants", counts)
		}
	}
	if len(served) != len(p.usage) {
		t.Errorf("%d tenants had a turn, of %d busy ones", len(served), len(p.usage))
	}
}
