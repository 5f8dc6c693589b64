package s3test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7"

	"crewmemory.dev/warm-operator/test/enginetest"
)

const identities = `{"identities": [
	{"name": "writer", "credentials": [{"accessKey": %[1]q, "secretKey": %[3]q}],
		"actions": ["Admin", "Read", "List", "Write"]},
	{"name": "reader", "credentials": [{"accessKey": %[2]q, "secretKey": %[3]q}],
		"actions": ["Read", "List"]}
]}`

type server struct {
	directory, address string
	client             *minio.Core
	cmd                *exec.Cmd
	ended              chan struct{}
	// sockets are in /tmp, whatever the flags say.
	sockets []string
}

func (s *server) start(ctx context.Context) error {
	program, err := enginetest.Tool("seaweedfs")
	if err != nil {
		return err
	}
	// Another process may take a port between its choice and its use.
	for range 3 {
		err = s.launch(ctx, program)
		if err == nil || ctx.Err() != nil {
			return err
		}
		s.stop()
	}
	return err
}

func (s *server) launch(ctx context.Context, program string) (err error) {
	s.directory, err = os.MkdirTemp("", "s3test")
	if err != nil {
		return err
	}
	config := fmt.Appendf(nil, identities, AccessKeyID, ReadOnlyKeyID, SecretAccessKey)
	if err := os.WriteFile(filepath.Join(s.directory, "s3.json"), config, 0o600); err != nil {
		return err
	}
	ports, err := s.choosePorts()
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(s.directory, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program, append([]string{
		"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.iam=false", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock",
	}, ports...)...)
	cmd.Dir = s.directory
	cmd.Env = []string{"HOME=" + s.directory, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	enginetest.EndWithParent(cmd.SysProcAttr, syscall.SIGKILL)
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	s.ended = make(chan struct{})
	go func() {
		defer close(s.ended)
		_ = cmd.Wait() // it only ever ends by a failure or a kill
	}()
	if err := s.await(ctx); err != nil {
		logged, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n%s", err, logged)
	}
	return nil
}

// choosePorts returns the flags that put each part of the server on a free port.
func (s *server) choosePorts() (flags []string, err error) {
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		for _, name := range []string{"port.grpc", "port"} {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return nil, err
			}
			defer listener.Close()
			port := listener.Addr().(*net.TCPAddr).Port
			flags = append(flags, fmt.Sprintf("-%s.%s=%d", part, name, port))
			if name == "port.grpc" {
				s.sockets = append(s.sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, port))
			}
			s.address = listener.Addr().String() // the last is S3's
		}
	}
	s.client, err = connect(s.address)
	return flags, err
}

func (s *server) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for err := tryWriting(ctx, s.client); err != nil; err = tryWriting(ctx, s.client) {
		select {
		case <-s.ended:
			return errors.New("SeaweedFS has ended")
		case <-ctx.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}

func (s *server) stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may have ended already
		<-s.ended
	}
	for _, path := range append(s.sockets, s.directory) {
		_ = os.RemoveAll(path)
	}
	s.sockets = nil
}
