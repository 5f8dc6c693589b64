package sqlite

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"crewmemory.dev/warm-operator/engine/store"
)

// A fileCache is a file beside the store. It is never synced, since its reader must expect damage.
type fileCache struct{ *fileStore }

func (s *fileStore) Cache() store.Cache { return fileCache{s} }

func (h *home) cache() string      { return filepath.Join(h.path, "codes") }
func (h *home) cacheDraft() string { return h.cache() + ".new" }

func (c fileCache) Exists() bool {
	_, err := os.Stat(c.home.cache())
	return err == nil
}

func (c fileCache) Load(_ context.Context, read func(io.Reader) error) error {
	file, err := os.Open(c.home.cache())
	if err != nil {
		return errors.Join(store.ErrNotExist, err)
	}
	defer file.Close()
	return read(file)
}

// Save holds up no commit. One that erases a vector meanwhile removes the draft.
func (c fileCache) Save(_ context.Context, from store.Version, size int64, write func(io.Writer) error) error {
	disk := &c.home.directory.disk
	if err := disk.claim(size, wholeReserve); err != nil {
		return err
	}
	defer disk.release(size)
	var draft *os.File
	if err := c.unlessErasedSince(from, func() (err error) {
		draft, err = os.OpenFile(c.home.cacheDraft(), os.O_CREATE|os.O_TRUNC|os.O_WRONLY, fileMode)
		return err
	}); err != nil {
		return err
	}
	if err := errors.Join(write(draft), draft.Close()); err != nil {
		return errors.Join(classify(err), os.RemoveAll(draft.Name()))
	}
	return c.unlessErasedSince(from, func() error { return os.Rename(draft.Name(), c.home.cache()) })
}

func (c fileCache) unlessErasedSince(from store.Version, work func() error) error {
	return c.asWriter(func() error {
		if c.lastErasure > from {
			return store.ErrConflict
		}
		return work()
	})
}

func (c fileCache) Drop() error { return c.asWriter(c.dropCache) }

// dropCache needs the writer's turn.
func (s *fileStore) dropCache() error {
	for _, path := range []string{s.home.cache(), s.home.cacheDraft()} {
		err := os.Remove(path)
		if err == nil {
			err = syncDirectory(s.home.path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
