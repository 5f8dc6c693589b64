package sqlite

import (
	"context"
	"errors"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// smallCommit is how many records a commit can have and still spend most of its time waiting for the disk.
const smallCommit = 16

// tenantStore is one caller's reference to a tenant's storeFile. It implements store.Store.
type tenantStore struct {
	*reader
	file *storeFile
	// release may be called more than once.
	release  func() error
	tenant   string
	catalog  *catalog
	replaced *replacedStores
	cleaner  *cleaner
	trimmer  trimmer
}

func (s *tenantStore) ID() string         { return s.file.id }
func (s *tenantStore) Cache() store.Cache { return fileCache{s.file} }
func (s *tenantStore) Close() error       { return s.release() }

func (s *tenantStore) Touches() store.TouchLog { return s.file.touches }

// Export first empties the log, as Snapshot does.
func (s *tenantStore) Export(
	ctx context.Context, overlayBytes int64, visit func(record.Record) error, read func(store.JournalReader) error,
) error {
	s.file.writer.checkpointIfDue()
	return s.export(ctx, store.WithTouches(ctx, s.file.touches.Read, s.ID(), overlayBytes, visit), read)
}

func (s *tenantStore) ScanTouched(ctx context.Context, overlayBytes int64, visit func(record.Record) error) error {
	visit = store.WithTouches(ctx, s.file.touches.Read, s.ID(), overlayBytes, visit)
	_, err := s.Snapshot(ctx, store.SkipVectors, visit)
	return err
}

func (s *tenantStore) Version(context.Context) (store.Version, error) {
	return s.file.writer.totals().Version, nil
}

// Snapshot first empties the log. Otherwise snapshots that follow each other closely could keep it from ever being
// emptied, and so keep deleted text from being erased.
func (s *tenantStore) Snapshot(
	ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error,
) (store.Version, error) {
	s.file.writer.checkpointIfDue()
	return s.reader.Snapshot(ctx, skipVector, visit)
}

// Commit does not give up when ctx ends, as it could not then say whether the batch took effect.
//
// On a full disk, the states that a batch would keep displace only their own tenant's history. If that is not enough,
// the batch keeps none, and any tenant's history gives way to its records.
func (s *tenantStore) Commit(ctx context.Context, batch store.Batch) (result store.Result, err error) {
	s.catalog.countRecords()
	commit := func() (err error) {
		result, err = s.commitWithRoom(ctx, batch)
		return err
	}
	if batch.KeepsStates() {
		err = s.trimmer.withOwn(ctx, s.tenant, commit)
		if !errors.Is(err, record.ErrDiskFull) || ctx.Err() != nil {
			return result, err
		}
		batch.KeepHistory, batch.TrimAt = 0, time.Time{}
	}
	err = s.trimmer.withAny(ctx, s.tenant, commit)
	return result, err
}

// commitWithRoom makes room by every means that loses no history.
func (s *tenantStore) commitWithRoom(ctx context.Context, batch store.Batch) (result store.Result, err error) {
	withRoom := s.cleaner.withRoom
	if onlyErases(batch) {
		withRoom = s.cleaner.withLastResort
	}
	err = withRoom(ctx, s.tenant, func() (err error) {
		if err := s.deleteFromReplaced(ctx, batch); err != nil {
			return err
		}
		if batch.KeyCount() <= smallCommit {
			fair.AwaitStore(ctx)
		}
		result, err = s.file.writer.commit(batch)
		return err
	})
	return result, err
}

// deleteFromReplaced comes before the commit, so that no crash leaves a deleted record where an undo would find it.
func (s *tenantStore) deleteFromReplaced(ctx context.Context, batch store.Batch) error {
	keys := batch.ReplacedDeletes()
	if len(keys) == 0 && batch.ForgetUser == "" {
		return nil
	}
	dirs, err := s.replaced.findKept(s.tenant)
	if err != nil || len(dirs) == 0 {
		return err
	}
	// A batch that is refused or replayed must delete nothing.
	if result, err := s.file.writer.rehearse(batch); err != nil || result.Replayed {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	_, err = s.replaced.each(dirs, func(replaced *replacedStore) error {
		return replaced.delete(ctx, keys, batch.ForgetUser)
	})
	return err
}

// Lock has nothing to do, since the lock on the data directory keeps other processes out.
func (s *tenantStore) Lock(context.Context) (store.WriteLock, error) { return noLock{s}, nil }

type noLock struct{ store.Committer }

func (noLock) Release() {}
