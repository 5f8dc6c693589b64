package replicas

import (
	"testing"

	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestReplicasWorkOnEachServerAndPooler(t *testing.T) {
	t.Parallel()
	old, current := postgrestest.StartRelease(t, postgrestest.Postgres15), postgrestest.Start(t)
	const smallPool = "default_pool_size = 3"
	for name, url := range map[string]string{
		"PostgreSQL 15":           old.URL(),
		"one connection":          current.URL() + "?pool_max_conns=1",
		"PgBouncer 1.18":          old.StartPooler(t, postgrestest.PgBouncer118, smallPool).URL(),
		"PgBouncer 1.24":          current.StartPooler(t, postgrestest.PgBouncer124, smallPool).URL(),
		"PgBouncer with sessions": current.StartPooler(t, postgrestest.PgBouncer118, "pool_mode = session").URL(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := startPair(t, url)
			keepBusy(t, a, b)()
			a.remember("ant", "bee")
			file := string(b.ok(export, ""))
			b.ok(erase, "")
			a.ok(importFile, file)
			b.expectWords("ant", "bee")
			a.consolidate("bad", "cat=5000")
			b.revertRun("bad")
			a.expectWords("ant", "bee")

			// These read the history of a replaced store too.
			a.ok(importFile+"?replace=true", file)
			b.ok(forget, `{"user": "alice"}`)
			a.ok(deleteMany, `{"filter": {"absent": 1}}`)
			a.expectWords("ant", "bee")
		})
	}
}
