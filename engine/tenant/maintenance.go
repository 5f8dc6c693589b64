package tenant

import (
	"context"
	"errors"
	"fmt"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
)

// maintenance is an open tenant's background work. It verifies the vectors that the load skipped,
// and then saves the codes now and again, so that the next load may skip them too.
type maintenance struct {
	tenant       string
	store        *storeHandle
	view         *view
	lifecycle    *lifecycle
	codes        codeSaver
	checks       *LoadSlots
	saveInterval time.Duration
	// needsVerifying is set by the load.
	needsVerifying bool

	// verified is closed once the whole store has been read, or verifyErr says why not.
	verified  chan struct{}
	verifyErr error
	// cancel is nil until the work has started.
	cancel  context.CancelFunc
	stopped chan struct{}
}

func (m *maintenance) start(ctx context.Context) {
	ctx, m.cancel = context.WithCancel(ctx)
	m.verified = make(chan struct{})
	m.stopped = make(chan struct{})
	go m.run(ctx)
}

func (m *maintenance) run(ctx context.Context) {
	defer close(m.stopped)
	if m.needsVerifying {
		m.verifyErr = m.verify(ctx)
	}
	close(m.verified)
	for m.verifyErr == nil && ctx.Err() == nil {
		// The pause keeps a tenant that deletes all the time to a megabyte a second.
		savedMegabytes := m.codes.saveIfChanged(false) >> 20
		select {
		case <-ctx.Done():
		case <-time.After(m.saveInterval + time.Duration(savedMegabytes)*time.Second):
		}
	}
}

// stop comes after the last request.
func (m *maintenance) stop(saveCodes bool) {
	if m.cancel == nil {
		return
	}
	m.cancel()
	<-m.stopped
	if saveCodes && m.verifyErr == nil {
		m.codes.saveIfChanged(true)
	}
}

// awaitVerified keeps writes from a store that may yet be refused. Reads need not wait: each checks what it reads.
func (m *maintenance) awaitVerified(ctx context.Context) error {
	select {
	case <-m.verified:
	default:
		fair.Pause(ctx)
	}
	select {
	case <-m.verified:
	case <-ctx.Done():
		return ctx.Err()
	}
	if m.verifyErr != nil {
		return fmt.Errorf("tenant %s: %w", m.tenant, m.verifyErr)
	}
	return nil
}

// verify reads the whole store, and closes the tenant if it cannot. It also fills what room the cache has.
func (m *maintenance) verify(ctx context.Context) error {
	err := m.readInTurn(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled):
		// The store is not at fault, so a write that was waiting gets its answer from the registry.
		return m.lifecycle.reopen("its store has not been verified")
	case errors.Is(err, record.ErrDamaged):
		m.lifecycle.owner.Refuse(err)
	}
	m.lifecycle.owner.BeginClose()
	return err
}

func (m *maintenance) readInTurn(ctx context.Context) error {
	var stored Usage
	m.view.peek(func(x *index.Index) { stored.Bytes = x.StoredBytes() })
	release, err := m.checks.acquire(ctx, stored)
	if err != nil {
		return err
	}
	defer release()
	ctx, end := fair.Begin(ctx, m.tenant)
	defer end()
	hasRoom := true
	_, err = m.store.snapshot(ctx, nil, func(stored record.Record) error {
		if hasRoom {
			m.view.peek(func(x *index.Index) { hasRoom = x.Documents().Warm(stored) })
		}
		return fair.Yield(ctx)
	})
	return err
}
