package registry

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const lossAdvice = "restore a backup or import an export, or have the server's operator accept the loss"

var (
	errStoreMissing = fmt.Errorf("%w: this tenant's records are lost, or have yet to be restored; %s",
		record.ErrDataLost, lossAdvice)
	errOtherStorage = fmt.Errorf("%w: the server's storage is not the one that held its records; %s",
		record.ErrDataLost, lossAdvice)
)

// Expectations say what should be on the storage. They may change at any time.
type Expectations interface {
	// ExpectedStorage returns the storage's id, or "" if any will do.
	ExpectedStorage() string
	// ExpectsStore reports whether a tenant must have a store.
	ExpectsStore(tenant string) bool
	// HasLostStore reports whether a tenant may start empty after a loss.
	HasLostStore(tenant string) bool
}

// A guardedBackend keeps a lost store from passing for an empty one.
//
// A request can learn that a tenant has no store, or make one, only through Open, so that is all that needs a guard.
// An import or an undo gives the tenant a store without it.
type guardedBackend struct {
	store.Backend
	// expected is nil if nothing is.
	expected Expectations
}

func (b guardedBackend) Open(ctx context.Context, tenant string, space store.Space, create bool) (store.Store, error) {
	if b.expected == nil {
		return b.Backend.Open(ctx, tenant, space, create)
	}
	opened, err := b.Backend.Open(ctx, tenant, space, false)
	if !errors.Is(err, store.ErrNotExist) {
		return opened, err
	}
	refusal := b.checkStorage(b.StorageID())
	if b.expected.ExpectsStore(tenant) {
		refusal = errStoreMissing
	}
	if refusal != nil {
		// The loss may be accepted by no longer expecting the store, and nothing would then tell of it.
		// If this fails, the next refusal tries again.
		_ = b.MarkLost(ctx, tenant)
		return nil, refusal
	}
	if !create {
		return nil, store.ErrNotExist
	}
	if b.expected.HasLostStore(tenant) {
		if err := b.MarkLost(ctx, tenant); err != nil {
			return nil, err
		}
	}
	return b.Backend.Open(ctx, tenant, space, true)
}

func (b guardedBackend) checkStorage(id string) error {
	if b.expected == nil {
		return nil
	}
	if expected := b.expected.ExpectedStorage(); expected != "" && expected != id {
		return errOtherStorage
	}
	return nil
}
