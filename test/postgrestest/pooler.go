package postgrestest

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// A Pooler is a PgBouncer in front of a server.
type Pooler struct {
	in       *installation
	path     string
	settings []string
	process
}

const poolerSettings = `[databases]
%s = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = transaction
%s
`

// StartPooler starts a PgBouncer in transaction mode. It has its default settings, apart from lines like "a = b".
func (s *Server) StartPooler(t testing.TB, release Release, settings ...string) *Pooler {
	t.Helper()
	programs, err := enginetest.Tool(string(release))
	enginetest.Must(t, err)
	p := &Pooler{in: s.in, path: s.in.newPath(), settings: settings}
	t.Cleanup(p.Stop)
	enginetest.Must(t, p.onFreePort(func() error {
		if err := p.configure(s); err != nil {
			return err
		}
		cmd := s.in.command(filepath.Join(programs, "pgbouncer"), p.path)
		return p.run(cmd, p.path+".log", func() bool { return strings.Contains(p.Log(), "process up") })
	}))
	return p
}

// URL is the server's URL, through the pooler.
func (p *Pooler) URL() string { return urlAt(p.Address()) }

// PointAt sends the pooler's clients to another server, from their next transaction on.
func (p *Pooler) PointAt(t testing.TB, s *Server) {
	t.Helper()
	enginetest.Must(t, p.configure(s))
	enginetest.Must(t, p.running.Signal(syscall.SIGHUP))
}

// Stop ends the pooler at once.
func (p *Pooler) Stop() { p.end(syscall.SIGKILL) }

func (p *Pooler) configure(s *Server) error {
	users := p.path + ".users"
	return errors.Join(
		p.in.writeFile(users, fmt.Appendf(nil, "%q %q\n", role, Password)),
		p.in.writeFile(p.path,
			fmt.Appendf(nil, poolerSettings, database, s.port, p.port, users, strings.Join(p.settings, "\n"))),
	)
}
