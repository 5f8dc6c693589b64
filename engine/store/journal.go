package store

import (
	"context"

	"crewmemory.dev/warm-operator/engine/record"
)

// A store's journal is an ordered table of keys and values beside its records. Package history decides what is in it,
// and a back end only keeps it. Keys hold nothing that a delete must erase. Values do, so when package history says
// that a commit has erased something, a back end erases all old values as it does a deleted record.

// MaxJournalKeyBytes is the longest that a key can be.
const MaxJournalKeyBytes = 64

// Entry is one key of a journal, with its value. A back end checks both against a checksum.
type Entry struct{ Key, Value []byte }

// Size is the number of bytes that the entry counts against a quota.
func (e Entry) Size() int64 { return int64(len(e.Key) + len(e.Value)) }

// KeyRange is the keys from From up to, but without, To.
type KeyRange struct {
	From, To []byte
	// Reverse begins with the highest key.
	Reverse bool
	// Limit is the most entries to return. It must be positive.
	Limit int
}

// JournalReader reads a store's journal and its live records, as of one version. It is for one goroutine.
type JournalReader interface {
	// Get returns the value of each key, or nil for a key that is absent. A value that is present is never nil.
	Get(ctx context.Context, keys [][]byte) ([][]byte, error)
	// Scan returns the first entries of a range: up to about a megabyte, and none only if the range is empty.
	Scan(ctx context.Context, keys KeyRange) ([]Entry, error)
	// Fetch returns the records that exist, in the order of keys.
	Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error)
	// FetchNumbers is Fetch by number.
	FetchNumbers(ctx context.Context, numbers []int64, withVectors bool) ([]record.Record, error)
}

// Journal is a JournalReader inside a commit. It reads what that commit has written.
type Journal interface {
	JournalReader
	// Write removes some keys, and then adds or replaces some entries. No key occurs twice in one call.
	Write(ctx context.Context, deletes [][]byte, puts []Entry) error
}
