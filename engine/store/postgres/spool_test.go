package postgres

import (
	"errors"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
	"crewmemory.dev/warm-operator/engine/spool"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestAStalledExportKeepsNoDeadRowAndIsStillOfOneVersion(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	d := connect(t, server.URL(), "warm")
	must(t, d.Prepare(t.Context()))
	s := registrytest.NewServer(t, d, registry.Config{})
	want := s.PutMegabyte("a")
	export := s.StallExport("a")
	s.Delete("a", tenant.Selection{})
	server.Await(t, `SELECT count(*) = 0 FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND xact_start IS NOT NULL`)
	if records, err := export.Finish(); records != want || err != nil {
		t.Errorf("got %d records, want %d: %v", records, want, err)
	}
}

func TestWithNoRoomForASpoolAStalledExportGivesItsConnectionToALoad(t *testing.T) {
	t.Parallel()
	d := connect(t, postgrestest.URL(t)+"?pool_max_conns=2", postgrestest.Schema(t))
	must(t, d.Prepare(t.Context()))
	d.spools = spool.NewArea(t.TempDir(), func(int64) bool { return false })
	writer, s := registrytest.NewServer(t, d, registry.Config{}), registrytest.NewServer(t, d, registry.Config{})
	writer.PutMegabyte("a")
	want := writer.PutMegabyte("b")
	export := s.StallExport("a")
	if count, err := s.Count("b"); count != want || err != nil {
		t.Errorf("got %d records, want %d: %v", count, want, err)
	}
	if _, err := export.Finish(); !errors.Is(err, errSlowReader) || !errors.Is(err, record.ErrInvalid) {
		t.Errorf("the export and its file gave %v", err)
	}
}
