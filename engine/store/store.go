// Package store defines durable storage for one tenant's records.
//
// Every commit that changes something takes the next version. A reader that holds
// a version follows the store through Changes, so several readers, in one process
// or many, can keep the same index. Package storetest is the contract.
package store

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
)

// History is how many versions a reader may fall behind and still use Changes.
const History = 256

var (
	// ErrNotExist means that the tenant has no store yet.
	ErrNotExist = errors.New("the store does not exist")
	// ErrHistoryGone means that Changes cannot bridge the gap, and the reader must take a Snapshot.
	ErrHistoryGone = errors.New("the changes since that version are no longer known")
)

// Version counts a store's commits. An empty, new store is at 0.
type Version int64

// Space says which vectors a store holds. It is fixed at creation, because vectors of
// two models cannot be compared.
type Space struct {
	Dimension int
	Model     string
	Revision  string
}

func (s Space) String() string {
	return fmt.Sprintf("%d dimensions, model %q, revision %q", s.Dimension, s.Model, s.Revision)
}

// Quota bounds a store. Zero means no bound.
type Quota struct {
	Records int64
	Bytes   int64
}

// Batch is one atomic change, applied in the order of its fields.
type Batch struct {
	Deletes []record.Key
	// Puts are added, or replace the record with their key and keep its number.
	Puts []record.Record
	// Inserts are added only if their key is absent.
	Inserts []record.Record
	// Quota refuses a batch that grows the store past it. One that shrinks it always passes.
	Quota Quota
}

// Result describes a committed batch.
type Result struct {
	Version Version
	Deleted int
	// Numbers holds, for each of the batch's Inserts, the number of the record that has its key.
	Numbers []int64
}

// Change is the present state of a record. A deleted one has only its Number.
type Change struct {
	Record  record.Record
	Deleted bool
}

// Store holds one tenant's records. It is safe for concurrent use.
type Store interface {
	// ID is random, and fixed at the store's creation.
	ID() string
	// Version returns the latest committed version.
	Version(ctx context.Context) (Version, error)
	// Commit applies all of a batch or none, and returns once it is durable.
	Commit(ctx context.Context, batch Batch) (Result, error)
	// Fetch returns the records that exist, in the order of keys, as of one version.
	Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error)
	// Changes visits what differs from version since, deletions first, and returns
	// the version that this leads to.
	Changes(ctx context.Context, since Version, visit func(Change) error) (Version, error)
	// Snapshot visits every record of one version in order of number, and returns that version.
	Snapshot(ctx context.Context, visit func(record.Record) error) (Version, error)
	Close() error
}

// Backend holds the stores of all tenants.
type Backend interface {
	// Open opens a tenant's store. If there is none, it makes one or returns ErrNotExist,
	// as create says. A store that it refuses is left untouched.
	Open(ctx context.Context, tenant string, space Space, create bool) (Store, error)
}
