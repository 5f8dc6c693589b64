package store

import (
	"context"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

// KeepReplaced is how long a replaced store can be restored.
const KeepReplaced = 24 * time.Hour

// Draft is a new store that no reader sees until it is published. It is for one goroutine.
type Draft interface {
	// Add keeps the records' numbers, which must rise. A key that it already has is ErrRepeatedKey.
	Add(ctx context.Context, records []record.Record) error
	// Read returns the next records after a number, in order: up to about a megabyte, and none at the end.
	Read(ctx context.Context, after int64) ([]record.Record, error)
	// WriteJournal calls write in one transaction on the draft's journal, which sees the draft's records.
	WriteJournal(ctx context.Context, write func(Journal) error) error
	// Publish makes the draft the tenant's store, in one step. It returns record.ErrNotEmpty if the current
	// store holds records, unless replace is set. The draft is then as it was.
	// This process must have closed the current store.
	Publish(ctx context.Context, replace bool) (Swap, error)
	// Close erases a draft that was not published.
	Close() error
}

// ErrRepeatedKey means that a Draft was given two records with one key.
var ErrRepeatedKey = record.Invalidf("two records have the same id")

// Replaced is a store that has been set aside.
type Replaced struct {
	ID string
	Usage
	At time.Time
}

// Swap is the result of Publish or Restore: the tenant's new store, and the one that it replaced.
type Swap struct {
	ID string
	Usage
	// Replaced is nil if there was no store, or an empty one.
	Replaced *Replaced
}

// SkipAhead returns the last record number for a store that replaces another, given the last number of each.
//
// A number must never be given twice. But the store that an export came from may be lost, and so may an earlier
// restore of the same export, so nobody knows which numbers they gave. A number taken from the clock is past them
// all: the clock counts faster than a tenant can be written, and stays below 2^52 for a thousand years.
func SkipAhead(own, displaced int64, now time.Time) int64 {
	const forSlowClocks = 1_000_000
	return max(own+forSlowClocks, displaced, numberAt(now))
}

// UnknownNumber stands for the last number of a store that was lost, or was too damaged to say.
const UnknownNumber = -1

// ResumeAfter returns the last record number for a tenant's new, empty store, given that of the one that it last had.
func ResumeAfter(last int64, now time.Time) int64 {
	if last == UnknownNumber {
		return SkipAhead(0, 0, now)
	}
	return last
}

// HighestNumber is the highest record number that an import may have. It moves with the clock, so that the
// numbers which the imported store gives later can be imported too.
func HighestNumber(now time.Time) int64 { return numberAt(now) + 1<<50 }

func numberAt(now time.Time) int64 {
	const tick = 10 * time.Microsecond
	epoch := time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)
	return (now.UnixMicro() - epoch.UnixMicro()) / tick.Microseconds()
}
