package store

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/record"
)

// Batch is one atomic change, applied in the order of its fields. A key may occur in it any number of times.
type Batch struct {
	// Deletes go from the tenant's replaced stores too, as ReplacedDeletes says, so that no Restore brings them back.
	// A crash may leave them gone from those alone. A replaced store that cannot be read, and so cannot be restored,
	// is left out.
	Deletes []record.Key
	// Purges go from the replaced stores and from history, but leave the store's own records.
	Purges []record.Key
	// Puts are added, or replace the record with their key and keep its number.
	Puts []record.Record
	// Inserts are added only if their key is absent. One that has a Number keeps it, which
	// must be one that the store has never given.
	Inserts []record.Record
	Patches []Patch
	// IsRewrite means that the batch is only Patches, none of which makes its record larger. A store ignores it.
	IsRewrite bool
	// SkipTo makes the store give only higher numbers from now on.
	SkipTo int64
	Quota  Quota
	// Origin is nil for a write that the journal does not list. Its deletes erase history even so.
	Origin *Origin
	// KeepHistory is how long the tenant keeps what a write with KeepOld supersedes. Zero keeps none.
	KeepHistory time.Duration
	// ForgetUser is the digest of a user whose runs are erased, from the replaced stores too.
	ForgetUser string
	// Revert is set on a batch that package history has planned. Such a batch may fail with ErrConflict.
	Revert *Revert
	// TrimAt, unless it is zero, drops some of the history that KeepHistory no longer covers at that time.
	TrimAt time.Time
	// ExpiredAt is set if the batch's Deletes are of unused records. The journal keeps their count, and this time.
	ExpiredAt time.Time
	// Idempotency, if set, commits with the batch.
	Idempotency *IdempotencyRecord
}

// Patch gives a record new metadata, if the record exists.
type Patch struct {
	Key      record.Key
	Metadata []byte
}

// Result describes a committed batch. Its JSON is part of the stored format: see SavedResult.
type Result struct {
	Version Version `json:"version"`
	Deleted int     `json:"deleted,omitzero"`
	Patched int     `json:"patched,omitzero"`
	// Inserted counts the batch's Inserts whose key was absent.
	Inserted int `json:"inserted,omitzero"`
	// Numbers holds, for each of the batch's Inserts, the number of the record that has its key.
	Numbers []int64 `json:"numbers,omitempty"`
	// SkippedFrom is the store's last number before the batch's SkipTo. Those in between are the caller's to give.
	SkippedFrom int64 `json:"-"`
	// Revertible means that the batch is a Revert, and that history has all that it superseded.
	Revertible bool `json:"revertible,omitzero"`
	// Replayed means that this is the result of an earlier batch with the same IdempotencyRecord.
	Replayed bool `json:"-"`
	// Reply is that of the earlier batch's IdempotencyRecord.
	Reply jsontext.Value `json:"reply,omitzero"`
}

// ReplacedDeletes returns the keys that the batch deletes from replaced stores, with any repeats.
//
// An expiry and a revert judge only this store's records. A replaced store's copy may have been used since, or may
// be all that is left of a merge, so it stays.
func (b Batch) ReplacedDeletes() []record.Key {
	switch {
	case b.Revert != nil || !b.ExpiredAt.IsZero():
		return b.Purges
	case len(b.Purges) == 0:
		return b.Deletes
	}
	return slices.Concat(b.Deletes, b.Purges)
}

// KeepsStates reports whether history is to keep what the batch replaces or deletes.
func (b Batch) KeepsStates() bool {
	return b.Origin != nil && b.Origin.History == KeepOld && b.KeepHistory > 0
}

// KeyCount is how many keys Keys yields.
func (b Batch) KeyCount() int { return len(b.Deletes) + len(b.Puts) + len(b.Inserts) + len(b.Patches) }

// Keys yields the keys whose rows a Planner needs, with any repeats.
func (b Batch) Keys() iter.Seq[record.Key] {
	return func(yield func(record.Key) bool) {
		for _, key := range b.Deletes {
			if !yield(key) {
				return
			}
		}
		for _, records := range [...][]record.Record{b.Puts, b.Inserts} {
			for i := range records {
				if !yield(records[i].Key) {
					return
				}
			}
		}
		for _, patch := range b.Patches {
			if !yield(patch.Key) {
				return
			}
		}
	}
}

// Parts splits a batch into parts of at most maxDeletes deletes. The last part has everything else.
// A delete by filter can name every record of a store, and planning it in parts bounds the memory that it takes.
func (b Batch) Parts(maxDeletes int) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		rest := b
		for len(rest.Deletes) > maxDeletes {
			if !yield(Batch{Deletes: rest.Deletes[:maxDeletes]}) {
				return
			}
			rest.Deletes = rest.Deletes[maxDeletes:]
		}
		yield(rest)
	}
}

// Quota bounds a store's Usage. Zero means no bound.
type Quota Usage

// Check refuses a change that grows a store past the quota. One that shrinks it always passes.
func (q Quota) Check(before, after Usage) error {
	check := func(unit string, before, after, limit int64) error {
		if limit > 0 && after > limit && after > before {
			return fmt.Errorf("%w: the tenant would hold %d %s; its limit is %d", record.ErrQuota, after, unit, limit)
		}
		return nil
	}
	if err := check("records", before.Records, after.Records, q.Records); err != nil {
		return err
	}
	return check("bytes", before.Bytes, after.Bytes, q.Bytes)
}
