// Package enginetest runs the real warm-server for tests.
package enginetest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

var binary string

// Main builds warm-server, calls run, and returns its exit code. It is for TestMain.
func Main(run func() int) int {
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

// Command returns warm-server on a free loopback port, with only these variables.
// It is killed when the test ends.
func Command(t testing.TB, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), binary, append(args, "--bind=127.0.0.1:0")...)
	cmd.Env, cmd.Dir = append([]string{}, env...), t.TempDir()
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

// Stop sends a signal, and returns how the process ended.
func (e *Engine) Stop(signal syscall.Signal) error {
	_ = e.cmd.Process.Signal(signal) // it may have ended already
	return e.cmd.Wait()
}

// Log returns what the server has logged.
func (e *Engine) Log(t testing.TB) string {
	log, err := os.ReadFile(e.logPath)
	Must(t, err)
	return string(log)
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
