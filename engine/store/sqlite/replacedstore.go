package sqlite

import (
	"context"
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// replacedStore is one store that a swap has set aside. It is opened, and scrubbed, as a tenant's own is.
type replacedStore struct {
	dir *tenantDir
	// mu is shared while the store is read or deleted from, and held alone while it is moved or erased.
	mu sync.RWMutex
}

// isRefusal reports whether an error means that a store cannot be read, now or later.
func isRefusal(err error) bool {
	return errors.Is(err, record.ErrDamaged) || errors.Is(err, record.ErrIncompatible)
}

// share runs work unless the store has gone meanwhile.
func (s *replacedStore) share(work func(summary) error) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.dir.hasStore() {
		return nil
	}
	found, err := s.dir.summarise()
	if err != nil {
		return err
	}
	return work(found)
}

// use opens the store for work, whatever its space.
func (s *replacedStore) use(ctx context.Context, work func(*storeFile) error) error {
	return s.share(func(found summary) error {
		file, err := s.dir.open(ctx, found.space, false)
		if err != nil {
			return err
		}
		err = work(file)
		return errors.Join(err, s.dir.release())
	})
}

// take closes the store, and lets work move or erase it.
func (s *replacedStore) take(work func(storeFiles) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dir.handOver(func() error { return work(s.dir.state.files) })
}

// usage is zero if the store cannot be read.
func (s *replacedStore) usage() (usage store.Usage) {
	_ = s.share(func(found summary) error {
		usage = found.totals.Usage
		return nil
	})
	return usage
}

func (s *replacedStore) scan(
	ctx context.Context, keys []record.Key, overlayBytes int64, visit func(record.Record),
) error {
	return s.use(ctx, func(file *storeFile) error {
		each := func(r record.Record) error {
			visit(r)
			return nil
		}
		if overlayBytes > 0 {
			each = store.WithTouches(ctx, file.touches.Read, file.id, overlayBytes, each)
		}
		return scanFile(ctx, file, keys, each)
	})
}

// delete erases records with their history, and a user's runs. It writes nothing to a store that has none of them.
func (s *replacedStore) delete(ctx context.Context, keys []record.Key, user string) error {
	return s.use(ctx, func(file *storeFile) error {
		var held []record.Key
		var journal journalSize
		err := file.reader.pool.read(ctx, func(c *connection) (err error) {
			if journal, err = readJournalSize(c); err != nil {
				return err
			}
			return scanKeys(ctx, c, keys, false, func(r record.Record) error {
				held = append(held, r.Key)
				return nil
			})
		})
		if err != nil || (len(held) == 0 && journal.entries == 0) {
			return err
		}
		return file.writer.transactIf(func(t *transaction) (bool, error) {
			err := t.eraseInReplaced(held, keys, user)
			return t.hasChanges(), err
		})
	})
}

// scanFile visits the records with these keys, or all if keys is nil, without their vectors.
func scanFile(ctx context.Context, file *storeFile, keys []record.Key, visit func(record.Record) error) error {
	return file.reader.pool.read(ctx, func(c *connection) error {
		if keys == nil {
			return scanAll(ctx, c, selectWithoutVectors+`WHERE `+isLive, visit)
		}
		return scanKeys(ctx, c, keys, false, visit)
	})
}
