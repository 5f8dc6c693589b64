package replicas

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/postgres"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestReplicasThatStartTogetherMigrateOnce(t *testing.T) {
	t.Parallel()
	database := postgrestest.Start(t)
	// The trigger logs what is made, and holds up the first replica until the others wait too.
	database.Exec(t, `
		CREATE FUNCTION watch() RETURNS event_trigger LANGUAGE plpgsql AS $$
		DECLARE made record;
		BEGIN
			WHILE current_setting('test.gate', true) IS NULL
				AND (SELECT count(*) FROM pg_locks WHERE NOT granted) < 3 LOOP
				PERFORM pg_sleep(0.01);
			END LOOP;
			PERFORM set_config('test.gate', 'open', false);
			FOR made IN SELECT * FROM pg_event_trigger_ddl_commands() WHERE command_tag LIKE 'CREATE%' LOOP
				RAISE LOG 'made % %', made.object_type, made.object_identity;
			END LOOP;
		END $$;
		CREATE EVENT TRIGGER watch ON ddl_command_end EXECUTE FUNCTION watch()`)
	database.Stop()
	var replicas []replica
	for range 4 {
		replicas = append(replicas, launch(t, database.URL(), "warm"))
	}
	database.Restart(t)
	for i, r := range replicas {
		r.awaitReady()
		r.remember(strings.Fields(vocabulary)[i])
	}
	start(t, database.URL(), "warm").expectWords("ant", "bee", "cat", "dog")

	log := database.Log()
	made := slices.Sorted(slices.Values(regexp.MustCompile(`made \w+ warm\S*`).FindAllString(log, -1)))
	if len(made) == 0 || len(slices.Compact(made)) != len(made) || strings.Contains(log, "ERROR") {
		t.Errorf("each object must be made once, with no error:\n%s", log)
	}
}

func (r replica) awaitNotReady(cause string) {
	r.t.Helper()
	eventually(r.t, func() error {
		reply := r.send(readiness, "")
		got := read(reply.Body)
		isNotReady := reply.Status == http.StatusServiceUnavailable && got.Code == "not_ready"
		if !isNotReady || !strings.Contains(got.Detail, cause) {
			return fmt.Errorf("/readyz gives %d %s, which does not say %q", reply.Status, reply.Body, cause)
		}
		return nil
	})
	r.ok("GET /healthz", "")
}

func TestWithNoDatabaseNothingIsAnsweredFromMemory(t *testing.T) {
	t.Parallel()
	database := postgrestest.Start(t)
	a := start(t, database.URL(), "warm")
	a.remember("ant")
	a.expectWords("ant")
	tag := a.send("GET /api/v1/documents", "").Header.Get("ETag")
	database.Kill()

	// These come before /readyz has told the replica anything.
	for _, request := range [][2]string{
		{count, `{}`},
		{list, `{}`},
		{fetch, `{"document_ids": ["ant"]}`},
		{query, `{"query_vector": [1, 0]}`},
		{search, `{"query": "ant"}`},
		{"POST /api/v1/documents/aggregate", `{"min_max": ["k"]}`},
		{"GET /api/v1/documents", ""},
		{"GET /api/v1/stats", ""},
		{listNotes, ""},
		{listNotes + "/2", ""},
		{export, ""},
		{"GET /api/v1/tenants", ""},
		{"GET /api/v1/replaced", ""},
		{"GET /api/v1/admin/usage", ""},
		{putOne, wordDocument("bee")},
		{deleteOne + "absent", ""},
		{erase, ""},
		{deleteMany, `{"all": true, "dry_run": true}`},
		{patch, `{"all": true, "set": {"k": 1}}`},
		{write, `{"require_ids": ["absent"]}`},
	} {
		a.expectError(request[0], request[1], 503, "database_unavailable", "If-None-Match", tag)
	}
	a.expectError(count, `{}`, 503, "database_unavailable", "X-Tenant-ID", "never-seen")
	toolCalls := []string{saveCall("ant"), toolCall("search", `{}`), toolCall("get_observations", `{"ids": [2]}`)}
	for _, call := range toolCalls {
		if reply := a.send(callTool, call); !isUnavailable(reply) {
			t.Errorf("%s: got %d %s", call, reply.Status, reply.Body)
		}
	}
	a.awaitNotReady("refused the connection")
	a.ok("GET /metrics", "")
	late := launch(t, database.URL(), "warm")
	late.awaitNotReady("refused the connection")
	late.expectError(count, `{}`, 503, "database_unavailable")

	database.Restart(t)
	late.awaitReady()
	late.remember("cat")
	a.awaitReady()
	a.expectWords("ant", "cat")
}

