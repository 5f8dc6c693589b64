package controllers

import (
	"testing"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestTheBoardWakesOnlyTheTenantsWithNews(t *testing.T) {
	type tenants = map[string]tenantReport
	for name, c := range map[string]struct {
		report crewReport
		woken  int
	}{
		"no news":                 {crewReport{tenants: tenants{"a": {}, "b": {}}}, 0},
		"news of one":             {crewReport{tenants: tenants{"a": {}, "b": {isLoaded: true}}}, 1},
		"a newcomer with nothing": {crewReport{tenants: tenants{"a": {}, "b": {}, "c": {}}}, 1},
		"news of the CrewMemory":  {crewReport{binding: binding{generation: 1}, tenants: tenants{"a": {}, "b": {}}}, 2},
	} {
		queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[ctrl.Request]())
		b := board{tenants: queue, reports: map[client.ObjectKey]*crewReport{{}: {tenants: tenants{"a": {}, "b": {}}}}}
		if b.post(client.ObjectKey{}, &c.report); queue.Len() != c.woken {
			t.Errorf("%s wakes %d, want %d", name, queue.Len(), c.woken)
		}
		queue.ShutDown()
	}
}
