package tenant

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Revert says which writes to take back.
type Revert struct {
	// Run is empty for every write at or after Since.
	Run   string
	Since time.Time
	// Force also takes back the records that other writes have changed since.
	Force  bool
	DryRun bool
	// TimeKey, unless it is empty, is the metadata key by which unused documents expire.
	// A restored document counts as used now, or it could be erased at once.
	TimeKey string
}

// errNeedsMemory means that a revert's plan has outgrown its reservation.
var errNeedsMemory = errors.New("the revert needs more memory")

// A reverter plans one revert, and may be asked to do so several times.
type reverter struct {
	request request
	revert  Revert
	options WriteOptions

	// needed is the memory that the last plan took, as far as it got.
	needed int64
	reply  wire.Reverted
}

// Revert takes writes back, in one write of a run of its own. It may return ErrRunNotFound.
// The Origin of its options may name that run.
func (w Writer) Revert(
	ctx context.Context, revert Revert, options WriteOptions,
) (reply wire.Reverted, isReplayed bool, err error) {
	origin := *cmp.Or(options.Origin, &Origin{})
	if origin.Run.ID != "" && origin.Run.ID == revert.Run {
		return reply, false, record.Invalidf("a run cannot revert itself; give the revert another id, or none")
	}
	origin.History = store.KeepOld
	origin.Run.ID = cmp.Or(origin.Run.ID, strings.ToLower(rand.Text()))
	origin.Run.Name = cmp.Or(origin.Run.Name, "revert")
	options.Origin = &origin

	r := &reverter{request: w.request, revert: revert, options: options}
	result, err := r.runWithEnoughMemory(ctx)
	if err != nil {
		return reply, false, err
	}
	reply = r.reply
	if result.Replayed {
		// The skipped records are those of the new plan. Their ids could not be saved, as a delete must erase them.
		reply = wire.Reverted{}
		err = json.Unmarshal(result.Reply, &reply)
		reply.SkippedRecords = r.reply.SkippedRecords
	}
	if reply.Run != "" {
		reply.Revertible = result.Revertible
	}
	return reply, result.Replayed, err
}

// runWithEnoughMemory reserves little at first, since most reverts are small, and starts again with more if that runs
// out. So a revert never waits for memory while it keeps other writes out.
func (r *reverter) runWithEnoughMemory(ctx context.Context) (Result, error) {
	const usualBytes, growth = 4 * journalPageBytes, 4
	memory := r.request.reply
	for bytes := min(usualBytes, memory.Share()); ; {
		if err := memory.Set(ctx, bytes); err != nil {
			return Result{}, err
		}
		result, err := r.run(ctx)
		switch {
		case errors.Is(err, store.ErrConflict): // the database has ended the lock, and another replica has written
		case !errors.Is(err, errNeedsMemory):
			return result, err
		case r.needed <= memory.Share():
			bytes = min(max(growth*bytes, r.needed), memory.Share())
		case r.needed <= memory.Largest():
			bytes = memory.Largest()
		default:
			return Result{}, fmt.Errorf(
				"%w: this revert takes more than the %d MiB that this server's memory limit allows at once; "+
					"revert fewer writes at a time, newest first, or raise the limit",
				record.ErrTooLarge, memory.Largest()>>20)
		}
	}
}

func (r *reverter) run(ctx context.Context) (Result, error) {
	makeBatch := func(o *Open) (store.Batch, error) { return r.makeBatch(ctx, o) }
	if r.revert.DryRun {
		return Result{}, r.request.use(ctx, func(o *Open) error {
			_, err := makeBatch(o)
			return err
		})
	}
	return r.request.write(ctx, r.options, writePlan{makeBatch: makeBatch, isConditional: true, makesNoStore: true})
}

