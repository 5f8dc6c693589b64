package controllers

import (
	"cmp"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"crewmemory.dev/warm-operator/api/v1alpha1"
)

// usagesPerRefresh bounds the status writes that busy tenants cause in one UsageInterval. They take turns.
const usagesPerRefresh = 50

// postReport tells the tenants what the pass has found. One that failed on the way knows no better than the last.
func (p *crewPass) postReport(err error) {
	p.passAgainIn(p.options.UsageInterval)
	if failureIn(err) != nil && p.outage != nil && p.previous.generation == p.crew.Generation {
		return
	}
	p.crew.Status.Serving = p.outage == nil
	report := &crewReport{
		binding: binding{uid: p.crew.UID, generation: p.crew.Generation, caCert: string(p.caCert), maxTopK: p.maxTopK, outage: p.outage},
		tenants: make(map[string]tenantReport, len(p.tenants)),
		history: p.history, state: p.state, usageAt: p.previous.usageAt, usageCursor: p.previous.usageCursor,
	}
	for _, tenant := range p.tenants {
		old := p.previous.tenants[tenant.Name]
		news := tenantReport{grant: p.history.grants[tenant.Name], isLoaded: p.history.isLoaded(tenant.Name), obstacle: p.obstacleTo(tenant.Name)}
		// A tenant that becomes Ready has its status written anyway.
		if news.usage = old.usage; news.isLoaded && !old.isLoaded && p.usage != nil {
			news.usage = new(p.usage[tenant.Name])
		} else if len(news.grant.keys) == 0 {
			news.usage = nil // it may be that of a namesake
		}
		report.tenants[tenant.Name] = news
	}
	p.refreshUsage(report)
	p.board.post(client.ObjectKeyFromObject(p.crew), report)
}

func (p *crewPass) obstacleTo(tenant string) error {
	switch {
	case p.allotment == nil:
		return nil
	case p.awaitsErasure(tenant) && p.isEngineBasic():
		return engineOutdated(p.crew.Name, "erasing the records of the deleted tenant of this name")
	case p.awaitsErasure(tenant):
		return waiting(v1alpha1.ReasonErasing, "the records of the deleted tenant of this name must be erased first, which needs a running engine")
	case p.usage[tenant].Refusal != "":
		return stalled(v1alpha1.ReasonStoreRefused, "the engine refuses the tenant's store, and has left it untouched: %s", p.usage[tenant].Refusal)
	}
	return p.allotment.obstacles[tenant]
}

func (p *crewPass) refreshUsage(report *crewReport) {
	if untilDue := p.options.UsageInterval - time.Since(report.usageAt); untilDue > 0 {
		p.passAgainIn(untilDue)
		return
	} else if p.usage == nil {
		return
	}
	var behind []string
	for _, tenant := range p.tenants {
		held, isServed := p.usage[tenant.Name], report.tenants[tenant.Name].isLoaded
		if isServed && (held.Records != tenant.Status.Records || held.Bytes != tenant.Status.Bytes) {
			behind = append(behind, tenant.Name)
		}
	}
	slices.Sort(behind)
	next, _ := slices.BinarySearchFunc(behind, report.usageCursor, func(name, last string) int { return cmp.Or(cmp.Compare(name, last), -1) })
	for _, name := range slices.Concat(behind[next:], behind[:next])[:min(len(behind), usagesPerRefresh)] {
		news := report.tenants[name]
		news.usage = new(p.usage[name])
		report.tenants[name], report.usageCursor = news, name
	}
	report.usageAt = time.Now()
}

// checkStores leaves out the stores that deleted tenants have left, since no one is waiting for those.
func (p *crewPass) checkStores() error {
	var refused []string
	for _, tenant := range p.tenants {
		if p.usage[tenant.Name].Refusal != "" && !p.awaitsErasure(tenant.Name) {
			refused = append(refused, tenant.Name)
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return stalled(v1alpha1.ReasonStoreRefused, "the engine refuses %d of the tenants' stores, leaves them untouched, and serves the others; that of %s: %s",
		len(refused), refused[0], p.usage[refused[0]].Refusal)
}
