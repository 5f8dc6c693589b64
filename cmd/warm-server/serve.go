package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/httpapi"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/reload"
)

func serve(ctx context.Context, o options) (err error) {
	config := apiConfig(o)
	tuneCollector(config.Memory)
	// Keys that are revoked during the drain must still stop working.
	watching := context.WithoutCancel(ctx)
	if o.keysFile != "" {
		load := func(files [][]byte) error { return config.Keys.Load(files[0]) }
		if config.KeysFile, err = reload.Watch(watching, o.log, load, o.keysFile); err != nil {
			return fmt.Errorf("keys file: %w", err)
		}
	}
	listener, certificate, err := listen(watching, o)
	if err != nil {
		return err
	}
	config.Certificate = certificate
	api := httpapi.New(config)
	server := &http.Server{
		Handler:           api,
		ReadHeaderTimeout: seconds(o.headerSeconds),
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(o.log.Handler(), slog.LevelWarn),
	}
	// Serving starts before the storage can be used, so that liveness probes pass during the wait.
	failed, limited := make(chan error, 1), api.Limit(server, listener)
	go func() { failed <- server.Serve(limited) }()
	announce := sync.OnceFunc(func() { fmt.Println("warm-server listening on", listener.Addr()) })

	stores, err := awaitStorage(ctx, o, func(reason error) {
		api.SetNotReady(reason)
		announce()
		o.log.Warn(reason.Error())
	})
	if errors.Is(err, context.Canceled) {
		return server.Close()
	} else if err != nil {
		return errors.Join(err, server.Close())
	}
	tenants := registry.New(stores, registry.Config{
		Space: o.space, Memory: config.Memory.Tenants, MaxOpen: o.maxTenants, IdleTimeout: seconds(o.idleSeconds), Log: o.log,
	})
	api.Serve(tenants)
	announce()
	o.log.Info("ready", o.storageAttribute(), "input_dim", o.space.Dimension, "memory_limit_bytes", o.memoryLimit)

	for err == nil && ctx.Err() == nil {
		select {
		case err = <-failed:
		case <-ctx.Done():
		case <-time.After(checkInterval):
			// A replica that is cut off from the database should leave the work to those that are not.
			if outage := stores.check(ctx); outage == nil {
				api.Serve(tenants)
			} else if !errors.Is(outage, record.ErrBusy) {
				api.SetNotReady(outage)
			}
		}
	}
	if err == nil {
		api.Stop()
		drain(server, o)
	}
	_ = server.Close() // it ends the requests that are left, which the registry waits for
	tenants.Close()
	return errors.Join(err, stores.close())
}

// tuneCollector leaves GOGC, and a lower GOMEMLIMIT, in force.
func tuneCollector(plan budget.Plan) {
	debug.SetMemoryLimit(min(plan.Heap, debug.SetMemoryLimit(-1)))
	if os.Getenv("GOGC") == "" {
		// Much of the heap is codes and vectors, which cost nothing to mark, so collecting twice as often is cheap.
		debug.SetGCPercent(50)
	}
}

func apiConfig(o options) httpapi.Config {
	memory := budget.Divide(o.memoryLimit)
	memory.Connections = cmp.Or(o.maxConnections, memory.Connections)
	return httpapi.Config{
		Dimension: o.space.Dimension, Model: o.space.Model, Revision: o.space.Revision,
		MaxTopK: o.maxTopK, MaxBatch: o.maxBatch, MaxBodyBytes: o.maxBodyBytes, IsExactByDefault: o.queryIndex == "exact",
		BodyTimeout: seconds(o.bodySeconds), QueueTimeout: time.Duration(o.queueMilliseconds) * time.Millisecond,
		IdempotencyTTL: seconds(o.receiptSeconds), Memory: memory,
		Keys: auth.NewKeyring(o.apiKey), NoAuth: o.noAuth, PublicMetrics: o.publicMetrics,
		Quota: o.quota, RateBurst: o.rateBurst, Log: o.log,
	}
}

func drain(server *http.Server, o options) {
	o.log.Info("stopping")
	time.Sleep(seconds(o.delaySeconds))
	grace, cancel := context.WithTimeout(context.Background(), seconds(o.graceSeconds))
	defer cancel()
	if err := server.Shutdown(grace); err != nil {
		o.log.Warn("some requests did not finish in time", "error", err)
	}
}
