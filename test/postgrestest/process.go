package postgrestest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"crewmemory.dev/warm-operator/test/enginetest"
)

// A process is a server or a pooler that listens on loopback.
type process struct {
	port    int
	logPath string
	running *os.Process
	ended   chan struct{}
}

// Address is the host and port.
func (p *process) Address() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(p.port)) }

// Log returns what has been logged.
func (p *process) Log() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

// The ports lie below those that the kernel hands out, so that none is taken while its server is down.
func (p *process) onFreePort(start func() error) (err error) {
	const lowest, count = 20000, 10000
	const attempts = 10
	for range attempts {
		p.port = lowest + rand.IntN(count)
		err = start()
		if err == nil || !strings.Contains(err.Error(), "Address already in use") {
			break
		}
	}
	return err
}

// run starts a command, and returns once it is ready.
func (p *process) run(cmd *exec.Cmd, logPath string, isReady func() bool) error {
	p.logPath = logPath
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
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
	p.running, p.ended = cmd.Process, ended
	err = await(func() (bool, error) {
		select {
		case <-ended:
			return false, errors.New("it ended")
		default:
			return isReady(), nil
		}
	})
	if err != nil {
		p.end(syscall.SIGQUIT)
		return fmt.Errorf("start %s: %w\n%s", cmd.Path, err, p.Log())
	}
	return nil
}

func (p *process) end(signal syscall.Signal) {
	if p.running != nil {
		_ = p.running.Signal(signal) // it may have ended already
		<-p.ended
	}
}
