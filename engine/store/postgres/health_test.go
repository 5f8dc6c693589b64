package postgres

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func awaitOutage(t *testing.T, d *Database, cause string) {
	t.Helper()
	enginetest.Eventually(t, func() error {
		if err := d.Check(
			t.Context(),
		); !errors.Is(err, record.ErrUnavailable) ||
			!strings.Contains(err.Error(), cause) {
			return errors.Join(errors.New("the check does not say: "+cause), err)
		}
		return nil
	})
}

func awaitHealth(t *testing.T, d *Database) {
	t.Helper()
	enginetest.Eventually(t, func() error { return d.Check(t.Context()) })
}

func TestTheCheckFailsWhileWritesWould(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	d := prepare(t, server.URL(), "warm")
	s := open(t, d)
	const endSessions = `; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'warm'`
	for _, c := range []struct{ fault, cause, repair string }{
		{`REVOKE INSERT ON warm.records FROM warm`, "privilege", `GRANT ALL ON warm.records TO warm`},
		{`REVOKE UPDATE ON warm.stores FROM warm`, "privilege", `GRANT ALL ON warm.stores TO warm`},
		{`REVOKE USAGE ON SCHEMA warm FROM warm`, "privilege", `GRANT ALL ON SCHEMA warm TO warm`},
		{`ALTER TABLE warm.vectors RENAME TO other`, "tables are gone", `ALTER TABLE warm.other RENAME TO vectors`},
		{
			`BEGIN; ALTER ROLE warm SET default_transaction_read_only = on; COMMIT` + endSessions, "read-only",
			`ALTER ROLE warm RESET ALL`,
		},
	} {
		server.Exec(t, c.fault)
		awaitOutage(t, d, c.cause)
		_, err := s.Commit(t.Context(), store.Batch{Puts: []record.Record{document("a", "")}})
		failsWith(t, record.ErrUnavailable, err)
		server.Exec(t, c.repair)
		awaitHealth(t, d)
		put(t, s, document("a", ""))
	}
	server.Set(t, "default_transaction_read_only", "on")
	awaitOutage(t, d, "read-only")
}

func TestAMissingStandbyFailsTheCheckAndACommitThatStopsWaitingForIt(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	d := prepare(t, server.URL(), "warm")
	s := open(t, d)
	// This leaves the pool one connection, which the commit takes.
	server.Exec(t, `ALTER ROLE warm CONNECTION LIMIT 2`)
	standby := server.StartStandby(t)
	must(t, d.Check(t.Context()))
	standby.Stop()
	awaitOutage(t, d, "synchronous standbys")
	written := make(chan error, 1)
	go func() {
		_, err := s.Commit(t.Context(), store.Batch{Puts: []record.Record{document("a", "")}})
		written <- err
	}()
	server.Await(t, `SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND usename = 'warm'`)
	eventuallyTrue(t, "the check fails beside the commit", func() bool {
		return strings.Contains(fmt.Sprint(d.client.check(t.Context(), 200*time.Millisecond)), "synchronous standbys")
	})
	server.Await(t, `SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity
		WHERE wait_event = 'SyncRep' AND usename = 'warm'`)
	failsWith(t, errUnconfirmed, <-written)
	standby.Restart(t)
	awaitHealth(t, d)
}

func TestTheCheckWritesNothingAndNeedsNoStatistics(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	server.Set(t, "autovacuum", "off")
	server.Exec(t, `REVOKE SELECT ON pg_stat_activity FROM PUBLIC`)
	d := prepare(t, server.URL(), "warm")
	// Whatever writes a row, or locks one, takes a transaction id.
	const nextID = `SELECT pg_snapshot_xmax(pg_current_snapshot())::text`
	before := postgrestest.Ask[string](t, server, nextID)
	for range 20 {
		must(t, d.Check(t.Context()))
	}
	if after := postgrestest.Ask[string](t, server, nextID); after != before {
		t.Errorf("the transaction id went from %s to %s", before, after)
	}
	if refused := strings.Count(server.Log(), "permission denied"); refused != 1 {
		t.Errorf("the statistics were refused %d times", refused)
	}
}

func TestStandbysAreCountedAsPostgreSQLNamesThem(t *testing.T) {
	connected := []string{"db-2", "East", "pg_basebackup"}
	for setting, want := range map[string]bool{
		`*`: true, `east`: true, `west`: false, `west, east`: true, `ANY 1 ("db-2","db-3")`: true,
		`ANY 2 ("db-2","db-3")`: false, `first 2(east, "db-2")`: true, `2 (east, west)`: false, `ANY 4 (*)`: false,
	} {
		if got := hasEnoughStandbys(setting, connected); got != want {
			t.Errorf("%s: got %t", setting, got)
		}
	}
}
