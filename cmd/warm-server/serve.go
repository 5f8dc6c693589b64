package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi"
	"crewmemory.dev/warm-operator/engine/reload"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	lockRetry = 200 * time.Millisecond
	// drainTimeout is within the 30 seconds that Kubernetes gives a pod to stop.
	drainTimeout = 25 * time.Second
)

func serve(ctx context.Context, o options) error {
	log := slog.New(slog.NewJSONHandler(os.Stderr, nil))
	keys := auth.NewKeyring(o.apiKey)
	if o.keysFile != "" {
		if err := reload.Watch(ctx, log, func(files [][]byte) error { return keys.Load(files[0]) }, o.keysFile); err != nil {
			return fmt.Errorf("keys file: %w", err)
		}
	}
	listener, err := listen(ctx, log, o)
	if err != nil {
		return err
	}
	api := httpapi.New(wire.Info{InputDim: o.space.Dimension, MaxTopK: o.maxTopK, EmbeddingModel: o.space.Model}, keys, log)
	server := &http.Server{
		Handler:           api,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	// Serving starts before the lock is held, so that liveness probes pass during the wait.
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	announce := sync.OnceFunc(func() { fmt.Println("warm-server listening on", listener.Addr()) })

	directory, err := awaitLock(ctx, o.dataDir, func(reason string) {
		api.SetNotReady(reason)
		announce()
		log.Warn(reason)
	})
	if errors.Is(err, context.Canceled) {
		return server.Close()
	} else if err != nil {
		return errors.Join(err, server.Close())
	}
	tenants := tenant.NewRegistry(directory, o.space)
	api.Serve(tenants)
	announce()
	log.Info("ready", "data_dir", o.dataDir, "input_dim", o.space.Dimension)

	select {
	case err = <-failed:
	case <-ctx.Done():
		api.SetNotReady("stopping")
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
		defer cancel()
		err = server.Shutdown(drain)
	}
	return errors.Join(err, tenants.Close(), directory.Close())
}

func listen(ctx context.Context, log *slog.Logger, o options) (net.Listener, error) {
	if o.tlsCert == "" {
		return new(net.ListenConfig).Listen(ctx, "tcp", o.bind)
	}
	var certificate atomic.Pointer[tls.Certificate]
	err := reload.Watch(ctx, log, func(files [][]byte) error {
		pair, err := tls.X509KeyPair(files[0], files[1])
		if err == nil {
			certificate.Store(&pair)
		}
		return err
	}, o.tlsCert, o.tlsKey)
	if err != nil {
		return nil, fmt.Errorf("TLS certificate: %w", err)
	}
	return tls.Listen("tcp", o.bind, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate.Load(), nil },
	})
}

// awaitLock waits for the data directory, because a deleted pod can overlap its replacement.
// It calls waiting once, if it has to wait.
func awaitLock(ctx context.Context, path string, waiting func(reason string)) (*sqlite.Directory, error) {
	for first := true; ; first = false {
		directory, err := sqlite.Lock(path)
		if !errors.Is(err, sqlite.ErrLocked) {
			return directory, err
		}
		if first {
			waiting("waiting for " + err.Error())
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockRetry):
		}
	}
}
