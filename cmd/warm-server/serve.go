package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/httpapi"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/reload"
	"crewmemory.dev/warm-operator/engine/retention"
)

// The sweeper's memory is outside the budget, so it is only this small a part of the tenants'.
const sweeperShare = 64

// serve runs the server until the context ends. It listens, waits for the storage, serves, and then drains.
func serve(ctx context.Context, o options) (err error) {
	config := apiConfig(o)
	tuneGC(config.Memory)
	fair.Tune(budget.CPULimit())
	// Keys that are revoked during the drain must still stop working.
	reloadCtx := context.WithoutCancel(ctx)
	if o.keysFile != "" {
		load := func(files [][]byte) error { return config.Keys.Load(files[0]) }
		config.KeysFile, err = reload.Watch(reloadCtx, o.log, load, o.keysFile)
		if err != nil {
			return fmt.Errorf("keys file: %w", err)
		}
	}
	secure, certificate, err := watchCertificate(reloadCtx, o)
	if err != nil {
		return err
	}
	config.Certificate = certificate
	sockets, err := listen(reloadCtx, o)
	if err != nil {
		return err
	}
	config.Sweeper = retention.NewSweeper(retention.Config{
		Keys: config.Keys, Memory: config.Memory.Tenants / sweeperShare, Log: o.log,
	})
	api := httpapi.New(config)
	// Serving starts before the storage can be used, so that liveness probes pass during the wait.
	server, listener := api.Listen(sockets, secure, seconds(o.headerSeconds))
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	announce := sync.OnceFunc(func() { fmt.Println("warm-server listening on", listener.Addr()) })

	stores, err := awaitStorage(ctx, o, config.Keys, func(reason error) {
		api.SetNotReady(reason)
		announce()
		o.log.Warn(reason.Error())
	})
	if errors.Is(err, context.Canceled) {
		return server.Close()
	}
	if err != nil {
		return errors.Join(err, server.Close())
	}
	tenants := registry.New(stores, registry.Config{
		Space: o.space, Memory: config.Memory.Tenants, MaxOpen: o.maxTenants,
		IdleTimeout: seconds(o.idleSeconds), Expected: config.Keys, Log: o.log,
	})
	api.Serve(tenants)
	announce()
	o.log.Info("ready", o.storageAttribute(), "storage_id", stores.StorageID(),
		"input_dim", o.space.Dimension, "memory_limit_bytes", o.memoryLimit)

	sweeping, stopSweeping := context.WithCancel(ctx)
	var sweeper sync.WaitGroup
	sweeper.Go(func() { config.Sweeper.Run(sweeping, tenants) })
	err = watchStorage(ctx, stores, serveErr, func(outage error) {
		// A replica that is cut off from the database should leave the work to those that are not.
		if outage == nil {
			api.Serve(tenants)
		} else if !errors.Is(outage, record.ErrBusy) {
			api.SetNotReady(outage)
		}
	})
	stopSweeping()
	if err == nil {
		api.Stop()
		drain(server, o)
	}
	_ = server.Close() // it ends the requests that are left, which the registry waits for
	sweeper.Wait()
	tenants.Close()
	return errors.Join(err, stores.close())
}

// watchStorage reports the result of a check of the storage at each interval. It returns nil when
// the context ends, or the error that stopped the HTTP server.
func watchStorage(ctx context.Context, stores storage, serveErr <-chan error, report func(outage error)) error {
	for ctx.Err() == nil {
		select {
		case err := <-serveErr:
			return err
		case <-ctx.Done():
		case <-time.After(checkInterval):
			report(stores.check(ctx))
		}
	}
	return nil
}

func apiConfig(o options) httpapi.Config {
	memory := budget.Divide(o.memoryLimit)
	memory.Connections = cmp.Or(o.maxConnections, memory.Connections)
	return httpapi.Config{
		Dimension: o.space.Dimension, Model: o.space.Model, Revision: o.space.Revision,
		FormerModels: o.space.FormerModels,
		MaxTopK:      o.maxTopK, MaxBatch: o.maxBatch, MaxBodyBytes: o.maxBodyBytes,
		IsExactByDefault: o.queryIndex == "exact",
		BodyTimeout:      seconds(o.bodySeconds), QueueTimeout: time.Duration(o.queueMilliseconds) * time.Millisecond,
		IdempotencyTTL: seconds(o.idempotencySeconds), Memory: memory,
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