// makeBatch also sets the reply.
func (r *reverter) makeBatch(ctx context.Context, o *Open) (store.Batch, error) {
	r.needed = 0
	r.reply = wire.Reverted{}
	var plan history.RevertPlan
	err := o.viewHistory(ctx, r.options.KeepHistory, func(view history.View) (err error) {
		plan, err = view.PlanRevert(ctx, history.RevertOptions{
			Run: r.revert.Run, Since: r.revert.Since, Force: r.revert.Force, Reserve: r.take,
		})
		return err
	})
	if err != nil {
		return store.Batch{}, err
	}
	if err := r.take(commitBytes(plan.Batch)); err != nil {
		return store.Batch{}, err
	}
	if r.revert.TimeKey != "" {
		if err := markUsed(ctx, plan.Batch.Puts, r.revert.TimeKey, time.Now()); err != nil {
			return store.Batch{}, err
		}
	}
	r.reply = plan.Reply
	for i := range r.reply.SkippedRecords {
		if skipped := &r.reply.SkippedRecords[i]; skipped.Kind == wire.KindNote {
			skipped.ID = noteID(plan.SkippedNumbers[i])
		}
	}
	if r.revert.DryRun {
		r.reply.DryRun = true
		return plan.Batch, r.checkQuota(ctx, o, plan.Batch)
	}
	if plan.Batch.KeyCount() > 0 {
		r.reply.Run = r.options.Origin.Run.ID
	}
	counts := r.reply
	counts.SkippedRecords = nil
	return plan.Batch, r.options.saveReply(counts)
}

// take accounts for memory that the plan has begun to use.
func (r *reverter) take(bytes int64) error {
	r.needed += bytes
	if r.needed > r.request.reply.Bytes() {
		return errNeedsMemory
	}
	return nil
}

// commitBytes is what committing a batch takes, beside the batch itself.
func commitBytes(batch store.Batch) int64 {
	const perKey = 96
	bytes := perKey * int64(batch.KeyCount())
	for _, put := range batch.Puts {
		bytes += put.Size()
	}
	return bytes
}

// checkQuota tells a dry run what the commit would find. It leaves out the journal's own overhead.
func (r *reverter) checkQuota(ctx context.Context, o *Open, batch store.Batch) error {
	quota := r.options.Quota
	if quota == (Quota{}) {
		return nil
	}
	before, err := r.request.usage(ctx)
	if err != nil {
		return err
	}
	superseded, err := storedBytes(ctx, o, batch.Keys())
	if err != nil {
		return err
	}
	after := Usage{
		Records: before.Records + r.reply.Added - r.reply.Removed,
		Bytes:   before.Bytes + usageOf(batch.Puts).Bytes - superseded,
	}
	if quota.Bytes > 0 && superseded > max(0, quota.Bytes-after.Bytes) {
		r.reply.Revertible = false
	}
	return quota.Check(before, after)
}

// storedBytes is the size of the records that have these keys. The index does not know notes by id.
func storedBytes(ctx context.Context, o *Open, keys iter.Seq[record.Key]) (bytes int64, err error) {
	var notes []record.Key
	_, err = o.follower.readLatest(ctx, func(x *index.Index) {
		for key := range keys {
			if key.Kind == record.Note {
				notes = append(notes, key)
			} else if ref, isStored := x.Documents().ByID(key.ID); isStored {
				bytes += int64(ref.Size)
			}
		}
	})
	if err != nil {
		return 0, err
	}
	for part := range slices.Chunk(notes, journalPageBytes/record.MaxNoteTextBytes) {
		if err := fair.Yield(ctx); err != nil {
			return 0, err
		}
		found, err := o.store.fetch(ctx, part, false)
		if err != nil {
			return 0, err
		}
		bytes += usageOf(found).Bytes
	}
	return bytes, nil
}

// markUsed moves forward the timestamp that each document has under a key. It keeps the timestamp's form, with or
// without a zone, since the document's writer must be able to read it.
func markUsed(ctx context.Context, puts []record.Record, key string, now time.Time) error {
	now = now.UTC().Truncate(time.Second).Add(time.Second)
	for i, put := range puts {
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		old, hasOne := timestampsOf(put.Metadata)[key]
		if used, _ := filter.ParseTimestamp(old); put.Kind != record.Document || !hasOne || used.After(now) {
			continue
		}
		layout := "2006-01-02T15:04:05"
		if strings.ContainsAny(old[min(len(old), len(time.DateOnly)):], "Zz+-") {
			layout = time.RFC3339
		}
		set, err := json.Marshal(map[string]string{key: now.Format(layout)})
		if err != nil {
			return err
		}
		if marked := filter.Patch(put.Metadata, set, nil); record.ValidateMetadata(marked) == nil {
			puts[i].Metadata = marked
		}
	}
	return nil
}
