// Package postgrestest runs real PostgreSQL servers for tests, on loopback.
package postgrestest

import (
	"crypto/rand"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// Password is that of the role in every URL. It is made anew for each test binary.
var Password = rand.Text()

// A Release is the name by which hack/tool knows a program.
type Release string

// All but the first are Debian's, and run only on Linux.
const (
	Postgres18   Release = "postgres"
	Postgres15   Release = "postgres-15"
	PgBouncer118 Release = "pgbouncer-1.18"
	PgBouncer124 Release = "pgbouncer-1.24"
)

var (
	install map[Release]func() (*installation, error)
	shared  func() (*Server, error)
)

// Main calls run, removes what the tests left, and returns run's exit code. It is for TestMain.
// Nothing is started until a test asks for a server.
func Main(run func() int) int {
	install = map[Release]func() (*installation, error){}
	for _, release := range []Release{Postgres18, Postgres15} {
		var installed installation
		defer installed.remove()
		install[release] = sync.OnceValues(func() (*installation, error) {
			return &installed, installed.prepare(release)
		})
	}
	var server *Server
	shared = sync.OnceValues(func() (_ *Server, err error) {
		server, err = startPrimary(Postgres18)
		return server, err
	})
	defer func() {
		if server != nil {
			server.remove()
		}
	}()
	return run()
}

// URL names the server that the tests of this binary share. Its role owns the database and is no superuser.
func URL(t testing.TB) string {
	t.Helper()
	needMain(t)
	server, err := shared()
	enginetest.Must(t, err)
	return server.URL()
}

// DropSchema removes a schema from the shared server, with all that it holds.
func DropSchema(t testing.TB, schema string) {
	t.Helper()
	needMain(t)
	server, err := shared()
	enginetest.Must(t, err)
	server.Exec(t, "DROP SCHEMA IF EXISTS "+pgx.Identifier{schema}.Sanitize()+" CASCADE")
}

// Schema returns a name that no other test has. It creates nothing.
func Schema(testing.TB) string { return "test_" + strings.ToLower(rand.Text()) }

func needMain(t testing.TB) {
	t.Helper()
	if install == nil {
		t.Fatal("TestMain does not call postgrestest.Main")
	}
}