func TestAReplicaSaysWhyItCannotUseADatabase(t *testing.T) {
	t.Parallel()
	primary := postgrestest.Start(t)
	url := primary.URL()
	host, port, _ := strings.Cut(primary.Address(), ":")
	withoutDatabase := fmt.Sprintf("host=%s port=%s user=warm password=%s", host, port, postgrestest.Password)
	primary.Exec(t, "CREATE DATABASE foreign_owned")
	for cause, url := range map[string]string{
		"the user or the password": strings.Replace(url, postgrestest.Password, postgrestest.Password+"x", 1),
		"no database of that name": withoutDatabase + " dbname=absent",
		"lacks a privilege":        strings.TrimSuffix(url, "warm") + "foreign_owned",
		"TLS":                      url + "?sslmode=require",
		"standby":                  primary.StartStandby(t).URL(),
	} {
		r := launch(t, url, "warm")
		r.awaitNotReady(cause)
		r.expectError(count, `{}`, 503, "database_unavailable")
	}
}

func TestAMalformedURLIsRefusedWithoutBeingShown(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"postgres://warm:PASSWORD@127.0.0.1:port/warm",
		"postgres://warm:PASSWORD%zz@127.0.0.1:port/warm",
		"postgres://warm:a/PASSWORD@127.0.0.1:port/warm",
		"postgres://127.0.0.1:port/warm?password=PASSWORD",
		"port=port password='a PASSWORD",
		"port=port password = PASSWORD",
		"mysql://warm:PASSWORD@127.0.0.1/warm",
	} {
		withPassword := strings.ReplaceAll(url, "PASSWORD", postgrestest.Password)
		env := []string{"WARM_API_KEY=" + masterKey, "WARM_POSTGRES_URL=" + withPassword}
		output, err := enginetest.Command(t, env).CombinedOutput()
		showsPassword := strings.Contains(string(output), postgrestest.Password)
		if err == nil || !strings.Contains(string(output), "URL") || showsPassword {
			t.Errorf("%s: got %v: %s", url, err, output)
		}
	}
}

func TestADatabasePutBackToAnEarlierStateIsNoticed(t *testing.T) {
	t.Parallel()
	database := postgrestest.Start(t)
	a, b := startPair(t, database.URL())
	a.remember("ant")
	backup := database.Backup(t)
	restore := func() {
		database.Restore(t, backup)
		// These replace the dead connections, and leave the tenant alone.
		a.retryUntilOK("GET /api/v1/tenants", "")
		b.retryUntilOK("GET /api/v1/tenants", "")
	}
	a.remember("bee")
	b.expectWords("ant", "bee")
	b.ok(putOne, wordDocument("ant"), "X-Tenant-ID", "newer")

	// Each time, b last saw another history, and hears nothing until a has written.
	for _, since := range [][]string{
		{"cat"},        // up to the same version
		{"dog", "eel"}, // to a higher one
		{"fox"},        // to a lower one
		{},
	} {
		restore()
		a.remember(since...)
		b.expectWords(append([]string{"ant"}, since...)...)
		a.expectWords(append([]string{"ant"}, since...)...)
	}
	b.expectBody(count, `{}`, `{"count":0}`, "X-Tenant-ID", "newer")

	// A write must not build on the lost history either.
	b.remember("bee")
	b.expectWords("ant", "bee")
	restore()
	a.remember("cat")
	b.expectError(write, `{"require_ids": ["bee"], "put": [`+wordDocument("dog")+`]}`, 409, "document_missing")
	restore()
	a.remember("dog")
	b.remember("eel")
	b.expectWords("ant", "dog", "eel")
}

