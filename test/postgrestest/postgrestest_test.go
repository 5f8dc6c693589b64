package postgrestest

import (
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestMain(m *testing.M) { os.Exit(Main(m.Run)) }

// ask returns the one value that a query gives.
func ask(t *testing.T, url, query string) (value string) {
	t.Helper()
	connection, err := pgx.Connect(t.Context(), url)
	enginetest.Must(t, err)
	defer connection.Close(t.Context())
	enginetest.Must(t, connection.QueryRow(t.Context(), query).Scan(&value))
	return value
}

func TestTheRoleIsOrdinaryAndNeedsItsPassword(t *testing.T) {
	const query = "SELECT concat_ws(' ', current_setting('is_superuser'), current_setting('fsync'), " +
		"has_database_privilege('warm', 'CREATE'))"
	if got := ask(t, URL(t), query); got != "off on t" {
		t.Errorf("superuser, fsync, may create schemas: %s", got)
	}
	_, err := pgx.Connect(t.Context(), strings.Replace(URL(t), Password, "wrong", 1))
	if err == nil || !strings.Contains(err.Error(), "password authentication failed") {
		t.Errorf("with a wrong password: %v", err)
	}
}

func TestCrashRestoreAndPromotion(t *testing.T) {
	primary := Start(t)
	primary.Exec(t, "SET ROLE warm; CREATE TABLE words AS SELECT 'first' AS word")
	backup := primary.Backup(t)
	primary.Exec(t, "UPDATE words SET word = 'second'")
	expect := func(url, want string) {
		t.Helper()
		if got := ask(t, url, "SELECT word FROM words"); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}

	primary.Kill()
	primary.Restart(t)
	expect(primary.URL(), "second")
	if !strings.Contains(primary.Log(), "automatic recovery in progress") {
		t.Errorf("Kill was no crash:\n%s", primary.Log())
	}

	primary.Restore(t, backup)
	expect(primary.URL(), "first")

	standby := primary.StartStandby(t)
	primary.Exec(t, "UPDATE words SET word = 'third'")
	primary.Kill()
	standby.Promote(t)
	expect(URLOf(primary, standby)+"?target_session_attrs=read-write", "third")
}
