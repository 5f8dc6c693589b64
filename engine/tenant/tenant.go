package tenant

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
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
	// Summary describes some documents.
	Summary = index.Summary
)

// These are the store's, likewise.
type (
	// Quota bounds what a tenant holds.
	Quota = store.Quota
	// IdempotencyRecord makes a write safe to send again.
	IdempotencyRecord = store.IdempotencyRecord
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

// KeepReplaced is how long a replaced store can be reinstated.
const KeepReplaced = store.KeepReplaced

// ErrNoStore means that the store that was asked for does not exist.
var ErrNoStore = store.ErrNotExist

// Tenant is one request's access to an isolated set of records.
type Tenant struct {
	// authorize, if set, is asked whether a request may go on each time that it is about to use a store,
	// since the tenant may have been erased, here or by another replica, while the request was arriving.
	authorize func() error

	registry *Registry
	id       string
	// reply is made to cover the records that a method fetches. The caller releases it.
	reply *budget.Reservation
}

// Tenant returns access to the tenant with this id, for one goroutine.
func (g *Registry) Tenant(id string, reply *budget.Reservation, authorize func() error) Tenant {
	return Tenant{registry: g, id: id, reply: reply, authorize: authorize}
}

// Usage returns what the tenant holds, without loading it.
func (t Tenant) Usage(ctx context.Context) (Usage, error) { return t.registry.Usage(ctx, t.id) }

func (t Tenant) reauthorize() error {
	if t.authorize == nil {
		return nil
	}
	return t.authorize()
}

// A choice is some records of one kind, picked at one version of a store.
type choice struct {
	kind    record.Kind
	refs    []index.Ref
	store   store.Store
	version store.Version
}

func (r *resident) choose(ctx context.Context, pick func(*index.Index) []index.Ref) (c choice, err error) {
	c.kind = record.Document
	c.store, c.version, err = r.view(ctx, func(x *index.Index) { c.refs = pick(x) })
	return c, err
}

// read fetches the records that choose picks, as they were when it picked them.
func (t Tenant) read(ctx context.Context, include Include, choose func(*resident) (choice, error)) (records []record.Record, err error) {
	err = t.use(ctx, func(r *resident) error {
		chosen, err := choose(r)
		if err == nil {
			records, err = t.fetch(ctx, chosen, include, 0)
		}
		if errors.Is(err, store.ErrConflict) {
			t.reply.Release() // a patch that has the lock may be waiting for this memory
			r.writes.Lock()
			defer r.writes.Unlock()
			return r.holding(ctx, func(store.WriteLock) (err error) {
				records, err = t.readAlone(ctx, include, 0, func() (choice, error) { return choose(r) })
				return err
			})
		}
		return err
	})
	return records, err
}

// readAlone runs within holding, so it is overtaken only if it outlasts its hold on the store.
func (t Tenant) readAlone(ctx context.Context, include Include, extra int64, choose func() (choice, error)) ([]record.Record, error) {
	for last := store.Version(-1); ; {
		chosen, err := choose()
		var records []record.Record
		if err == nil {
			records, err = t.fetch(ctx, chosen, include, extra)
		}
		if !errors.Is(err, store.ErrConflict) {
			return records, err
		} else if chosen.version == last {
			return nil, fmt.Errorf("%w: records have gone missing", record.ErrDamaged)
		}
		last = chosen.version
	}
}

func documentKey(id string) record.Key { return record.Key{Kind: record.Document, ID: id} }

func (c choice) keys() []record.Key {
	keys := make([]record.Key, len(c.refs))
	for i, ref := range c.refs {
		keys[i] = record.Key{Kind: c.kind, ID: ref.ID}
	}
	return keys
}
