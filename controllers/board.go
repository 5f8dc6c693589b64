package controllers

import (
	"context"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/controllers/resources"
	"crewmemory.dev/warm-operator/engine/wire"
)

// The board is where the CrewMemory reconciler posts what it has learnt from each engine, so that a
// thousand tenants need not each ask. It is only a cache: the first pass after a restart fills it again.
type board struct {
	mu      sync.Mutex
	reports map[client.ObjectKey]*crewReport
	tenants workqueue.TypedRateLimitingInterface[ctrl.Request]
}

// A crewReport is the result of one pass over a CrewMemory.
type crewReport struct {
	binding
	tenants map[string]tenantReport

	// These are for the next pass, and for no one else.
	history     *keyHistory
	state       resources.State
	usageAt     time.Time
	usageCursor string
}

// A binding is what concerns all of a CrewMemory's tenants.
type binding struct {
	uid        types.UID
	generation int64
	// caCert is empty if TLS is disabled, or if there is no certificate yet.
	caCert  string
	maxTopK int32
	// outage says why the engine serves no one, if it does not.
	outage error
}

type tenantReport struct {
	// grant is what the keys file has for the tenant, and isLoaded says that every engine has that.
	grant    grant
	isLoaded bool
	// obstacle is what is wrong with this tenant alone, if anything is.
	obstacle error
	// usage is what the status should show, or nil if it should stay as it is.
	usage *wire.TenantUsage
}

// latest returns nil if the CrewMemory has had no pass. A report does not change once it is posted.
func (b *board) latest(crew client.Object) *crewReport {
	b.mu.Lock()
	defer b.mu.Unlock()
	if report := b.reports[client.ObjectKeyFromObject(crew)]; report != nil && report.uid == crew.GetUID() {
		return report
	}
	return nil
}

// post wakes the tenants for which something has changed.
func (b *board) post(crew client.ObjectKey, report *crewReport) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.reports[crew]
	b.reports[crew] = report
	concernsAll := old == nil || !reflect.DeepEqual(old.binding, report.binding)
	for name, news := range report.tenants {
		if b.tenants != nil && (concernsAll || old.lacks(name, news)) {
			b.tenants.Add(request(crew.Namespace, name))
		}
	}
}

// lacks counts a tenant's first mention as news, however empty: it may have missed the report that it waits for.
func (r *crewReport) lacks(tenant string, news tenantReport) bool {
	old, isKnown := r.tenants[tenant]
	return !isKnown || !reflect.DeepEqual(old, news)
}

func (b *board) forget(crew client.ObjectKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.reports, crew)
}

// Start makes the board a source of the MemoryTenant controller, which begins with a pass over every tenant.
func (b *board) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tenants = queue
	return nil
}

// String keeps the reports out of the log, where the controller names its sources.
func (*board) String() string { return "the engines' reports" }
