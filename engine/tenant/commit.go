package tenant

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// WriteOptions are the conditions of a write.
type WriteOptions struct {
	Quota Quota
	// Idempotency may be nil.
	Idempotency *IdempotencyRecord
	// Origin is nil for a write that no run lists and no revert takes back. If it has no time, it gets the commit's.
	Origin *Origin
	// KeepHistory is how long the tenant keeps what a write supersedes.
	KeepHistory time.Duration
}

// keepsOld reports whether what the write deletes is to become history, and not to be erased.
func (o WriteOptions) keepsOld() bool { return o.Origin != nil && o.Origin.History == store.KeepOld }

// saveReply has a retry of the write given this reply, as its Result's. It must hold nothing of a record.
func (o WriteOptions) saveReply(reply any) (err error) {
	if o.Idempotency != nil {
		o.Idempotency.Reply, err = json.Marshal(reply)
	}
	return err
}

// An inDoubtError is a commit's error that does not say whether the batch has taken effect.
type inDoubtError struct{ error }

func (e inDoubtError) Unwrap() error { return e.error }

// IsInDoubt reports whether a write that has failed with this error may have taken effect.
func IsInDoubt(err error) bool { return errors.As(err, new(inDoubtError)) }

// A writePlan makes the batch for one request. It may be asked more than once.
type writePlan struct {
	// reserve, if it is set, waits for the memory that making the batch takes.
	reserve   func(*Open) error
	makeBatch func(*Open) (store.Batch, error)
	// isConditional means that the batch depends on what is stored, so no other write may come before its commit.
	isConditional bool
	// makesNoStore means that a tenant with no store gets none, even for an idempotency record.
	makesNoStore bool
	// findCopies, if it is set, returns more keys to erase from the replaced stores and from history.
	findCopies func(*Open) ([]record.Key, error)
	// isTouch, if it is set, says whether the last batch only sets timestamps. Such a batch gets no Origin.
	isTouch func() bool
}

// A writeOutcome is the answer to a write that has got as far as its commit, or that needed none.
type writeOutcome struct {
	result Result
	// err is the store's. The batch may have taken effect even so, and so it must not be sent again.
	err error
	// needsNewPlan means that nothing was written, because the store has appeared since the batch was planned.
	needsNewPlan bool
}

// A writeAttempt takes one request's batch from its plan to its commit, on one open tenant.
// When one of its steps returns an error, nothing has been written.
type writeAttempt struct {
	tenant  *Open
	options WriteOptions
	plan    writePlan
	copies  []record.Key
	// reserved is the memory that is held for what the batch may add to the index.
	reserved int64
}

func (w *writeAttempt) run(ctx context.Context) (outcome writeOutcome, err error) {
	if err := w.tenant.maintenance.awaitVerified(ctx); err != nil {
		return writeOutcome{}, err
	}
	// These can take long, so they come before any lock.
	if w.plan.reserve != nil {
		if err := w.plan.reserve(w.tenant); err != nil {
			return writeOutcome{}, err
		}
	}
	if w.plan.findCopies != nil {
		w.copies, err = w.plan.findCopies(w.tenant)
		if err != nil {
			return writeOutcome{}, err
		}
	}
	if w.plan.isConditional {
		err = w.tenant.locks.withExclusiveWrites(ctx, func() error {
			outcome, err = w.runConditional(ctx)
			return err
		})
	} else {
		err = w.tenant.locks.WithSharedWrites(ctx, func() error {
			outcome, err = w.runUnconditional(ctx)
			return err
		})
	}
	w.tenant.memory.makeRoomIfOver() // nothing was reserved for the keywords
	return outcome, err
}

func (w *writeAttempt) runUnconditional(ctx context.Context) (writeOutcome, error) {
	defer w.releaseMemory()
	batch, growth, err := w.prepare(ctx)
	if err == nil {
		err = w.awaitMemory(ctx, growth)
	}
	switch {
	case err != nil:
		return w.replayOr(ctx, nil, err)
	case !w.tenant.store.exists():
		return w.createStore(ctx, batch)
	}
	return w.commit(ctx, nil, batch)
}

func (w *writeAttempt) runConditional(ctx context.Context) (writeOutcome, error) {
	defer w.releaseMemory()
	// The write never waits for memory while it has the store's lock. The tenants that must close to make
	// room might be waiting for the database connection that the lock uses. So it unlocks, waits, and plans again.
	for {
		var outcome writeOutcome
		var neededMemory int64
		err := w.tenant.withStoreLock(ctx, func(lock store.WriteLock) (err error) {
			outcome, neededMemory, err = w.runLocked(ctx, lock)
			return err
		})
		if neededMemory == 0 {
			return outcome, err
		}
		if err := w.awaitMemory(ctx, neededMemory); err != nil {
			return w.replayOr(ctx, nil, err)
		}
	}
}

// runLocked takes a nil lock if there is no store. If the batch needs memory that
// it cannot have at once, runLocked does nothing, and returns how much.
func (w *writeAttempt) runLocked(
	ctx context.Context, lock store.WriteLock,
) (outcome writeOutcome, neededMemory int64, err error) {
	batch, growth, err := w.prepare(ctx)
	switch {
	case err != nil:
		outcome, err = w.replayOr(ctx, lock, err)
	case !w.tryReserve(growth):
		neededMemory = growth
	case lock == nil:
		outcome, err = w.createStore(ctx, batch)
	default:
		outcome, err = w.commit(ctx, lock, batch)
	}
	return outcome, neededMemory, err
}

