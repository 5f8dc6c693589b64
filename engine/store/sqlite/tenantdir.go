package sqlite

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

var errOpen = errors.New("the store is open")

// tenantDir opens, erases and replaces the store in one tenant's directory.
// Everyone who opens the store shares one storeFile, so the store has one writer.
type tenantDir struct {
	tenant string
	state  *storeState
	// lastNumber is used under mu. It is empty for a replaced store.
	lastNumber lastNumberFile
	// isReplaced means that the store is not the tenant's own, and may have any space.
	isReplaced bool

	// backgroundMu is held while the cleaner has the store open. A caller cannot know about that reference, so
	// erase and swap wait for it here, where any other reference gets them errOpen.
	backgroundMu sync.Mutex

	// mu guards the fields below, and which store is in the directory.
	mu sync.Mutex
	// file is nil unless it has references.
	file   *storeFile
	refs   int
	opened time.Time
	// stopVerifying, unless it is nil, stops the cleaner from verifying a store that no one else had open.
	stopVerifying context.CancelFunc
	// closed describes the closed store. It is nil if that is not known yet.
	closed *summary
}

type summary struct {
	id     string
	space  store.Space
	totals store.Totals
}

func summaryOf(file *storeFile) summary { return summary{file.id, file.space, file.writer.totals()} }

// hasStore waits for a swap that is under way.
func (d *tenantDir) hasStore() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.state.files.exists()
}

// open returns a reference to the store, which the caller must release.
func (d *tenantDir) open(ctx context.Context, space store.Space, create bool) (*storeFile, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.file != nil {
		if err := d.file.space.Check(space); err != nil {
			return nil, err
		}
		// The caller is about to read the whole store, so the cleaner need not read it too.
		if d.stopVerifying != nil {
			d.stopVerifying()
			d.stopVerifying, d.opened = nil, time.Now()
		}
		return d.addRefLocked(ctx, &space)
	}
	if !d.state.files.exists() {
		if !create {
			return nil, store.ErrNotExist
		}
		if err := createFile(d.state, space, store.ResumeAfter(d.lastNumber.read(), time.Now())); err != nil {
			return nil, err
		}
	}
	// The file may have changed since it was last open. But a store that awaits cleanup must stay cleanable.
	if !d.state.needsCleanup.Load() {
		d.state.isVerified.Store(false)
	}
	return d.addRefLocked(ctx, &space)
}

// openForCleanup is like open, but returns nil if there is nothing to clean.
func (d *tenantDir) openForCleanup(ctx context.Context) (*storeFile, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// Closing a store empties its log, unless the disk is full.
	if d.file == nil && d.state.files.logBytes() == 0 {
		d.state.needsCleanup.Store(false)
		d.state.measure()
	}
	if !d.state.isVerified.Load() || !d.state.isDue() {
		return nil, nil
	}
	return d.addRefLocked(ctx, nil)
}

func (d *tenantDir) addRefLocked(ctx context.Context, space *store.Space) (*storeFile, error) {
	if d.file == nil {
		file, err := openFile(ctx, d.state, space)
		if err != nil {
			return nil, err
		}
		d.file, d.opened = file, time.Now()
	}
	d.refs++
	return d.file, nil
}

// release gives up one reference, and closes the file with the last.
func (d *tenantDir) release() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refs--
	if d.refs > 0 {
		return nil
	}
	file := d.file
	d.file = nil
	d.closed = new(summaryOf(file))
	return file.close()
}

// clean calls work with the store's writer, if the store needs cleanup.
func (d *tenantDir) clean(ctx context.Context, work func(*writer) error) error {
	d.backgroundMu.Lock()
	defer d.backgroundMu.Unlock()
	file, err := d.openForCleanup(ctx)
	if file == nil {
		return err
	}
	err = work(file.writer)
	return errors.Join(err, d.release())
}

// withVerified calls work with the store's writer, once the store is known to be sound. It does nothing if there is no
// store, or if only the space could tell that, and the space is nil.
func (d *tenantDir) withVerified(ctx context.Context, space *store.Space, work func(*writer) error) error {
	d.backgroundMu.Lock()
	defer d.backgroundMu.Unlock()
	file, err := d.openIfAcceptable(ctx, space)
	if file == nil {
		return err
	}
	if !d.state.isVerified.Load() {
		err = file.reader.verify(ctx)
	}
	if err == nil {
		err = work(file.writer)
	}
	return errors.Join(err, d.release())
}

