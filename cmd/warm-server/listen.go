package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"crewmemory.dev/warm-operator/engine/reload"
)

// watchCertificate returns the TLS settings and the watcher of their files. Both are nil without TLS.
func watchCertificate(ctx context.Context, o options) (*tls.Config, *reload.Watcher, error) {
	if o.tlsCert == "" {
		return nil, nil, nil
	}
	var certificate atomic.Pointer[tls.Certificate]
	watcher, err := reload.Watch(ctx, o.log, func(files [][]byte) error {
		pair, err := tls.X509KeyPair(files[0], files[1])
		if err == nil {
			certificate.Store(&pair)
		}
		return err
	}, o.tlsCert, o.tlsKey)
	if err != nil {
		return nil, nil, fmt.Errorf("TLS certificate: %w", err)
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate.Load(), nil },
	}, watcher, nil
}

func listen(ctx context.Context, o options) (net.Listener, error) {
	if o.unixSocket != "" {
		return listenOnSocket(ctx, o.unixSocket)
	}
	address, err := net.ResolveTCPAddr("tcp", o.bind)
	if err != nil {
		return nil, fmt.Errorf("--bind: %w", err)
	}
	if o.noAuth && !address.IP.IsLoopback() {
		return nil, errors.New("--no-auth needs a loopback address for --bind, or --unix-socket")
	}
	return net.ListenTCP("tcp", address)
}

// listenOnSocket replaces a socket that a killed server has left behind. It removes no other file.
func listenOnSocket(ctx context.Context, path string) (net.Listener, error) {
	if file, err := os.Lstat(path); err == nil && file.Mode()&fs.ModeSocket != 0 {
		if live, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			_ = live.Close() // and Listen reports that the socket is in use
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
	// The mode is set from the start, since a chmod would leave a moment for another user to connect.
	defer syscall.Umask(syscall.Umask(0o177))
	return new(net.ListenConfig).Listen(ctx, "unix", path)
}
