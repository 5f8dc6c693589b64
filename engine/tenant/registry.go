// Package tenant joins each tenant's store to its index.
//
// The store is the truth, and the index learns only from the store's changes. A read
// first brings the index up to the store's version, so it sees every acknowledged write.
package tenant

import (
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/store"
)

// Registry holds the tenants of one server.
type Registry struct {
	backend store.Backend
	space   store.Space

	mu      sync.Mutex
	tenants map[string]*Tenant
}

// NewRegistry returns a registry whose tenants keep vectors of space in backend.
func NewRegistry(backend store.Backend, space store.Space) *Registry {
	return &Registry{backend: backend, space: space, tenants: map[string]*Tenant{}}
}

// Tenant returns the tenant with this id. Its store is opened on first use, and made
// on its first write, so a slow or damaged tenant holds up no other.
func (r *Registry) Tenant(id string) *Tenant {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, found := r.tenants[id]
	if !found {
		t = &Tenant{id: id, backend: r.backend, space: r.space, index: index.New()}
		r.tenants[id] = t
	}
	return t
}

// Close closes every open store. Stop using the tenants first.
func (r *Registry) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var errs []error
	for _, t := range r.tenants {
		errs = append(errs, t.close())
	}
	return errors.Join(errs...)
}
