// Package enginetest runs the real warm-server for tests.
package enginetest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// binaryVariable passes the binary on to a test that runs itself again in another process.
const binaryVariable = "ENGINETEST_BINARY"

var binary string

// Main builds warm-server, calls run, and returns its exit code. It is for TestMain.
func Main(run func() int) int {
	binary = os.Getenv(binaryVariable)
	if binary != "" {
		return run()
	}
	directory, err := os.MkdirTemp("", "enginetest")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(directory)
	binary = filepath.Join(directory, "warm-server")
	build := exec.Command("go", "build", "-o", binary, "crewmemory.dev/warm-operator/cmd/warm-server")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build warm-server: %v\n%s", err, output)
		return 1
	}
	return run()
}

// Command is Program on a free loopback port.
func Command(t testing.TB, env []string, args ...string) *exec.Cmd {
	return Program(t, env, append(slices.Clip(args), "--bind=127.0.0.1:0")...)
}

// Program returns warm-server with only these variables and arguments, in an empty directory.
// It is killed when the test ends.
func Program(t testing.TB, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Env = append([]string{}, env...) // never nil, which would pass on the test's own variables
	cmd.Dir = t.TempDir()
	return cmd
}

// Engine is a running warm-server.
type Engine struct {
	Address string
	cmd     *exec.Cmd
	logPath string
}

// Start runs Command, and returns once the server listens.
func Start(t testing.TB, env []string, args ...string) *Engine {
	t.Helper()
	return StartCommand(t, Command(t, env, args...))
}

// StartCommand is Start for a Command that the test has changed.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Engine {
	t.Helper()
	e := &Engine{cmd: cmd, logPath: filepath.Join(t.TempDir(), "log")}
	log, err := os.Create(e.logPath)
	Must(t, err)
	defer log.Close()
	e.cmd.Stderr = log
	stdout, err := e.cmd.StdoutPipe()
	Must(t, err)
	Must(t, e.cmd.Start())
	t.Cleanup(func() { _ = e.Stop(syscall.SIGKILL) })
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	address, listening := strings.CutPrefix(strings.TrimSpace(line), "warm-server listening on ")
	if !listening {
		t.Fatalf("warm-server did not start: %s%s", line, e.Log(t))
	}
	e.Address = address
	return e
}

// PID is the server's process id.
func (e *Engine) PID() int { return e.cmd.Process.Pid }

// Pause returns once every thread of the server has stopped, which on a busy machine is well after the signal.
func (e *Engine) Pause(t testing.TB) {
	Must(t, e.cmd.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(e.PID(), nil, syscall.WUNTRACED, nil)
	Must(t, err)
}

// Stop sends a signal, and returns how the process ended.
func (e *Engine) Stop(signal syscall.Signal) error {
	_ = e.cmd.Process.Signal(signal) // it may have ended already
	return e.Wait()
}

// Wait returns how the process ended, once it has.
func (e *Engine) Wait() error { return e.cmd.Wait() }

// Log returns what the server has logged.
func (e *Engine) Log(t testing.TB) string {
	log, err := os.ReadFile(e.logPath)
	Must(t, err)
	return string(log)
}

// AwaitLog waits until the server has logged this text.
func (e *Engine) AwaitLog(t testing.TB, text string) {
	t.Helper()
	Eventually(t, func() error {
		if log := e.Log(t); !strings.Contains(log, text) {
			return fmt.Errorf("the log lacks %q:\n%s", text, log)
		}
		return nil
	})
}

// client keeps a connection for each of many concurrent callers.
var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// Reply is a whole response.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Send makes a request in plain HTTP. The route is like "POST /api/v1/query", and headers are names and values in turn.
func (e *Engine) Send(route string, body []byte, headers ...string) (Reply, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, "http://"+e.Address+path, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	for i := 0; i+1 < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return Reply{Status: response.StatusCode, Header: response.Header, Body: content}, err
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for check to pass. Its limit is only there to end a test that has failed.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
