package postgrestest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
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
	in      *installation
	data    string
	port    int
	process *os.Process
	ended   chan struct{}
}

// Start starts a server for this test alone.
func Start(t testing.TB) *Server {
	t.Helper()
	needMain(t)
	s, err := startPrimary()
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
	return fmt.Sprintf("postgres://%s:%s@%s/%s", role, Password, strings.Join(addresses, ","), database)
}

// Address is the server's host and port.
func (s *Server) Address() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(s.port)) }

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

// Exec runs a statement in the database as the superuser.
func (s *Server) Exec(t testing.TB, statement string) {
	t.Helper()
	connection := s.connect(t)
	defer connection.Close(context.Background())
	_, err := connection.Exec(context.Background(), statement)
	enginetest.Must(t, err)
}

// Holds returns the boolean that a query gives, run in the database as the superuser.
func (s *Server) Holds(t testing.TB, query string) (holds bool) {
	t.Helper()
	connection := s.connect(t)
	defer connection.Close(context.Background())
	enginetest.Must(t, connection.QueryRow(context.Background(), query).Scan(&holds))
	return holds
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
	enginetest.Must(t, standby.startOnFreePort())
	s.Exec(t, "ALTER SYSTEM SET synchronous_standby_names = '*'")
	s.Exec(t, "SELECT pg_reload_conf()")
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

// Log returns what the server has logged.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.logPath())
	return string(log)
}

func (s *Server) logPath() string { return s.data + ".log" }

func (s *Server) connect(t testing.TB) *pgx.Conn {
	t.Helper()
	url := fmt.Sprintf("postgres://%s:%s@%s/%s", superuser, superuserPassword, s.Address(), database)
	connection, err := pgx.Connect(context.Background(), url)
	enginetest.Must(t, err)
	return connection
}

func startPrimary() (*Server, error) {
	in, err := install()
	if err != nil {
		return nil, err
	}
	s := &Server{in: in, data: in.newPath()}
	if err := in.copy(in.template(), s.data); err != nil {
		return nil, err
	}
	return s, s.startOnFreePort()
}

// The ports lie below those that the kernel hands out, so that none is taken while its server is down.
func (s *Server) startOnFreePort() (err error) {
	const lowest, count = 20000, 10000
	const attempts = 10
	for range attempts {
		s.port = lowest + rand.IntN(count)
		err = s.start()
		if err == nil || !strings.Contains(err.Error(), "could not bind") {
			break
		}
	}
	return err
}

func (s *Server) start() error {
	log, err := os.OpenFile(s.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.in.program("postgres", "-D", s.data, "-p", strconv.Itoa(s.port))
	cmd.Stderr = log
	enginetest.EndWithParent(cmd.SysProcAttr, syscall.SIGQUIT)
	started, ended := make(chan error), make(chan struct{})
	go func() {
		defer close(ended)
		// The kernel sends that signal when the starting thread ends, so keep the thread until the server has ended.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.ended = cmd.Process, ended
	if err := await(s.ready); err != nil {
		s.Kill()
		return fmt.Errorf("start PostgreSQL: %w\n%s", err, s.Log())
	}
	return nil
}

// ready reads the state that pg_ctl waits for.
func (s *Server) ready() (bool, error) {
	select {
	case <-s.ended:
		return false, errors.New("the server ended")
	default:
		state, _ := os.ReadFile(filepath.Join(s.data, "postmaster.pid"))
		return strings.HasSuffix(strings.TrimSpace(string(state)), "\nready"), nil
	}
}

func (s *Server) end(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Signal(signal) // it may have ended already
		<-s.ended
	}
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
