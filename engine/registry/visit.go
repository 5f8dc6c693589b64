package registry

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/tenant"
)

var errNoVisit = fmt.Errorf("%w: the tenant's store is being swapped, erased or visited", record.ErrBusy)

// A visit is background work on a tenant's store that needs no index.
type visit struct {
	locks *tenant.WriteLocks
	stop  context.CancelFunc
	// ended is closed once the visit has closed the store.
	ended chan struct{}
}

// Visit runs work on a tenant's store, in that tenant's turns on the cores. It loads nothing, evicts nothing, and
// does not count as a use of the tenant. If the tenant is open, it follows the commits as it does another replica's.
//
// The work must commit under the locks, and stop with its context, which ends before the store is swapped or erased.
func (r *Registry) Visit(
	ctx context.Context, id string, work func(context.Context, store.Store, *tenant.WriteLocks) error,
) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(r.open.running, stop)()
	locks, err := r.open.beginVisit(id, stop)
	if err != nil {
		return err
	}
	defer r.open.endVisit(id)
	ctx, end := fair.Begin(ctx, id)
	defer end()
	// The guard is for requests. It would take a store that has just been erased for a lost one.
	opened, err := r.backend.Backend.Open(ctx, id, r.resources.Space, false)
	if err != nil {
		return err
	}
	err = work(ctx, opened, locks)
	return errors.Join(err, opened.Close())
}
