package sqlite

import (
	"context"

	"crewmemory.dev/warm-operator/engine/store"
)

// tenantStore is one caller's reference to a tenant's storeFile. It implements store.Store.
type tenantStore struct {
	*reader
	file *storeFile
	// release may be called more than once.
	release func() error
	catalog *catalog
	cleaner *cleaner
}

func (s *tenantStore) ID() string         { return s.file.id }
func (s *tenantStore) Cache() store.Cache { return fileCache{s.file} }
func (s *tenantStore) Close() error       { return s.release() }

func (s *tenantStore) Version(context.Context) (store.Version, error) {
	return s.file.writer.totals().Version, nil
}

// Commit does not give up when ctx ends, as it could not then say whether the batch took effect.
func (s *tenantStore) Commit(ctx context.Context, batch store.Batch) (result store.Result, err error) {
	s.catalog.countRecords()
	err = s.cleaner.withReclaim(ctx, func() (err error) {
		result, err = s.file.writer.commit(batch)
		return err
	})
	return result, err
}

// Lock has nothing to do, since the lock on the data directory keeps other processes out.
func (s *tenantStore) Lock(context.Context) (store.WriteLock, error) { return noLock{s}, nil }

type noLock struct{ store.Committer }

func (noLock) Release() {}
