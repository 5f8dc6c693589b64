// Package registry decides which tenants are open.
package registry

import (
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
)

// Registry holds the tenants of one server.
type Registry = tenant.Registry

// Config says what a Registry's tenants hold, and how many may be open.
type Config = tenant.Config

// New returns a registry of the tenants in backend, which must be closed.
func New(backend store.Backend, config Config) *Registry { return tenant.NewRegistry(backend, config) }
