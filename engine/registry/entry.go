package registry

import (
	"container/list"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/tenant"
)

// An entry is one tenant in the openSet. It is loading, then open, then closing. The tenant's
// next entry is made only once this one has closed, so a store is never open twice for requests.
type entry struct {
	set     *openSet
	id      string
	tenant  *tenant.Open
	locks   *tenant.WriteLocks
	charges budget.Charges
	// sequence is higher for an entry that was made later.
	sequence int64

	// Each of these channels is closed when the entry reaches that state.
	loaded, closing, closed chan struct{}
	// served is closed by markServed, once a request has been given the loaded tenant.
	served     chan struct{}
	markServed func()
	// loadErr may be read once loaded is closed.
	loadErr error

	// The set's lock guards the rest.

	// refs counts the requests that use the tenant, and its load. The store stays open until it is 0.
	refs int
	// loadRefs counts two of those until they end: the load, and the request that began it.
	loadRefs int
	lastUsed time.Time
	// place is in the evictionOrder's list for class. It is nil unless the entry is open with no references.
	place *list.Element
	class int
	// isClosing makes new requests wait for the next entry.
	isClosing bool
	// whileClosed, if set, erases or swaps the store after it has been closed.
	whileClosed func()
}

// hasStore is false for a tenant that has no store, failed to load, or has yet to load anything.
func (e *entry) hasStore() bool { return e.charges.Total() > 0 }

// BeginClose implements tenant.Owner.
func (e *entry) BeginClose() { e.set.requestClose(e) }

// MakeRoom implements tenant.Owner.
func (e *entry) MakeRoom(bytes int64) { e.set.makeRoom(e, bytes) }

// Refuse implements tenant.Owner.
func (e *entry) Refuse(cause error) { e.set.setRefusal(e.id, cause) }
