package crewmemory

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"crewmemory.dev/warm-operator/api/v1alpha1"
	"crewmemory.dev/warm-operator/controllers/keys"
	"crewmemory.dev/warm-operator/controllers/statuscache"
	"crewmemory.dev/warm-operator/engine/wire"
)

func tenantNamed(name string) keys.Tenant {
	return keys.Tenant{MemoryTenant: &v1alpha1.MemoryTenant{ObjectMeta: metav1.ObjectMeta{Name: name}}}
}

func TestBusyTenantsTakeTurnsToHaveTheirUsageWritten(t *testing.T) {
	var tenants []keys.Tenant
	usage := map[string]wire.TenantUsage{}
	for i := range 2*usagesPerRefresh + 1 {
		busy, idle := tenantNamed(fmt.Sprint("busy-", i)), tenantNamed(fmt.Sprint("idle-", i))
		tenants = append(tenants, busy, idle)
		usage[busy.Name] = wire.TenantUsage{Records: 1}
	}
	var schedule usageSchedule
	served := map[string]bool{}
	refresh := func() (count int) {
		statuses := map[string]statuscache.TenantStatus{}
		for _, tenant := range tenants {
			statuses[tenant.Name] = statuscache.TenantStatus{IsLoaded: true}
		}
		schedule.refresh(time.Hour, tenants, usage, statuses)
		for name, status := range statuses {
			if status.Usage != nil {
				count++
				served[name] = true
			}
		}
		return count
	}
	for range 3 {
		schedule.refreshedAt = time.Time{}
		if counts := []int{refresh(), refresh()}; !slices.Equal(counts, []int{usagesPerRefresh, 0}) {
			t.Errorf("two reconciles in one interval refresh %v tenants", counts)
		}
	}
	if len(served) != len(usage) {
		t.Errorf("%d tenants had a turn, of %d busy ones", len(served), len(usage))
	}
}
