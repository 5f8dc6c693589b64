//go:build privileged

package soak

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// operator stands for the admin of all tenants, where a tenant's name is wanted.
const operator = "operator"

var errDown = errors.New("the engine is not running")

// A server is the engine through all its restarts. One goroutine starts and kills it, and any may call it.
type server struct {
	cgroup cgroup
	flags  []string
	tokens map[string]string
	http   *http.Client
	// running is nil from just before a kill, so that nothing is sent to a port that has been given up.
	running atomic.Pointer[enginetest.Engine]
	started []*enginetest.Engine
}

// newServer gives each tenant a key of its own. It sets no memory limit, which the engine must find by itself.
func newServer(t *testing.T, group cgroup, tenants []string, flags ...string) *server {
	s := &server{cgroup: group, tokens: map[string]string{operator: auth.NewToken(operator)}}
	var keys auth.File
	for _, name := range tenants {
		s.tokens[name] = auth.NewToken(name)
		keys.Keys = append(keys.Keys, auth.Key{
			ID: name, Hash: auth.Hash(s.tokens[name]),
			Tenants: []string{name}, Scopes: []auth.Scope{auth.Read, auth.Write},
		})
	}
	content, err := json.Marshal(keys)
	must(t, err)
	keysFile := filepath.Join(t.TempDir(), "keys.json")
	must(t, os.WriteFile(keysFile, content, 0o600))
	s.flags = append(
		[]string{"--keys-file=" + keysFile, fmt.Sprint("--input-dim=", dimension), "--log-level=warn"},
		flags...)
	s.http = &http.Client{Transport: &http.Transport{DialContext: s.dial, MaxIdleConnsPerHost: 2 * workers}}
	return s
}

func (s *server) start(t *testing.T) {
	cmd := enginetest.Command(t, []string{"WARM_API_KEY=" + s.tokens[operator]}, s.flags...)
	s.cgroup.confine(cmd)
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	enginetest.EndWithParent(cmd.SysProcAttr, syscall.SIGKILL)
	engine := enginetest.StartCommand(t, cmd)
	s.started = append(s.started, engine)
	s.running.Store(engine)
}

func (s *server) kill() {
	_ = s.running.Swap(nil).Stop(syscall.SIGKILL)
	s.http.CloseIdleConnections()
}

func (s *server) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	engine := s.running.Load()
	if engine == nil {
		return nil, errDown
	}
	connection, err := new(net.Dialer).DialContext(ctx, network, engine.Address)
	if err != nil {
		return nil, err
	}
	// The kernel would otherwise take in most of a slow export at once.
	return connection, connection.(*net.TCPConn).SetReadBuffer(256 << 10)
}

func (s *server) openFiles() (int64, error) {
	engine := s.running.Load()
	if engine == nil {
		return 0, errDown
	}
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", engine.PID()))
	return int64(len(files)), err
}

// logTail leaves out the lines about a full disk, of which there are thousands.
func (s *server) logTail(t *testing.T) string {
	const mostLines = 20
	var lines []string
	for _, engine := range s.started {
		lines = slices.AppendSeq(lines, strings.Lines(engine.Log(t)))
	}
	lines = slices.DeleteFunc(
		lines,
		func(line string) bool { return strings.Contains(line, record.ErrDiskFull.Error()) },
	)
	return strings.Join(lines[max(0, len(lines)-mostLines):], "")
}
