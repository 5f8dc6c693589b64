package replicas

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func (r replica) usage() (usage wire.Usage) {
	r.t.Helper()
	must(r.t, json.Unmarshal(r.retryUntilOK("GET /api/v1/admin/usage", "").Body, &usage))
	return usage
}

func (r replica) awaitRefusedBy(owner string) {
	r.t.Helper()
	eventually(r.t, func() error {
		if detail := read(r.send(readiness, "").Body).Detail; detail != wire.SchemaTakenPrefix+owner {
			return fmt.Errorf("the readiness probe says %q", detail)
		}
		return nil
	})
}

// runSQL returns the number of rows that a statement gives, on the shared server.
func runSQL(t *testing.T, statement string) int64 {
	t.Helper()
	connection, err := pgx.Connect(t.Context(), postgrestest.URL(t))
	must(t, err)
	defer connection.Close(t.Context())
	result, err := connection.Exec(t.Context(), statement)
	must(t, err)
	return result.RowsAffected()
}

func TestASecondOwnerIsRefusedUntilItTakesTheSchemaOver(t *testing.T) {
	t.Parallel()
	url, schema := postgrestest.URL(t), postgrestest.Schema(t)
	first := start(t, url, schema, "--postgres-owner=red/memory")
	first.remember("ant")

	waiting := launch(t, url, schema, "--postgres-owner=blue/memory")
	waiting.awaitRefusedBy("red/memory")
	waiting.expectError(list, `{}`, http.StatusServiceUnavailable, "database_unavailable")
	waiting.expectError(erase, "", http.StatusServiceUnavailable, "database_unavailable")
	first.expectWords("ant")

	start(t, url, schema, "--postgres-owner=blue/memory", "--postgres-take-over-from=red/memory")
	first.expectError(putOne, wordDocument("bee"), http.StatusServiceUnavailable, "database_unavailable")
	first.expectError(list, `{}`, http.StatusServiceUnavailable, "database_unavailable")
	first.awaitRefusedBy("blue/memory")
	waiting.awaitReady()
	waiting.expectWords("ant")
}

func TestADroppedSchemaIsNeverAnEmptyTenantAndAnImportBringsItBack(t *testing.T) {
	t.Parallel()
	url, schema, keys := postgrestest.URL(t), postgrestest.Schema(t), filepath.Join(t.TempDir(), "keys.json")
	must(t, os.WriteFile(keys, []byte(`{"keys": []}`), 0o600))
	running := start(t, url, schema, "--keys-file="+keys)
	running.remember("ant")
	file, lost := string(running.ok(export, "")), running.usage().StorageID
	must(t, os.WriteFile(keys, fmt.Appendf(nil, `{"keys": [], "storage": {"id": %q}}`, lost), 0o600))
	running.ok("POST /api/v1/admin/keys/reload", "")

	runSQL(t, `DROP SCHEMA `+schema+` CASCADE`)
	running.expectError(list, `{}`, http.StatusServiceUnavailable, "database_unavailable")
	restarted := start(t, url, schema, "--keys-file="+keys)
	for _, r := range []replica{restarted, running} {
		if id := r.usage().StorageID; id == lost {
			t.Errorf("the new schema has the old id %q", id)
		}
		r.expectError(list, `{}`, http.StatusConflict, wire.CodeDataLost)
		r.expectError(putOne, wordDocument("bee"), http.StatusConflict, wire.CodeDataLost)
	}
	restarted.ok(importFile, file)
	running.expectWords("ant")
}

func TestUsageReadsTheStoresOfAThousandTenantsInOneQuery(t *testing.T) {
	t.Parallel()
	database := postgrestest.Start(t)
	database.Exec(t, `ALTER ROLE ALL SET log_statement = 'all'`)
	r := start(t, database.URL(), "warm")
	database.Exec(t, `INSERT INTO warm.stores (id, tenant, state, dimension, model, revision)
		SELECT n, n, 'current', 2, 'client-supplied', 'unversioned' FROM generate_series(1, 1000) n`)
	for _, route := range []string{"GET /api/v1/admin/usage", "GET /api/v1/tenants", "GET /metrics"} {
		// The sweeper reads stores too, and may do so during one attempt.
		eventually(t, func() error {
			before := len(database.Log())
			reply := string(r.ok(route, ""))
			queries := strings.Count(database.Log()[before:], `FROM "warm".stores`)
			if queries != 1 || !strings.Contains(reply, `"1000"`) {
				return fmt.Errorf("%s made %d queries, and gave %.200s", route, queries, reply)
			}
			return nil
		})
	}
}

func TestTheEraseCommandErasesOnlyFromASchemaThatIsNotAnothers(t *testing.T) {
	t.Parallel()
	url, schema := postgrestest.URL(t), postgrestest.Schema(t)
	expectErase := func(owner string, status int, output string) {
		t.Helper()
		cmd := enginetest.Program(t, []string{
			"WARM_POSTGRES_URL=" + url, "WARM_POSTGRES_OWNER=" + owner, "WARM_POSTGRES_TAKE_OVER_FROM=red/memory",
		}, "erase", "--postgres-schema="+schema, "default")
		got, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(got), output) {
			t.Errorf("as %s: got %s, %q; want status %d, %q", owner, cmd.ProcessState, got, status, output)
		}
	}
	expectErase("red/memory", 0, "no stores")
	if runSQL(t, `SELECT FROM pg_namespace WHERE nspname = '`+schema+`'`) > 0 {
		t.Fatal("it has made the schema")
	}

	r := start(t, url, schema, "--postgres-owner=red/memory")
	r.remember("ant")
	r.ok(importFile+"?replace=true", string(r.ok(export, "")))
	r.ok(putOne, wordDocument("bee"), wire.TenantHeader, "neighbour")
	expectErase("blue/memory", 3, wire.SchemaTakenPrefix+"red/memory")
	r.expectWords("ant")
	expectErase("red/memory", 0, "erased default")
	if left := runSQL(t, `SELECT FROM `+schema+`.records`); left != 1 {
		t.Errorf("%d records are left, want the neighbour's one", left)
	}

	runSQL(t, `DROP TABLE `+schema+`.warm_storage`) // as version 0.2.0 leaves a schema
	expectErase("blue/memory", 0, "default has no store")
	if runSQL(t, `SELECT FROM pg_tables WHERE schemaname = '`+schema+`' AND tablename = 'warm_storage'`) > 0 {
		t.Error("it has claimed the schema")
	}
}
