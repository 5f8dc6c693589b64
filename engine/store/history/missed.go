package history

import (
	"context"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// MissedCommit is a commit that was made without the journal.
type MissedCommit struct {
	Time time.Time
	// Deleted holds record numbers.
	Deleted []int64
	// Overwritten and Added need only their Key and Number, and may leave out records that have since been deleted.
	// A revert removes what was Added, so a record that may have existed before belongs in Overwritten.
	Overwritten, Added []record.Record
}

// CatchUp records a missed commit as an EraseOld write with no run. Missed commits must come in order, and before any
// batch. It reads no records. It returns the keys of those deleted records that had kept states.
func CatchUp(ctx context.Context, journal store.Journal, commit MissedCommit) ([]record.Key, Effect, error) {
	r := NewRecorder(journal, store.Batch{Origin: &store.Origin{Time: commit.Time}})
	if err := r.open(ctx); err != nil {
		return nil, Effect{}, err
	}
	var deleted []record.Key
	for numbers := range slices.Chunk(commit.Deleted, pageEntries) {
		keys, err := r.applyMissedDeletes(ctx, numbers)
		if err != nil {
			return nil, Effect{}, err
		}
		deleted = append(deleted, keys...)
	}
	var plan store.Plan
	for i, written := range slices.Concat(commit.Added, commit.Overwritten) {
		plan.Puts = append(plan.Puts, store.PlannedPut{Record: written, Replaces: i >= len(commit.Added)})
	}
	if err := r.apply(ctx, updates(plan)); err != nil {
		return nil, Effect{}, err
	}
	outcome, err := r.Finish(ctx, store.Plan{}, 0)
	return deleted, outcome.Effect, err
}

// applyMissedDeletes counts a record as a document if nothing says what it was.
func (r *Recorder) applyMissedDeletes(ctx context.Context, numbers []int64) (known []record.Key, err error) {
	var found map[int64]*trace
	if r.editor.head.traces > 0 {
		if found, err = tracesOfNumbers(ctx, r.editor, numbers); err != nil {
			return nil, err
		}
	}
	changes := make([]change, len(numbers))
	for i, number := range numbers {
		changes[i] = change{key: record.Key{Kind: record.Document}, oldNumber: number, trace: found[number]}
		k, err := newestKept(ctx, r.editor, found[number])
		if err != nil {
			return nil, err
		}
		if k != nil {
			changes[i].key = k.key
			known = append(known, k.key)
		}
	}
	return known, r.applyTraced(ctx, changes)
}

// Clear drops all history, for when missed commits are no longer known. Any kept state may be of a deleted record,
// and any record may have been changed.
func Clear(ctx context.Context, journal store.Journal, now time.Time) (Effect, error) {
	return edit(ctx, journal, func(e *editor) error {
		e.head.last = max(e.head.last, seqAt(now))
		return removeAll(ctx, e)
	})
}
