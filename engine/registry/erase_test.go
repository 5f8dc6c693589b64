package registry_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestAnEraseBehindARequestDoesNotRunOnceItsOwnHasEnded(t *testing.T) {
	backend := &slowBackend{Backend: newBackend(t), entered: make(chan struct{}), release: make(chan struct{})}
	must(t, newServer(t, backend.Backend, registry.Config{}).Put("slow", heavy(0)))
	s := newServer(t, backend, registry.Config{})
	request, giveUp := context.WithCancel(t.Context())
	go func() { _, _ = s.Tenant("slow").Count(request, tenant.Selection{}) }()
	<-backend.entered
	go func() { giveUp(); close(backend.release) }()
	if erased, err := s.Erase(request, "slow", ""); erased || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, %v", erased, err)
	}
	if count, err := s.Count("slow"); count != 1 {
		t.Errorf("%d documents are left: %v", count, err)
	}
}

func TestAnOpenTenantWhoseFilesAreRemovedStopsTakingWrites(t *testing.T) {
	path, keys := t.TempDir(), auth.NewKeyring("")
	directory, err := sqlite.Lock(path, slog.Default())
	must(t, err)
	t.Cleanup(func() { must(t, directory.Close()) })
	s := newServer(t, directory, registry.Config{Expected: keys})
	must(t, s.Put("a", heavy(0)))
	must(t, keys.Load([]byte(`{"keys": [], "storage": {"stores": ["a"]}}`)))
	enginetest.Eventually(t, func() error { return os.RemoveAll(filepath.Join(path, "tenants")) })

	inventory, err := s.Inventory(t.Context())
	must(t, err)
	if err := s.Put("a", heavy(1)); len(inventory.Stores) > 0 || !errors.Is(err, record.ErrDataLost) {
		t.Errorf("got %+v, and for a write %v", inventory, err)
	}
}
