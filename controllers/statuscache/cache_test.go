package statuscache

import (
	"testing"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

func start(t *testing.T, events source.Source) queue {
	started := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[ctrl.Request]())
	t.Cleanup(started.ShutDown)
	if err := events.Start(t.Context(), started); err != nil {
		t.Fatal(err)
	}
	return started
}

func TestPublishEnqueuesOnlyThoseForWhomSomethingHasChanged(t *testing.T) {
	type tenants = map[string]TenantStatus
	same := tenants{"a": {}, "b": {}}
	for name, c := range map[string]struct {
		snapshot         Snapshot
		tenants, backups int
	}{
		"nothing":                   {Snapshot{Tenants: same}, 0, 0},
		"one tenant":                {Snapshot{Tenants: tenants{"a": {}, "b": {IsLoaded: true}}}, 1, 0},
		"a new tenant with nothing": {Snapshot{Tenants: tenants{"a": {}, "b": {}, "c": {}}}, 1, 0},
		"the backups":               {Snapshot{Backup: BackupStatus{IsLoaded: true}, Tenants: same}, 0, 1},
		"the engine":                {Snapshot{Engine: EngineStatus{Generation: 1}, Tenants: same}, 2, 1},
	} {
		var cache Cache
		cache.Publish(client.ObjectKey{}, &Snapshot{Tenants: same})
		tenantQueue, backupQueue := start(t, cache.TenantSource()), start(t, cache.BackupSource())
		cache.Publish(client.ObjectKey{}, &c.snapshot)
		if tenantQueue.Len() != c.tenants || backupQueue.Len() != c.backups {
			t.Errorf("a change of %s enqueues %d tenants and %d backups", name, tenantQueue.Len(), backupQueue.Len())
		}
	}
}
