// Package registry decides which tenants are open.
//
// A tenant is opened by its first request, and its store is made by its first write. It is closed when it
// has been idle, when another needs its memory, and before its store is swapped or erased.
// A tenant that is slow or damaged holds up no other.
//
// The comment of package tenant gives the order of all locks, including the two here.
package registry

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
)

// Config says what a Registry's tenants hold, and how many may be open.
type Config struct {
	Space store.Space
	// Memory bounds all open tenants together, and so each of them. What they leave is used to cache vectors.
	Memory int64
	// MaxOpen is the number of open tenants above which idle ones are closed. Zero means no bound.
	MaxOpen int
	// IdleTimeout closes a tenant that has had no request for this long. Zero means never.
	IdleTimeout time.Duration
	// SaveInterval is the least time between two saves of an open tenant's codes. Zero means 30 seconds.
	SaveInterval time.Duration
	// Expected may be nil. A tenant that it says has lost its store gets record.ErrDataLost.
	Expected Expectations
	Log      *slog.Logger
}

// Registry holds the tenants of one server. It is safe for concurrent use.
type Registry struct {
	backend     guardedBackend
	resources   *tenant.Resources
	open        *openSet
	transfers   *transferSet
	access      tenant.Registry
	inventories *fair.Slots
}

// access is the part of a registry that a request uses.
type access struct {
	*openSet
	*transferSet
}

// New returns a registry of the tenants in backend. The registry must be closed.
func New(backend store.Backend, config Config) *Registry {
	cache := nearest.NewCache(config.Space.Dimension)
	guarded := guardedBackend{Backend: backend, expected: config.Expected}
	resources := &tenant.Resources{
		Backend:      guarded,
		Space:        config.Space,
		Memory:       budget.NewTracker(config.Memory, cache),
		Cache:        cache,
		VectorReads:  new(atomic.Int64),
		Loads:        tenant.NewLoadSlots(config.Memory),
		Checks:       tenant.NewLoadSlots(config.Memory),
		SaveInterval: cmp.Or(config.SaveInterval, 30*time.Second),
		Log:          config.Log,
	}
	open := newOpenSet(resources, config.MaxOpen, config.IdleTimeout)
	transfers := newTransferSet(budget.TransferSlots(config.Memory))
	return &Registry{
		backend: guarded, resources: resources, open: open, transfers: transfers, access: access{open, transfers},
		inventories: fair.NewSlots(2),
	}
}

// Close refuses new requests, waits for those under way, and closes every store.
func (r *Registry) Close() {
	r.transfers.stop()
	r.open.close()
	r.transfers.wait()
}

// Tenant returns one request's access to a tenant, for one goroutine. It opens nothing yet.
//
// The reservation is set to cover the records that the request reads, and the caller releases it.
// Unless authorize is nil, it is asked whether the request may go on each time that it is about to use
// a store: the tenant may have been erased, here or by another replica, while the request was arriving.
func (r *Registry) Tenant(id string, reply *budget.Reservation, authorize func() error) tenant.Tenant {
	return tenant.New(r.access, r.resources, id, reply, authorize)
}

// Tenants lists those that have a store.
func (r *Registry) Tenants(ctx context.Context) ([]string, error) {
	return r.backend.Tenants(ctx)
}

// Usage returns what a tenant holds, without loading it.
func (r *Registry) Usage(ctx context.Context, id string) (store.Usage, error) {
	return r.backend.Usage(ctx, id, r.resources.Space)
}

// Inventory describes every tenant's store, and loads none. A Refusal may also be that of the store's last load.
//
// It takes time and memory for each store, so callers that act for a tenant take turns.
func (r *Registry) Inventory(ctx context.Context) (store.Inventory, error) {
	if fair.Tenant(ctx) != "" {
		release, err := r.inventories.Acquire(ctx)
		if err != nil {
			return store.Inventory{}, err
		}
		defer release()
	}
	unlisted := r.open.status().Open
	inventory, err := r.backend.Inventory(ctx, r.resources.Space)
	if err != nil {
		return store.Inventory{}, err
	}
	for i, listed := range inventory.Stores {
		delete(unlisted, listed.Tenant)
		if listed.Refusal == nil {
			inventory.Stores[i].Refusal = r.open.refusal(listed.Tenant)
		}
	}
	// A tenant whose files were removed while it was open would go on taking writes that nothing keeps.
	for id := range unlisted {
		r.open.closeIfOpen(id)
	}
	return inventory, nil
}

// CheckStorage returns a record.ErrDataLost if another storage is expected than the one with this id.
func (r *Registry) CheckStorage(id string) error { return r.backend.checkStorage(id) }

// Disk returns nil if the back end cannot see its disk.
func (r *Registry) Disk() *store.Disk { return r.backend.Disk() }

// Room is the back end's.
func (r *Registry) Room(tenant string) int64 { return r.backend.Room(tenant) }

// Erase stops a tenant's export or import, waits for its other requests, and deletes its store. It reports whether
// there was one. Unless storeID is empty, it erases no other store. It does not begin once ctx has ended: the tenant
// may have a new owner by then.
func (r *Registry) Erase(ctx context.Context, id, storeID string) (bool, error) {
	erasure, err := r.transfers.beginErasure(ctx, id, func() error { return r.checkStoreID(ctx, id, storeID) })
	if err == nil {
		defer erasure.End()
		err = r.deleteWhileClosed(ctx, id, storeID)
	}
	if errors.Is(err, store.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func (r *Registry) deleteWhileClosed(ctx context.Context, id, storeID string) error {
	return r.open.WhileClosed(id, func() error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return r.backend.Delete(ctx, id, storeID)
	})
}

// checkStoreID keeps an erasure that will be refused from stopping a transfer of the tenant's new owner.
func (r *Registry) checkStoreID(ctx context.Context, id, storeID string) error {
	if storeID == "" {
		return ctx.Err()
	}
	inventory, err := r.backend.Inventory(ctx, r.resources.Space)
	if err != nil {
		return err
	}
	switch i := slices.IndexFunc(inventory.Stores, func(s store.Summary) bool { return s.Tenant == id }); {
	case i < 0:
		return store.ErrNotExist
	case inventory.Stores[i].ID != storeID:
		return record.ErrStoreChanged
	}
	return nil
}

// OpenTenant is the size of an open tenant's index, and the memory that it is charged.
type OpenTenant struct {
	Documents     int
	LacksKeywords bool
	Memory        int64
}

// Status describes a registry at one moment.
type Status struct {
	Open map[string]OpenTenant
	// MemoryBudget is for all open tenants together.
	MemoryBudget int64
	// Evictions counts the tenants that were closed for being idle, or to make room.
	Evictions int64
	// Reloads counts the loads of tenants that had just been closed to make room.
	Reloads int64
	// CacheBytes is what cached vectors take of the budget.
	CacheBytes int64
	// VectorReads counts the vectors that searches have read from stores.
	VectorReads int64
}

// Status says which tenants are open.
func (r *Registry) Status() Status {
	status := r.open.status()
	status.MemoryBudget = r.resources.Memory.Limit()
	status.CacheBytes = r.resources.Cache.Bytes()
	status.VectorReads = r.resources.VectorReads.Load()
	return status
}

// IsThrashing reports whether tenants that are in use have kept closing each other in the last few minutes.
func (r *Registry) IsThrashing() bool { return r.open.isThrashing() }