func TestAReplicaWhoseHistoryWasPrunedReloads(t *testing.T) {
	t.Parallel()
	database := postgrestest.Start(t)
	a, b := start(t, database.URL(), "warm"), start(t, database.URL(), "warm")
	a.remember("ant", "bee")
	b.expectWords("ant", "bee")
	a.ok(deleteOne+"ant", "")
	a.ok("DELETE /api/v1/notes/2", "")
	for range store.KeptVersions {
		a.ok(putOne, wordDocument("cat"))
	}
	a.saveNote("cat")

	database.Exec(t, "UPDATE warm.commits SET at = at - interval '1 day'")
	cleaner, err := postgres.Connect(postgres.Config{URL: database.URL(), Schema: "warm", Log: slog.Default()})
	must(t, err)
	must(t, errors.Join(cleaner.Cleanup(t.Context()), cleaner.Close()))
	database.Await(t, "SELECT bool_and(deleted = '{}') FROM warm.commits")
	b.expectWords("bee", "cat")
	a.expectWords("bee", "cat")
}

// After a restart, a primary shows a commit that its standby never got. A retry must not acknowledge that commit.
func TestARetryIsNotAcknowledgedWithoutTheStandby(t *testing.T) {
	t.Parallel()
	const waitsForStandby = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	conditional := `{"require_ids": ["ant"], "delete": {"all": true}, "put": [` + wordDocument("bee") + `]}`
	for name, request := range map[string][2]string{
		"put":               {putOne, wordDocument("bee")},
		"conditional write": {write, conditional},
		"note":              {callTool, saveCall("bee")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := postgrestest.Start(t)
			standby := primary.StartStandby(t)
			a, b := startPair(t, postgrestest.URLOf(primary, standby))
			a.ok(putOne, wordDocument("ant"))
			standby.Stop()
			for _, r := range []replica{a, b} {
				answer := r.begin(request[0], request[1], keyHeader, "once")
				eventually(t, func() error {
					if len(answer) == 0 && !primary.Holds(t, waitsForStandby) {
						return errors.New("the write neither waits for the standby nor ends")
					}
					return nil
				})
				primary.Kill()
				if reply := <-answer; !isUnavailable(reply) {
					t.Fatalf("with no standby, got %d %s", reply.Status, reply.Body)
				}
				primary.Restart(t)
				b.retryUntilOK(count, `{}`)
			}

			primary.Kill()
			standby.Restart(t)
			standby.Promote(t)
			b.retryUntilOK(count, `{}`)
			b.ok(request[0], request[1], keyHeader, "once")
			stored := string(a.retryUntilOK(list, `{}`).Body) + string(a.ok(listNotes, ""))
			if !strings.Contains(stored, `"bee"`) {
				t.Errorf("after the failover, got %s", stored)
			}
		})
	}
}

func TestAFrozenReplicaDoesNotBlockTheOtherForGood(t *testing.T) {
	t.Parallel()
	database := postgrestest.Start(t)
	a, b := start(t, database.URL(), "warm"), start(t, database.URL(), "warm")
	a.remember("ant")

	// The replica is frozen while its write has the tenant's row, and waits to look up its idempotency key.
	a.ok(putOne, wordDocument("ant"), keyHeader, "earlier")
	release := hold(t, database, "SELECT pg_advisory_xact_lock(1)")
	database.Exec(t, `ALTER TABLE warm.receipts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY gate ON warm.receipts USING ((SELECT pg_advisory_xact_lock_shared(1)) IS NOT NULL)`)
	answer := a.begin(putOne, wordDocument("ant"), keyHeader, "earlier")
	database.Await(t, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
	a.Pause(t)
	release()
	database.Await(t, `SELECT count(*) > 0 FROM pg_stat_activity
		WHERE application_name = 'warm-server' AND state = 'idle in transaction' AND backend_xid IS NOT NULL`)

	b.expectWords("ant")
	b.retryUntilOK(putOne, wordDocument("cat"))
	b.saveNote("cat")
	must(t, syscall.Kill(a.PID(), syscall.SIGCONT))
	if reply := <-answer; !isUnavailable(reply) {
		t.Errorf("the write that lost its lock got %d %s", reply.Status, reply.Body)
	}
	a.expectWords("ant", "cat")
	a.ok(putOne, wordDocument("bee"), keyHeader, "later")
	a.saveNote("bee")
	b.expectWords("ant", "bee", "cat")
}

// hold keeps the locks that a statement takes until release is called.
func hold(t *testing.T, database *postgrestest.Server, statement string) (release func()) {
	connection, err := pgx.Connect(t.Context(), database.URL())
	must(t, err)
	_, err = connection.Exec(t.Context(), "BEGIN; "+statement)
	must(t, err)
	return func() { must(t, connection.Close(t.Context())) }
}
