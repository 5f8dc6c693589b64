package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A request has the three ways to use an open tenant, on which the parts of Tenant are built: query, read and write.
type request struct {
	registry  Registry
	resources *Resources
	id        string
	// reply is set to cover the records that the request fetches. The caller releases it.
	reply *budget.Reservation
	// authorize may be nil.
	authorize func() error
}

func (r request) reauthorize() error {
	if r.authorize == nil {
		return nil
	}
	return r.authorize()
}

// use runs work on the open tenant. If work returns an error, it must have changed nothing.
func (r request) use(ctx context.Context, work func(*Open) error) error {
	for {
		needsReopen, err := r.useOnce(ctx, work)
		// The client need not know that the tenant was evicted, or its store swapped, in the middle of its
		// request. The tenant is already closing, so the next round waits for that and loads it again.
		if !needsReopen {
			return err
		}
	}
}

func (r request) useOnce(ctx context.Context, work func(*Open) error) (needsReopen bool, err error) {
	lease, err := r.registry.Acquire(ctx, r.id)
	if err != nil {
		return false, err
	}
	defer r.registry.Release(lease)
	lease.Tenant.view.awaitReadable(ctx)
	if err := fair.Yield(ctx); err != nil {
		return false, err
	}
	if err := r.reauthorize(); err != nil {
		return false, err
	}
	err = work(lease.Tenant)
	return err != nil && lease.Tenant.NeedsReopen(), err
}

// query calls look on an index that has every acknowledged write. It is for answers that need no record.
func (r request) query(ctx context.Context, look func(*index.Index)) error {
	return r.use(ctx, func(o *Open) error {
		_, err := o.follower.readLatest(ctx, look)
		return err
	})
}

// read fetches the records that choose picks, as they were when it picked them.
func (r request) read(ctx context.Context, include Include, choose chooser) (records []record.Record, err error) {
	f := r.fetcher(include)
	err = r.use(ctx, func(o *Open) error {
		found, err := f.chooseAndFetch(ctx, o, choose)
		if err != nil || !found.hasConflict {
			records = found.records
			return err
		}
		// A write has changed a chosen record. Further attempts could all conflict too, so this one
		// locks writes out. A patch that has that lock may be waiting for the memory that is released here.
		r.reply.Release()
		return o.locks.withExclusiveWrites(ctx, func() error {
			return o.withStoreLock(ctx, func(store.WriteLock) error {
				records, err = f.chooseAndFetchLocked(ctx, o, choose)
				return err
			})
		})
	})
	return records, err
}

// readPicked is read for records that one look at the index can pick.
func (r request) readPicked(
	ctx context.Context, kind record.Kind, include Include, pick func(*index.Index) []index.Ref,
) ([]record.Record, error) {
	return r.read(ctx, include, func(o *Open) (chosen choice, err error) {
		var touches map[string][]record.Touch
		// The touches are of the same moment as the pick, which may have sorted or filtered by them.
		chosen, err = o.choose(ctx, kind, func(x *index.Index) []index.Ref {
			refs := pick(x)
			touches = x.Documents().TouchesOf(refs)
			return refs
		})
		chosen.touches = touches
		return chosen, err
	})
}

func (r request) fetcher(include Include) fetcher {
	return fetcher{include: include, reply: r.reply, vectorBytes: vectorBytes(r.resources.Space)}
}

// write commits the batch that a plan makes, and returns once it is durable.
func (r request) write(ctx context.Context, options WriteOptions, plan writePlan) (Result, error) {
	for {
		var outcome writeOutcome
		err := r.use(ctx, func(o *Open) (err error) {
			attempt := writeAttempt{tenant: o, options: options, plan: plan}
			outcome, err = attempt.run(ctx)
			return err
		})
		if err != nil {
			return Result{}, err
		}
		// A plan that saw no store is void once there is one.
		// Another replica may have made that store first, and written to it.
		if !outcome.needsNewPlan {
			return outcome.result, outcome.err
		}
	}
}

// usage needs no open tenant.
func (r request) usage(ctx context.Context) (Usage, error) {
	return r.resources.Backend.Usage(ctx, r.id, r.resources.Space)
}
