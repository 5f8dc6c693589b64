package sqlite

import (
	"context"
	"errors"
	"io"
	"os"

	"crewmemory.dev/warm-operator/engine/store"
)

// fileCache is a store.Cache in a file beside the store. It is never synced, since its reader must expect damage.
type fileCache struct{ file *storeFile }

func (c fileCache) Exists() bool {
	_, err := os.Stat(c.file.state.files.cache)
	return err == nil
}

func (c fileCache) Load(_ context.Context, read func(io.Reader) error) error {
	cache, err := os.Open(c.file.state.files.cache)
	if err != nil {
		return errors.Join(store.ErrNotExist, err)
	}
	defer cache.Close()
	return read(cache)
}

// Save holds up no commit while it writes. A commit that erases a vector meanwhile removes the unfinished file.
func (c fileCache) Save(_ context.Context, from store.Version, size int64, write func(io.Writer) error) error {
	state, writer := c.file.state, c.file.writer
	if err := state.disk.claim(size, floorForWrites); err != nil {
		return err
	}
	defer state.disk.release(size)
	defer state.measure()
	var newCache *os.File
	err := writer.unlessErasedSince(from, func() (err error) {
		newCache, err = os.OpenFile(state.files.newCache, os.O_CREATE|os.O_TRUNC|os.O_WRONLY, fileMode)
		return err
	})
	if err != nil {
		return err
	}
	if err := errors.Join(write(newCache), newCache.Close()); err != nil {
		return errors.Join(classify(err), os.RemoveAll(state.files.newCache))
	}
	return writer.unlessErasedSince(from, func() error { return os.Rename(state.files.newCache, state.files.cache) })
}

func (c fileCache) Drop() error { return c.file.writer.removeCache() }
