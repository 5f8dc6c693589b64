package tenant

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A writer takes one request's batch from its plan to its commit.
type writer struct {
	*resident
	terms WriteOptions
	plan  func(*resident) (store.Batch, error)
	// growth is what the last plan would add to the index, and reserved the memory that is held for that.
	growth, reserved int64
	result           Result
}

// write commits the batch that plan makes. If that depends on what is stored, it must run alone.
func (t Tenant) write(ctx context.Context, terms WriteOptions, alone bool, plan func(*resident) (store.Batch, error)) (result Result, err error) {
	err = t.use(ctx, func(r *resident) error {
		if err := r.awaitCheck(ctx); err != nil {
			return err
		}
		w := writer{resident: r, terms: terms, plan: plan}
		lock, run := r.writes.RLocker(), w.withOthers
		if alone {
			lock, run = &r.writes, w.alone
		}
		lock.Lock()
		defer lock.Unlock()
		defer func() { r.registry.refund(r, forWrites, w.reserved) }()
		err := run(ctx)
		result = w.result
		return err
	})
	return result, err
}

func (w *writer) withOthers(ctx context.Context) error {
	batch, err := w.prepare(ctx)
	if err == nil {
		err = w.awaitMemory(ctx)
	}
	opened, _ := w.current()
	return w.finish(ctx, opened, batch, err)
}

// alone never waits for memory while it holds the store. The tenants that would have to close
// might be waiting for the database connection that the hold has.
func (w *writer) alone(ctx context.Context) error {
	impatient, giveUp := context.WithCancel(ctx)
	giveUp()
	for {
		var lacksMemory bool
		err := w.holding(ctx, func(hold store.WriteLock) error {
			batch, err := w.prepare(ctx)
			if lacksMemory = err == nil && w.reserve(impatient) != nil; lacksMemory {
				return nil
			}
			return w.finish(ctx, hold, batch, err)
		})
		if !lacksMemory {
			return err
		} else if err := w.awaitMemory(ctx); err != nil {
			opened, _ := w.current()
			return w.replayOr(ctx, opened, err)
		}
	}
}

func (w *writer) prepare(ctx context.Context) (store.Batch, error) {
	batch, err := w.plan(w.resident)
	if err != nil {
		return batch, err
	}
	batch.Quota, batch.Idempotency = w.terms.Quota, w.terms.Idempotency
	w.growth, err = w.growthOf(ctx, batch)
	return batch, err
}

// growthOf is the most that a batch can add to the tenant's charge.
func (r *resident) growthOf(ctx context.Context, batch store.Batch) (growth int64, err error) {
	written := slices.Clip(batch.Puts)
	for _, patch := range batch.Patches {
		written = append(written, record.Record{Key: patch.Key, Metadata: patch.Metadata})
	}
	opened, _, err := r.view(ctx, func(x *index.Index) { growth = x.Growth(written) })
	for _, note := range batch.Inserts {
		growth += index.NoteGrowth(note)
	}
	if opened == nil && growth > 0 {
		growth += storeFootprint
	}
	return growth, err
}

// reserve never refuses or delays a batch that adds nothing to the index, such as a delete.
func (w *writer) reserve(ctx context.Context) error {
	if w.growth <= w.reserved {
		return nil
	}
	// A write that waited for more while it held some could be waiting for itself.
	w.registry.refund(w.resident, forWrites, w.reserved)
	w.reserved = 0
	err := w.registry.reserve(ctx, w.resident, forWrites, w.growth)
	if err == nil {
		w.reserved = w.growth
	}
	return err
}

func (w *writer) awaitMemory(ctx context.Context) error {
	err := w.reserve(ctx)
	if errors.Is(err, record.ErrMemoryFull) {
		w.dropKeywords(&w.words.keywords)
		w.dropKeywords(&w.noteWords.keywords)
		err = w.reserve(ctx)
	}
	return err
}

// finish takes a nil via if there was no store when the batch was planned.
func (w *writer) finish(ctx context.Context, via store.Committer, batch store.Batch, refusal error) (err error) {
	if refusal != nil {
		return w.replayOr(ctx, via, refusal)
	} else if via == nil {
		return w.createFor(ctx, batch)
	}
	if w.result, err = via.Commit(ctx, batch); err == nil {
		// The write has taken effect, so it must not fail or start again. The next read meets any error.
		_ = w.catchUp(context.WithoutCancel(ctx), false)
	}
	return err
}

// replayOr answers a retry as before, even if the same write would now be refused.
func (w *writer) replayOr(ctx context.Context, via store.Committer, refusal error) error {
	if via == nil || w.terms.Idempotency == nil {
		return refusal
	}
	opened, _ := w.current()
	if known, err := opened.Replay(ctx, *w.terms.Idempotency); err != nil || !known.Replayed {
		return cmp.Or(err, refusal)
	}
	// Only a commit waits until the first one has reached the database's standbys. This one leaves no receipt that lasts.
	result, err := via.Commit(ctx, store.Batch{Idempotency: &IdempotencyRecord{Key: w.terms.Idempotency.Key, Digest: w.terms.Idempotency.Digest}})
	if w.result = result; err != nil || result.Replayed {
		return err
	}
	return refusal
}

// createFor makes the store if the batch needs one. The write then starts again, as another replica may have been first.
func (r *resident) createFor(ctx context.Context, batch store.Batch) error {
	if opened, _ := r.current(); opened != nil {
		return errReopen
	}
	// A write that is refused should not leave an empty store.
	added := usageOf(slices.Concat(batch.Puts, batch.Inserts))
	if err := batch.Quota.Check(store.Usage{}, added); err != nil || (added.Records == 0 && batch.Idempotency == nil) {
		return err
	}
	return cmp.Or(r.catchUp(ctx, true), errReopen)
}

func usageOf(puts []record.Record) (usage store.Usage) {
	sizes := map[record.Key]int64{}
	for _, put := range puts {
		usage.Bytes += put.Size() - sizes[put.Key]
		sizes[put.Key] = put.Size()
	}
	usage.Records = int64(len(sizes))
	return usage
}