func (d *tenantDir) openIfAcceptable(ctx context.Context, space *store.Space) (*storeFile, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case !d.state.files.exists():
		return nil, nil
	case d.isReplaced || d.state.isVerified.Load():
		space = nil
	case d.file == nil && space == nil:
		return nil, nil
	}
	return d.addRefLocked(ctx, space)
}

// verify reads the whole store if it awaits cleanup, which only a verified store gets. The space may be nil.
func (d *tenantDir) verify(ctx context.Context, space *store.Space) error {
	d.backgroundMu.Lock()
	defer d.backgroundMu.Unlock()
	reading, stop := context.WithCancel(ctx)
	defer stop()
	file, err := d.openToVerify(ctx, space, stop)
	if file == nil {
		return err
	}
	_, err = file.reader.Snapshot(reading, nil, func(record.Record) error { return fair.Yield(reading) })
	if reading.Err() != nil {
		err = ctx.Err()
	}
	return errors.Join(err, d.release())
}

// openToVerify returns nil if the store need not be verified now, or cannot be.
func (d *tenantDir) openToVerify(ctx context.Context, space *store.Space, stop func()) (*storeFile, error) {
	// Whoever opens a store usually verifies it soon.
	const grace = time.Minute
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.state.isVerified.Load() || !d.state.isDue() || !d.state.files.exists():
		return nil, nil
	case d.isReplaced:
		space = nil
	case d.file == nil && space == nil:
		return nil, nil
	case d.file != nil && time.Since(d.opened) < grace && d.state.disk.hasRoom(checkpointBytes):
		return nil, nil
	}
	if d.file == nil && !d.isReplaced {
		d.stopVerifying = stop
	}
	return d.addRefLocked(ctx, space)
}

// summarise reads at most the store's header.
func (d *tenantDir) summarise() (summary, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.file != nil {
		return summaryOf(d.file), nil
	}
	if d.closed == nil {
		found, err := d.state.files.readHeader()
		if err != nil {
			return summary{}, err
		}
		d.closed = &summary{found.id, found.space, found.totals}
		d.state.setHeader(found)
	}
	return *d.closed, nil
}

// whileClosed runs work while nobody can open the store.
func (d *tenantDir) whileClosed(work func() error) error {
	d.backgroundMu.Lock()
	defer d.backgroundMu.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.refs > 0 {
		return errOpen
	}
	return work()
}

// handOver runs work, which may move or erase the directory, once the cleaner has closed the store.
func (d *tenantDir) handOver(work func() error) error {
	return d.whileClosed(func() error {
		d.state.uncount()
		defer d.resetLocked()
		return work()
	})
}

func (d *tenantDir) erase() error {
	return d.whileClosed(func() error {
		defer d.resetLocked()
		err := d.lastNumber.keepThrough(d.state.files, func() error { return eraseDirectory(d.state.files.dir) })
		if errors.Is(err, fs.ErrNotExist) {
			return store.ErrNotExist
		}
		return classify(err)
	})
}

func (d *tenantDir) markLost() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lastNumber.write(store.UnknownNumber)
}

// swap closes incoming, which is a store in another directory, and makes it the tenant's.
func (d *tenantDir) swap(incoming *storeFile, replace bool) (store.Swap, error) {
	var swap store.Swap
	err := d.whileClosed(func() error {
		current, mayHoldRecords := inspect(d.state.files)
		if mayHoldRecords && !replace {
			return record.ErrNotEmpty
		}
		err := incoming.writer.skipAhead(max(current.totals.LastNumber, d.lastNumber.read()))
		if err := errors.Join(err, incoming.close()); err != nil {
			return err
		}
		old, err := moveIntoPlace(incoming.state.files.dir, d.state.files)
		if err != nil {
			return err
		}
		incoming.state.uncount()
		d.resetLocked()
		if err := old.finishSwap(); err != nil {
			return classify(err)
		}
		swap = store.Swap{ID: incoming.id, Usage: incoming.writer.totals().Usage, Replaced: old.replaced}
		if found, err := d.state.files.readHeader(); err == nil {
			d.state.setHeader(found)
		}
		return nil
	})
	return swap, err
}

// resetLocked forgets a store that is no longer the one in this directory.
func (d *tenantDir) resetLocked() {
	d.closed = nil
	d.state.reset()
}
