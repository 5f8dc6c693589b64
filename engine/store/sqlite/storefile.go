package sqlite

import (
	"context"
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

const newStoreBytes = 32 * scrub.PageBytes

// storeFile is an open store. A file must have only one.
type storeFile struct {
	id      string
	space   store.Space
	state   *storeState
	reader  *reader
	writer  *writer
	touches *touchLog
	// close may be called more than once.
	close func() error
}

// createFile makes an empty store, if the disk has room.
func createFile(state *storeState, space store.Space, lastNumber int64) error {
	if err := state.disk.claim(newStoreBytes, floorForWrites); err != nil {
		return classify(err)
	}
	defer state.disk.release(newStoreBytes)
	defer state.measure()
	return classify(state.files.create(space, lastNumber))
}

// openFile writes nothing, unless the store must be upgraded and is undamaged. A nil space accepts any.
func openFile(ctx context.Context, state *storeState, space *store.Space) (*storeFile, error) {
	conn, err := connect(state.files.database, readWrite)
	if err != nil {
		return nil, err
	}
	pool := newConnectionPool(state.files, state.limits.readers)
	var found header
	err = pool.scan(ctx, func(c *connection) (err error) {
		found, err = checkFile(ctx, c, space)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, pool.close(), conn.close())
	}
	state.replacements.reset(found.totals.Version)
	state.setHeader(found)
	writer := newWriter(state, pool, conn, found)
	if found.format < leastUsableFormat {
		if err := writer.migrate(found.format); err != nil {
			return nil, errors.Join(err, pool.close(), writer.close())
		}
	}
	return &storeFile{
		id:      found.id,
		space:   found.space,
		state:   state,
		reader:  &reader{pool: pool, state: state},
		writer:  writer,
		touches: newTouchLog(state, found.id, writer),
		// The writer goes last, because only it can remove the log and the log's index.
		close: sync.OnceValue(func() error { return errors.Join(pool.close(), writer.close()) }),
	}, nil
}

// checkFile returns the header of a store that may be opened. If the store is about to be upgraded, all of its
// records are checked first.
func checkFile(ctx context.Context, c *connection, space *store.Space) (header, error) {
	found, err := readHeader(c)
	if err != nil {
		return header{}, err
	}
	if space != nil {
		if err := found.space.Check(*space); err != nil {
			return header{}, err
		}
	}
	if found.format < leastUsableFormat {
		err = scanAll(ctx, c, selectWithVectors, func(record.Record) error { return nil })
	}
	return found, err
}
