package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/store"
)

// These are the index's, under names that the protocols may use.
type (
	// Selection picks documents by filter and id.
	Selection = index.Selection
	// Listing asks for one page of documents.
	Listing = index.Listing
	// Sort orders a listing by a metadata key.
	Sort = index.Sort
	// Position is a place in a listing.
	Position = index.Position
	// Query asks for the documents nearest to a vector.
	Query = index.Query
	// Hit is a place in the ranking of a search.
	Hit = index.Hit
	// Aggregation asks about the metadata of some documents.
	Aggregation = index.Aggregation
	// Parent is a place among the paths under a metadata key.
	Parent = index.Parent
	// Summary describes some documents.
	Summary = index.Summary
)

// These are the store's, likewise.
type (
	// Quota bounds what a tenant holds.
	Quota = store.Quota
	// IdempotencyRecord makes a write safe to send again.
	IdempotencyRecord = store.IdempotencyRecord
	// Origin says who makes a write.
	Origin = store.Origin
	// RunLabel is what a client says of a run.
	RunLabel = store.RunLabel
	// Result describes a write.
	Result = store.Result
	// Space says which vectors a tenant holds.
	Space = store.Space
	// Usage is what a quota bounds.
	Usage = store.Usage
	// Swap describes the store that a tenant has been given.
	Swap = store.Swap
	// Replaced is a store that has been set aside.
	Replaced = store.Replaced
)

// KeepReplaced is how long a replaced store can be restored.
const KeepReplaced = store.KeepReplaced

// ErrNoStore means that the store that was asked for does not exist.
var ErrNoStore = store.ErrNotExist

// Registry is what a request needs from package registry.
type Registry interface {
	// Acquire returns a tenant once it has loaded, and keeps it open until Release.
	Acquire(ctx context.Context, id string) (Lease, error)
	Release(Lease)
	// BeginTransfer waits until nothing else in this process copies, swaps or erases the tenant's store, and there is
	// memory for a transfer. It returns ErrTransferBusy if that takes too long. The context that it returns ends, with
	// a cause, if the transfer must give way to an erasure or to another transfer.
	BeginTransfer(ctx context.Context, id string) (context.Context, Transfer, error)
	// WhileClosed runs work once the tenant's requests have ended and its store is closed. New
	// requests wait meanwhile. The caller must have begun a transfer.
	WhileClosed(id string, work func() error) error
}

// Transfer is a turn to copy or swap a tenant's store, with a slot of the memory for that. It must be ended.
type Transfer interface {
	// AwaitClient runs move, which sends or receives some bytes. A transfer whose client is slow may have to give way.
	AwaitClient(move func() (bytes int64))
	// Detach is for an export that has read its store, and is only sending. It frees the slot, and lets the tenant's
	// next transfer begin, unless an earlier export is still detached. An erasure stops it even so.
	Detach()
	End()
}

// Lease keeps a tenant open.
type Lease struct {
	Tenant *Open
	// StartedLoad means that the tenant was opened for this lease, which protects it from most evictions.
	StartedLoad bool
}

// Tenant is one request's access to an isolated set of records. Its methods are those of its parts.
type Tenant struct {
	Reader
	Searcher
	Recaller
	Writer
	Toucher
	Notes
	Runs
	Transfers
}

// New returns access to a tenant, for one goroutine. Registry.Tenant of package registry explains the arguments.
func New(registry Registry, resources *Resources, id string, reply *budget.Reservation, authorize func() error) Tenant {
	r := request{registry: registry, resources: resources, id: id, reply: reply, authorize: authorize}
	return Tenant{Reader{r}, Searcher{r}, Recaller{r}, Writer{r}, Toucher{r}, Notes{r}, Runs{r}, Transfers{r}}
}
