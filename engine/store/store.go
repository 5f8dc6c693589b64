// Package store defines durable storage for one tenant's records.
//
// A commit that changes something takes the next version, which concurrent commits may share. A reader that holds
// a version follows the store through Changes, so several readers, in one process or many, can keep the same index.
//
// There are two back ends, sqlite and postgres. Planner decides what a Batch does on both: a back end only reads the
// rows that the batch names and writes the Plan. Package storetest is the contract that every back end must pass.
package store

import (
	"context"
	"errors"
	"io"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/spool"
)

// KeptVersions is how many versions a reader may fall behind and be sure that Changes works.
const KeptVersions = 256

var (
	// ErrNotExist means that the tenant has no store yet.
	ErrNotExist = errors.New("the store does not exist")
	// ErrChangesGone means that Changes cannot bridge the gap, and the reader must take a Snapshot.
	ErrChangesGone = errors.New("the changes since that version are no longer known")
	// ErrConflict means that a commit after the caller's version has changed what it asked for,
	// or what a revert was planned from.
	ErrConflict = errors.New("a write has changed the chosen records")
	// ErrStale means that another process has erased or replaced the store since it was opened, or that it has gone
	// back to an earlier state. The call did nothing. Discard what was read from this Store, and open it again.
	ErrStale = errors.New("the store is no longer the one that was opened")
)

// Version rises with each change to a store. An empty, new store is at 0.
type Version = int64

// Usage is how many records a store holds, of every kind, and the sum of their sizes.
type Usage struct {
	Records int64
	Bytes   int64
}

// Change is the present state of a record. A deleted one has only its Number.
type Change struct {
	Record  record.Record
	Deleted bool
	// IsPatch means that if the reader has the record, it has its text and vector. It may be false even so.
	IsPatch bool
}

// Committer is a Store, or a WriteLock on one.
type Committer interface {
	// Commit applies all of a batch or none, and returns once it is durable.
	Commit(ctx context.Context, batch Batch) (Result, error)
}

// WriteLock allows one Commit, and must be released. Until then, its process must not commit in any other way.
type WriteLock interface {
	Committer
	Release()
}

// Store holds one tenant's records. It is safe for concurrent use.
type Store interface {
	// ID is random, and fixed at the store's creation.
	ID() string
	// Version returns the version of the last commit that has returned, or a later one.
	Version(ctx context.Context) (Version, error)
	Committer
	// Lock keeps other processes from committing, so that a batch can depend on what is stored.
	Lock(ctx context.Context) (WriteLock, error)
	// Replay returns what Commit would for a known idempotency key, and otherwise a Result that is not Replayed.
	Replay(ctx context.Context, idempotency IdempotencyRecord) (Result, error)
	// Fetch returns the records that exist, in the order of keys, as of one version.
	Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error)
	// Vectors returns the vectors of the records with these numbers, as they were at a version, or ErrConflict.
	// The records must have existed then. A patch is seldom a conflict, and never in a store that has no other writes.
	Vectors(ctx context.Context, numbers []int64, at Version) ([][]float32, error)
	// Changes visits what differs from version since, deletions first, and returns
	// the version that this leads to.
	Changes(ctx context.Context, since Version, visit func(Change) error) (Version, error)
	// Snapshot visits every record of one version in order of number, and returns that version.
	// A record for which skipVector is true comes without its vector. If skipVector is nil, every checksum is checked.
	Snapshot(ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error) (Version, error)
	// Export is a Snapshot with every vector, whose records show their touches. It holds touches in about
	// overlayBytes of memory. The more it has, the fewer times it reads them.
	// It then calls read with the journal of the same version.
	Export(
		ctx context.Context, overlayBytes int64, visit func(record.Record) error, read func(JournalReader) error,
	) error
	// ReadJournal calls read with the journal of one version. Read must not call the Store or its Backend.
	ReadJournal(ctx context.Context, read func(JournalReader) error) error
	// ScanTouched is a Snapshot with no vectors, whose records show their touches as in Export.
	ScanTouched(ctx context.Context, overlayBytes int64, visit func(record.Record) error) error
	Touches() TouchLog
	// Cache is nil if the store has no place for one.
	Cache() Cache
	Close() error
}

