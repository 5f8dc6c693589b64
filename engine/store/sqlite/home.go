package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/store"
)

// A home is one tenant's directory, and what is known of it whether its store is open or not.
type home struct {
	directory    *Directory
	tenant, path string

	// isSound means that the store has been read whole, or written. Until then it may yet be
	// refused, so nothing tidies it.
	isSound atomic.Bool
	// isUntidy mirrors the marker file, which tells the next process that there is erasing to do.
	isUntidy atomic.Bool
	// isDue asks for the janitor.
	isDue atomic.Bool
	// records is the store's part of the disk's count.
	records atomic.Int64
	// tidyFailed belongs to the janitor, which reports a lasting failure once.
	tidyFailed bool
	// tidying is held by the janitor while it has the store open, so that erasing can wait for it.
	tidying sync.Mutex
	// unwiped belongs to the writer: pages that a checkpoint has yet to wipe.
	unwiped []uint32

	mu    sync.Mutex
	store *fileStore
	users int
	// closed describes the closed store, if that is known.
	closed *summary
}

type summary struct {
	space store.Space
	usage store.Usage
}

func (h *home) file() string   { return filepath.Join(h.path, storeName) }
func (h *home) log() string    { return h.file() + "-wal" }
func (h *home) marker() string { return filepath.Join(h.path, "untidy") }

// hasStore is true in doubt, so that a store that cannot be reached is an error and not an empty tenant.
func (h *home) hasStore() bool {
	_, err := os.Stat(h.file())
	return !errors.Is(err, fs.ErrNotExist)
}

func (h *home) logBytes() int64 {
	if log, err := os.Stat(h.log()); err == nil {
		return log.Size()
	}
	return 0
}

func (h *home) setRecords(count int64) { h.directory.disk.records.Add(count - h.records.Swap(count)) }

func (h *home) markSound() {
	h.isSound.Store(true)
	if h.isUntidy.Load() || h.logBytes() > 0 {
		h.isDue.Store(true)
	}
}

// markUntidy comes before the commit that needs it. A delete must not fail for want of the
// marker: without one, erasing that a crash cuts short waits for the store's next write.
func (h *home) markUntidy() {
	if !h.isUntidy.Swap(true) {
		_ = os.WriteFile(h.marker(), nil, fileMode)
	}
}

func (h *home) markTidy() error {
	h.isDue.Store(false)
	if h.isUntidy.Swap(false) {
		return os.RemoveAll(h.marker())
	}
	return nil
}

// A handle is one user's hold on a fileStore.
type handle struct {
	*fileStore
	release func() error
}

func (h *handle) Close() error { return h.release() }

func (h *home) open(ctx context.Context, space store.Space, create bool) (*handle, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.store != nil {
		if err := h.store.space.Check(space); err != nil {
			return nil, err
		}
		return h.share(ctx, &space)
	}
	if !h.hasStore() {
		if !create {
			return nil, store.ErrNotExist
		}
		if err := h.create(space); err != nil {
			return nil, classify(err)
		}
	}
	if !h.isDue.Load() {
		h.isSound.Store(false) // the file may have changed since it was last open
	}
	return h.share(ctx, &space)
}

// openIfDue returns nil if there is nothing to tidy. Closing a store has emptied its log.
func (h *home) openIfDue(ctx context.Context) (*handle, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.store == nil && !h.isUntidy.Load() {
		h.isDue.Store(false)
	}
	if !h.isDue.Load() {
		return nil, nil
	}
	return h.share(ctx, nil)
}

func (h *home) share(ctx context.Context, space *store.Space) (_ *handle, err error) {
	if h.store == nil {
		if h.store, err = openFile(ctx, h, space); err != nil {
			return nil, err
		}
	}
	h.users++
	return &handle{fileStore: h.store, release: sync.OnceValue(h.release)}, nil
}

func (h *home) release() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.users--; h.users > 0 {
		return nil
	}
	closing := h.store
	h.store, h.closed = nil, &summary{closing.space, closing.totals.Load().Usage}
	return closing.close()
}

const newStoreBytes = 32 * pageBytes

// create builds the file under another name first, so that a file with the real name
// and no schema is always damage, never an interrupted creation.
func (h *home) create(space store.Space) error {
	if err := h.directory.disk.claim(newStoreBytes, wholeReserve); err != nil {
		return err
	}
	defer h.directory.disk.release(newStoreBytes)
	if err := os.MkdirAll(h.path, directoryMode); err != nil {
		return err
	}
	draft := h.file() + ".new"
	// SQLite would replay into the new file a log or journal that another has left.
	if err := errors.Join(os.RemoveAll(h.log()), os.RemoveAll(draft+"-journal"), os.WriteFile(draft, nil, fileMode)); err != nil {
		return err
	}
	if err := initialise(draft, space); err != nil {
		return fmt.Errorf("create the store: %w", classify(err))
	}
	if err := os.Rename(draft, h.file()); err != nil {
		return err
	}
	return errors.Join(syncDirectory(h.path), syncDirectory(filepath.Dir(h.path)), syncDirectory(h.directory.path))
}

func (h *home) summarise() (summary, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.store != nil {
		return summary{h.store.space, h.store.totals.Load().Usage}, nil
	} else if h.closed != nil {
		return *h.closed, nil
	}
	found, err := h.peek()
	if err != nil {
		return summary{}, err
	}
	h.closed = &summary{found.space, found.totals.Usage}
	h.setRecords(found.totals.Records)
	return *h.closed, nil
}

// peek reads the header of a closed store.
func (h *home) peek() (header, error) {
	options := peeking
	if h.logBytes() > 0 {
		options = reading
	}
	c, err := connect(h.file(), options)
	if err != nil {
		return header{}, err
	}
	found, err := readHeader(c)
	return found, errors.Join(classify(err), c.close())
}

var errOpen = errors.New("the store is open")

func (h *home) erase() error {
	h.tidying.Lock()
	defer h.tidying.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.users > 0 {
		return errOpen
	}
	defer h.forget()
	err := eraseDirectory(h.path)
	if errors.Is(err, fs.ErrNotExist) {
		return store.ErrNotExist
	}
	return err
}

// forget drops what was known of a store that is no longer the one in this home.
func (h *home) forget() {
	h.closed, h.unwiped = nil, nil
	h.setRecords(0)
	h.isSound.Store(false)
	h.isDue.Store(false)
	_, err := os.Stat(h.marker())
	h.isUntidy.Store(err == nil)
}

func syncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}
