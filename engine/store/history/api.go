// Package history keeps a store's runs and the earlier states of its records, in the store's journal.
package history

import (
	"context"
	"errors"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
)

// ErrRunNotFound means that no run has an id, or that its writes are no longer listed.
var ErrRunNotFound = errors.New("there is no such run")

// Recorder writes one batch's history, inside its commit. A back end calls Record for each of the batch's Parts, even
// if the plan is empty, and then Finish. After an error it must roll back. Batches that share a transaction each
// have a Recorder, one after the other.
type Recorder struct{}

// NewRecorder takes the whole batch. It does no I/O.
func NewRecorder(journal store.Journal, batch store.Batch) *Recorder { return &Recorder{} }

// FirstKeys returns the journal keys that a small batch reads first. A plain add reads no others, and scans nothing.
func FirstKeys(batch store.Batch) [][]byte { return nil }

// Record must come before the back end writes the plan, since it fetches the records that the plan supersedes.
// It returns store.ErrConflict if the batch is a revert, and a write has changed what it was planned from.
func (r *Recorder) Record(ctx context.Context, part store.Batch, plan store.Plan) error { return nil }

// Finish takes the plan of the last part, and the version that was given to the Planner. It reads no records.
func (r *Recorder) Finish(ctx context.Context, last store.Plan, version store.Version) (Outcome, error) {
	return Outcome{Totals: last.Totals, Result: last.Result}, nil
}

// Outcome takes the place of the last plan's Totals and Result. If the journal has changed, they have the new version.
type Outcome struct {
	Effect
	Totals store.Totals
	Result store.Result
}

// Effect is what a call has done to a journal.
type Effect struct {
	// Changed means that the transaction must commit, and take a version, even if no record has changed.
	Changed bool
	// Erased means that a text, an id or a run's label has gone, so no old value may stay in the store's files.
	// Every save replaces a few counters, which alone needs no such cleanup.
	Erased bool
}

// Erase is for a replaced store, whose records with these keys the caller deletes. It erases their history, and
// the runs of the user with this digest, unless that is empty. It reads no records, and needs no plan.
func Erase(ctx context.Context, journal store.Journal, keys []record.Key, user string) (Effect, error) {
	return Effect{}, nil
}

// Free drops the oldest history until at least that many bytes have gone, or all of it has. It returns how many have.
// It must not be called between a Recorder's creation and its Finish.
func Free(ctx context.Context, journal store.Journal, bytes int64) (int64, Effect, error) {
	return 0, Effect{}, nil
}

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
// batch. It reads no records. It returns the keys of those deleted records that had history.
func CatchUp(ctx context.Context, journal store.Journal, commit MissedCommit) ([]record.Key, Effect, error) {
	return nil, Effect{}, nil
}

// Clear drops all history, for when missed commits are no longer known. Any state or id may be of a deleted record.
func Clear(ctx context.Context, journal store.Journal, now time.Time) (Effect, error) {
	return Effect{}, nil
}

// Stats are a journal's counters.
type Stats struct {
	// Bytes count against the quota, and can be freed.
	Bytes      int64
	KeptStates int64
	// Expired counts the records that batches with ExpiredAt have deleted. LastExpiry is zero if there are none.
	Expired    int64
	LastExpiry time.Time
}

// ReadStats reads one entry.
func ReadStats(ctx context.Context, journal store.JournalReader) (Stats, error) { return Stats{}, nil }

// View reads a journal. It shows nothing that is past its time, whether or not that has been trimmed.
type View struct {
	Journal store.JournalReader
	Now     time.Time
	// Keep is the tenant's Batch.KeepHistory.
	Keep time.Duration
}

// Page asks for the part of a list that follows Cursor. A cursor that no page gave is record.ErrInvalid.
type Page struct {
	Cursor string
	// Limit must be positive.
	Limit int
	// MaxBytes ends a page of changes once their texts and metadata reach it. Zero means no bound.
	MaxBytes int64
}

// Runs lists runs, by their first write, newest first.
func (v View) Runs(ctx context.Context, page Page) (wire.Runs, error) { return wire.Runs{}, nil }

// Changes lists what a run's writes did, in order. A record that has been erased has no id and no states.
// A note has the id and the metadata of its record. It may return ErrRunNotFound.
func (v View) Changes(ctx context.Context, run string, page Page) (Changes, error) {
	return Changes{}, ErrRunNotFound
}

// Changes is a page of a run's changes.
type Changes struct {
	wire.RunChanges
	// Numbers has the latest number of each change's record, or 0 if it has been erased.
	Numbers []int64
}

// NextTrim returns the earliest TrimAt that would drop anything, or zero if there is none. It ignores Now, and reads
// at most three entries.
func (v View) NextTrim(ctx context.Context) (time.Time, error) { return time.Time{}, nil }

// RevertOptions says what to take back, and within which limits.
type RevertOptions struct {
	// Run is empty for a revert of every write at or after Since.
	Run   string
	Since time.Time
	Force bool
	// Reserve, unless it is nil, is told of the memory that the plan takes as it grows. Its error ends the planning.
	Reserve func(moreBytes int64) error
}

// RevertPlan is a revert that has yet to be committed.
type RevertPlan struct {
	// Batch has Deletes, Puts and Revert. The caller adds an Origin with KeepOld and a run, and KeepHistory, Quota and
	// Idempotency. If the commit returns store.ErrConflict, plan again.
	Batch store.Batch
	// Reply has the counts and the skipped records. Its Revertible takes no account of the quota,
	// and the commit's Result has the last word.
	Reply wire.Reverted
	// SkippedNumbers has the latest number of each of Reply.SkippedRecords, or 0 if it has been erased.
	SkippedNumbers []int64
}

// PlanRevert may return ErrRunNotFound, or record.ErrInvalid if some of the writes since a time are no longer known.
func (v View) PlanRevert(ctx context.Context, options RevertOptions) (RevertPlan, error) {
	return RevertPlan{}, ErrRunNotFound
}

// VisitKept visits the kept states of these keys, or all of them if keys is nil, even those that are past their time.
// Each has only its Key, Number and Metadata. If nothing is kept, it reads one entry.
func VisitKept(ctx context.Context, journal store.JournalReader, keys []record.Key, visit func(record.Record)) error {
	return nil
}

// CountErased returns how many kept states a batch would erase if it deleted or purged these keys.
func CountErased(ctx context.Context, journal store.JournalReader, keys []record.Key) (int64, error) {
	return 0, nil
}

// CountRuns returns how many runs a batch would erase if its ForgetUser were this digest.
func CountRuns(ctx context.Context, journal store.JournalReader, user string) (int64, error) {
	return 0, nil
}
