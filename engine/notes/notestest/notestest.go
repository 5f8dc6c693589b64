// Package notestest opens notes on a real store, in the test's own process.
package notestest

import (
	"log/slog"
	"testing"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/test/bothstores"
)

// Tenant is the one that Open opens.
const Tenant = "acme"

// Space is that of its store.
var Space = store.Space{Dimension: 1}

// Backend returns one with no stores, of the kind that bothstores.Main has come to.
func Backend(t *testing.T) store.Backend {
	return bothstores.Backend(t, t.TempDir(), slog.Default())
}

// Open returns a service with a registry of its own. Several on one backend are like replicas.
func Open(t *testing.T, backend store.Backend, memory int64) notes.Service {
	registry := registry.New(backend, registry.Config{Space: Space, Memory: memory, Log: slog.Default()})
	t.Cleanup(registry.Close)
	const replies = 8 << 20
	return notes.Service{Tenant: registry.Tenant(Tenant, budget.NewPool(replies, 0).Account().Reservation(), nil)}
}
