package registry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// twoSlots has memory for two transfers at once.
var twoSlots = registry.Config{Memory: 24 << 20}

func TestAStalledExportLetsTheLogBeEmptiedAndIsStillOfOneVersion(t *testing.T) {
	t.Parallel()
	path := t.TempDir()
	directory, err := sqlite.Lock(path, slog.Default())
	must(t, err)
	t.Cleanup(func() { must(t, directory.Close()) })
	s := newServer(t, directory, registry.Config{})
	want := s.PutMegabyte("a")
	export := s.StallExport("a")
	s.Delete("a", tenant.Selection{})
	enginetest.Eventually(t, func() error {
		directory.Cleanup(t.Context())
		log, err := os.Stat(filepath.Join(path, "tenants", "61", "store.db-wal"))
		if err == nil && log.Size() > 0 {
			return fmt.Errorf("the log has %d bytes", log.Size())
		}
		return err
	})
	if records, err := export.Finish(); records != want || err != nil {
		t.Errorf("got %d records, want %d: %v", records, want, err)
	}
}

func TestMoreExportsThanSlotsMayStallAndAllFinish(t *testing.T) {
	t.Parallel()
	s := newServer(t, newBackend(t), twoSlots)
	for i := range 5 {
		want := s.PutMegabyte(fmt.Sprint(i))
		export := s.StallExport(fmt.Sprint(i))
		defer func() {
			if records, err := export.Finish(); records != want || err != nil {
				t.Errorf("export %d got %d records, want %d: %v", i, records, want, err)
			}
		}()
	}
}

// stallImport sends some records, and stalls. Its finish sends the end of the file, and returns the import's error.
func stallImport(t *testing.T, to tenant.Tenant, records int) (finish func() error) {
	stalled, resumed, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	upload := func(ctx context.Context) (func() (archive.Item, error), error) {
		sent := 0
		return func() (archive.Item, error) {
			if sent < records {
				sent++
				r := heavy(sent)
				r.Number = int64(sent)
				return archive.Item{Record: r}, nil
			}
			close(stalled)
			select {
			case <-resumed:
				return archive.Item{}, io.EOF
			case <-ctx.Done():
				return archive.Item{}, ctx.Err()
			}
		}, ctx.Err()
	}
	go func() {
		_, err := to.Import(t.Context(), upload, tenant.Quota{}, true)
		ended <- err
	}()
	select {
	case <-stalled:
	case err := <-ended:
		t.Fatalf("the import ended with %v", err)
	}
	return func() error {
		close(resumed)
		return <-ended
	}
}

func TestTheStalledImportThatHasMovedLeastGivesWayToAnotherTransfer(t *testing.T) {
	t.Parallel()
	s := newServer(t, newBackend(t), twoSlots)
	finishShort := stallImport(t, s.Tenant("short"), 1)
	finishLong := stallImport(t, s.Tenant("long"), 2)
	must(t, stallImport(t, s.Tenant("quiet"), 1)())
	must(t, finishLong())
	if err := finishShort(); !errors.Is(err, record.ErrBusy) || !strings.Contains(err.Error(), "too slow") {
		t.Errorf("got %v", err)
	}
}

func TestAStalledExportHoldsUpNoBackupOrRestoreOfItsTenant(t *testing.T) {
	t.Parallel()
	s := newServer(t, newBackend(t), registry.Config{})
	want := s.PutMegabyte("a")
	stalled := s.StallExport("a")
	if records, err := s.StallExport("a").Finish(); records != want || err != nil {
		t.Errorf("the second export got %d records, want %d: %v", records, want, err)
	}
	must(t, stallImport(t, s.Tenant("a"), 1)())
	if records, err := stalled.Finish(); records != want || err != nil {
		t.Errorf("the first export got %d records, want %d: %v", records, want, err)
	}
}

func TestAnErasureStopsAStalledExportUnlessItIsOfAnotherStore(t *testing.T) {
	t.Parallel()
	s := newServer(t, newBackend(t), registry.Config{})
	want := s.PutMegabyte("a")
	export := s.StallExport("a")
	if _, err := s.Erase(t.Context(), "a", "ANOTHER"); !errors.Is(err, record.ErrStoreChanged) {
		t.Errorf("got %v", err)
	}
	if records, err := export.Finish(); records != want || err != nil {
		t.Errorf("got %d records, want %d: %v", records, want, err)
	}

	// The second starts once the first is only sending.
	exports := []*registrytest.StalledExport{s.StallExport("a"), s.StallExport("a")}
	if erased, err := s.Erase(t.Context(), "a", ""); !erased || err != nil {
		t.Fatalf("got %v, %v", erased, err)
	}
	for _, export := range exports {
		if _, err := export.Finish(); !errors.Is(err, record.ErrStoreChanged) || !errors.Is(err, record.ErrInvalid) {
			t.Errorf("the export and its file gave %v", err)
		}
	}
}