// SkipVectors is for a Snapshot that needs none.
func SkipVectors(record.Record) bool { return true }

// Cache keeps something made from a store's vectors, such as their codes, outside the store's format.
// It may be lost or damaged at any time. It is dropped whenever a vector is deleted or replaced, so
// that it keeps no code of one.
type Cache interface {
	Exists() bool
	// Load returns ErrNotExist if there is nothing to read.
	Load(ctx context.Context, read func(io.Reader) error) error
	// Save replaces it with about size bytes, which are made from this version or later ones. It returns
	// ErrConflict if a vector has been deleted or replaced since. Calls must not overlap.
	Save(ctx context.Context, from Version, size int64, write func(io.Writer) error) error
	Drop() error
}

// Backend holds the stores of all tenants. It is safe for concurrent use.
type Backend interface {
	// StorageID is random, and fixed when the directory or the schema is first used.
	StorageID() string
	// Inventory reads only the stores' headers, and asks a database for all of them at once.
	Inventory(ctx context.Context, space Space) (Inventory, error)
	// Disk returns nil if the back end cannot see its disk.
	Disk() *Disk
	// Room is how many bytes a tenant's writes can still use, or less than 0. It is 0 if Disk is nil.
	Room(tenant string) int64

	// Open opens a tenant's store. If there is none, it makes one or returns ErrNotExist,
	// as create says. A store that it refuses is left untouched.
	Open(ctx context.Context, tenant string, space Space, create bool) (Store, error)
	// Tenants lists the tenants that have a store, in order.
	Tenants(ctx context.Context) ([]string, error)
	// Usage is cheap whether the store is open or not. It is zero if there is no store,
	// and an error if the store's header is enough for Open to refuse it.
	Usage(ctx context.Context, tenant string, space Space) (Usage, error)
	// CheckRoom returns ErrDiskFull if adding a record of this size would, and makes no store.
	// A back end that cannot see its disk returns nil.
	CheckRoom(ctx context.Context, tenant string, size int64) error
	// Delete erases a closed store, even one that Open refuses, and those that it replaced.
	// It returns ErrNotExist if there is none. Unless id is empty, it leaves a store with
	// any other id, and returns record.ErrStoreChanged.
	// Only the store's last number is kept, and the tenant's next store goes on from that.
	Delete(ctx context.Context, tenant, id string) error
	// MarkLost records that a tenant has lost a store, so that the numbers of its next one skip ahead.
	MarkLost(ctx context.Context, tenant string) error

	// Spool returns a pipe for sending a Snapshot of a tenant's store to a client. It keeps a slow client from holding
	// the snapshot, and fails if it cannot do that before the snapshot harms others.
	Spool(tenant string) *spool.Pipe

	// Draft begins a store to take the place of a tenant's.
	Draft(ctx context.Context, tenant string, space Space) (Draft, error)
	// Replaced lists the stores that a tenant has had within KeepReplaced, newest first.
	Replaced(ctx context.Context, tenant string) ([]Replaced, error)
	// ScanReplaced visits the records of those stores that have one of the keys, or all of them if keys is nil. It
	// may leave out their texts and vectors. It returns the ids of the stores that it could not read whole.
	// Unless overlayBytes is 0, keys must be nil, and the records show their touches as in Store.Export.
	ScanReplaced(
		ctx context.Context, tenant string, keys []record.Key, overlayBytes int64, visit func(record.Record),
	) (unreadable []string, err error)
	// ReadReplacedJournals calls read, as Store.ReadJournal does, for each of those stores. It returns the ids of the
	// stores that it could not read whole.
	ReadReplacedJournals(
		ctx context.Context, tenant string, read func(JournalReader) error,
	) (unreadable []string, err error)
	// Restore publishes a replaced store as if it were a Draft. It may return ErrNotExist.
	Restore(ctx context.Context, tenant string, space Space, id string) (Swap, error)
	// Discard erases a replaced store. It may return ErrNotExist.
	Discard(ctx context.Context, tenant, id string) error
}