// prepare returns the batch, and the most that it can add to the tenant's memory.
func (w *writeAttempt) prepare(ctx context.Context) (batch store.Batch, growth int64, err error) {
	batch, err = w.plan.makeBatch(w.tenant)
	if err != nil {
		return batch, 0, err
	}
	batch.Purges = append(batch.Purges, w.copies...)
	batch.Quota = w.options.Quota
	batch.Idempotency = w.options.Idempotency
	batch.KeepHistory = w.options.KeepHistory
	if w.options.Origin != nil && (w.plan.isTouch == nil || !w.plan.isTouch()) {
		batch.Origin = new(*w.options.Origin)
		if batch.Origin.Time.IsZero() {
			batch.Origin.Time = time.Now()
		}
	}
	growth, err = w.tenant.growthOf(ctx, batch)
	return batch, growth, err
}

// tryReserve makes the reservation cover growth, if that needs no wait. A batch that adds
// nothing to the index, such as a delete, always succeeds.
func (w *writeAttempt) tryReserve(growth int64) bool {
	if growth <= w.reserved {
		return true
	}
	// A write that went on to wait for more while it held some could be waiting for itself.
	w.releaseMemory()
	if !w.tenant.memory.tryReserve(budget.ForWrites, growth) {
		return false
	}
	w.reserved = growth
	return true
}

// awaitMemory makes the reservation cover growth. If the tenant is full, its keywords give way.
func (w *writeAttempt) awaitMemory(ctx context.Context, growth int64) error {
	if w.tryReserve(growth) {
		return nil
	}
	err := w.tenant.memory.reserve(ctx, budget.ForWrites, growth)
	if errors.Is(err, record.ErrMemoryFull) {
		w.tenant.follower.dropKeywords()
		err = w.tenant.memory.reserve(ctx, budget.ForWrites, growth)
	}
	if err == nil {
		w.reserved = growth
	}
	return err
}

func (w *writeAttempt) releaseMemory() {
	w.tenant.memory.release(budget.ForWrites, w.reserved)
	w.reserved = 0
}

// commit goes through the lock, unless that is nil.
func (w *writeAttempt) commit(ctx context.Context, lock store.WriteLock, batch store.Batch) (writeOutcome, error) {
	// This also keeps a batch from its commit if one of its selections has stopped early.
	if err := fair.Yield(ctx); err != nil {
		return writeOutcome{}, err
	}
	outcome, err := w.tenant.store.commit(ctx, lock, batch)
	if err == nil && outcome.err == nil {
		// The index grows now, while the memory is reserved. The write has taken effect, so
		// it must not fail or start again. The next read meets any error.
		_ = w.tenant.follower.catchUp(context.WithoutCancel(ctx))
	}
	return outcome, err
}

// replayOr gives a retry the answer that it had before, even if the same write would now be refused.
// To any other write it returns the refusal.
func (w *writeAttempt) replayOr(ctx context.Context, lock store.WriteLock, refusal error) (writeOutcome, error) {
	idempotency := w.options.Idempotency
	if idempotency == nil || !w.tenant.store.exists() {
		return writeOutcome{}, refusal
	}
	known, err := w.tenant.store.replay(ctx, *idempotency)
	if err != nil {
		return writeOutcome{}, err
	}
	if !known.Replayed {
		return writeOutcome{}, refusal
	}
	// Only a commit waits until the first one has reached the database's standbys.
	// This one is empty, and its idempotency record has already expired.
	expired := &IdempotencyRecord{Key: idempotency.Key, Digest: idempotency.Digest}
	outcome, err := w.tenant.store.commit(ctx, lock, store.Batch{Idempotency: expired})
	if err != nil || outcome.err != nil || outcome.result.Replayed {
		return outcome, err
	}
	return writeOutcome{}, refusal
}

// createStore is for a batch that was planned when there was no store. It makes one if the batch needs it.
func (w *writeAttempt) createStore(ctx context.Context, batch store.Batch) (writeOutcome, error) {
	if w.tenant.store.exists() {
		return writeOutcome{needsNewPlan: true}, nil
	}
	// A write that is refused, or that stores nothing, should not leave an empty store.
	added := usageOf(slices.Concat(batch.Puts, batch.Inserts))
	if err := batch.Quota.Check(Usage{}, added); err != nil {
		return writeOutcome{}, err
	}
	if added.Records == 0 && (batch.Idempotency == nil || w.plan.makesNoStore) {
		return writeOutcome{}, nil
	}
	_, err := w.tenant.follower.openStore(ctx, true)
	return writeOutcome{needsNewPlan: true}, err
}

// usageOf counts only the last record with each key.
func usageOf(puts []record.Record) (usage Usage) {
	sizes := map[record.Key]int64{}
	for _, put := range puts {
		usage.Bytes += put.Size() - sizes[put.Key]
		sizes[put.Key] = put.Size()
	}
	usage.Records = int64(len(sizes))
	return usage
}
