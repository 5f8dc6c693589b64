package postgrestest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// A Server is one PostgreSQL server, which keeps its port across restarts.
type Server struct {
	in   *installation
	data string
	process
}

// Start starts a server for this test alone.
func Start(t testing.TB) *Server {
	t.Helper()
	return StartRelease(t, Postgres18)
}

// StartRelease is Start for a release of PostgreSQL.
func StartRelease(t testing.TB, release Release) *Server {
	t.Helper()
	needMain(t)
	s, err := startPrimary(release)
	enginetest.Must(t, err)
	t.Cleanup(s.remove)
	return s
}

// URL names the server's database, and an ordinary role that owns it.
func (s *Server) URL() string { return URLOf(s) }

// URLOf is a URL with several hosts.
func URLOf(servers ...*Server) string {
	addresses := make([]string, len(servers))
	for i, s := range servers {
		addresses[i] = s.Address()
	}
	return urlAt(strings.Join(addresses, ","))
}

func urlAt(addresses string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s", role, Password, addresses, database)
}

// Stop shuts the server down in good order, ending its sessions.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Kill ends all the server's processes at once, so that its next start is a recovery from a crash.
func (s *Server) Kill() { s.end(syscall.SIGQUIT) }

// Restart starts the server again, after a Stop if it still runs, and returns once it takes connections.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop()
	enginetest.Must(t, s.start())
}

// Set changes one of the server's settings, and returns once new sessions have it.
func (s *Server) Set(t testing.TB, name, value string) {
	t.Helper()
	s.Exec(t, fmt.Sprintf("ALTER SYSTEM SET %s = $$%s$$", name, value))
	s.Exec(t, "SELECT pg_reload_conf()")
	s.Await(t, fmt.Sprintf("SELECT current_setting('%s') = $$%s$$", name, value))
}

// ServeTLS has the server offer TLS with a certificate and its key, both in PEM. It may be called again.
func (s *Server) ServeTLS(t testing.TB, certificate, key []byte) {
	t.Helper()
	s.Set(t, "ssl", "off")
	enginetest.Must(t, s.in.writeFile(filepath.Join(s.data, "server.crt"), certificate))
	enginetest.Must(t, s.in.writeFile(filepath.Join(s.data, "server.key"), key))
	s.Set(t, "ssl", "on")
}

// Exec runs a statement in the database as the superuser.
func (s *Server) Exec(t testing.TB, statement string) {
	t.Helper()
	connection := s.connect(t)
	defer connection.Close(context.Background())
	_, err := connection.Exec(context.Background(), statement)
	enginetest.Must(t, err)
}

// Holds returns the boolean that a query gives, run in the database as the superuser.
func (s *Server) Holds(t testing.TB, query string) bool {
	t.Helper()
	return Ask[bool](t, s, query)
}

// Ask returns the one value that a query gives, run in the database as the superuser.
func Ask[T any](t testing.TB, s *Server, query string) (value T) {
	t.Helper()
	connection := s.connect(t)
	defer connection.Close(context.Background())
	enginetest.Must(t, connection.QueryRow(context.Background(), query).Scan(&value))
	return value
}

// Await waits until a query Holds.
func (s *Server) Await(t testing.TB, query string) {
	t.Helper()
	if err := await(func() (bool, error) { return s.Holds(t, query), nil }); err != nil {
		t.Fatalf("%s: %v\n%s", query, err, s.Log())
	}
}

// StartStandby starts a synchronous standby: from now on the server confirms only commits that both have.
func (s *Server) StartStandby(t testing.TB) *Server {
	t.Helper()
	standby := &Server{in: s.in, data: s.baseBackup(t, "--write-recovery-conf")}
	t.Cleanup(standby.remove)
	enginetest.Must(t, standby.onFreePort(standby.start))
	s.Set(t, "synchronous_standby_names", "*")
	s.AwaitStandby(t)
	return standby
}

// AwaitStandby waits until the server's synchronous standby has caught up with it.
func (s *Server) AwaitStandby(t testing.TB) {
	t.Helper()
	s.Await(t, "SELECT count(*) > 0 FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = 'sync'")
}

// Promote makes a standby a primary, which has no standby of its own.
func (s *Server) Promote(t testing.TB) {
	t.Helper()
	s.Await(t, "SELECT pg_promote()")
}

// A Backup is a copy of all a server's data.
type Backup struct{ directory string }

// Backup copies the data of a running server.
func (s *Server) Backup(t testing.TB) Backup {
	t.Helper()
	backup := Backup{s.baseBackup(t)}
	t.Cleanup(func() { _ = os.RemoveAll(backup.directory) })
	return backup
}

// Restore kills the server, and starts it again as it was at the backup.
func (s *Server) Restore(t testing.TB, backup Backup) {
	t.Helper()
	s.remove()
	enginetest.Must(t, s.in.copy(backup.directory, s.data))
	enginetest.Must(t, s.start())
}

func (s *Server) baseBackup(t testing.TB, options ...string) string {
	t.Helper()
	directory := s.in.newPath()
	source := "postgres://" + superuser + "@" + s.Address()
	options = append(options,
		"--dbname", source, "--pgdata", directory, "--checkpoint=fast", "--no-sync", "--no-manifest")
	_, err := enginetest.Output(s.in.program("pg_basebackup", options...))
	enginetest.Must(t, err)
	return directory
}

func (s *Server) connect(t testing.TB) *pgx.Conn {
	t.Helper()
	url := fmt.Sprintf("postgres://%s:%s@%s/%s", superuser, superuserPassword, s.Address(), database)
	connection, err := pgx.Connect(context.Background(), url)
	enginetest.Must(t, err)
	return connection
}

func startPrimary(release Release) (*Server, error) {
	in, err := install[release]()
	if err != nil {
		return nil, err
	}
	s := &Server{in: in, data: in.newPath()}
	if err := in.copy(in.template(), s.data); err != nil {
		return nil, err
	}
	return s, s.onFreePort(s.start)
}

// start waits for the state that pg_ctl waits for.
func (s *Server) start() error {
	return s.run(s.in.program("postgres", "-D", s.data, "-p", strconv.Itoa(s.port)), s.data+".log", func() bool {
		state, _ := os.ReadFile(filepath.Join(s.data, "postmaster.pid"))
		return strings.HasSuffix(strings.TrimSpace(string(state)), "\nready")
	})
}

func (s *Server) remove() {
	s.Kill()
	_ = os.RemoveAll(s.data)
}

// await's limit is only there to end a test that has failed.
func await(holds func() (bool, error)) error {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if done, err := holds(); done || err != nil {
			return err
		}
	}
	return errors.New("gave up waiting")
}
