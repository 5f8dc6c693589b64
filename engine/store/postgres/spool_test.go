package postgres

import (
	"testing"

	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/registry/registrytest"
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
