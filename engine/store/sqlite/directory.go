package sqlite

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// ErrLocked means that another process has the data directory.
var ErrLocked = errors.New("another process holds the lock")

const lockName = "lock"

// Directory is a locked data directory. It implements store.Backend.
type Directory struct {
	lockFile *os.File
	id       string
	disk     *disk
	catalog  *catalog
	replaced *replacedStores
	cleaner  *cleaner
	trimmer  trimmer

	stop       context.CancelFunc
	background sync.WaitGroup
}

// Lock takes the data directory for this process, making it if needed. It does not wait.
func Lock(path string, log *slog.Logger) (*Directory, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	if err := checkFileSystem(path, log); err != nil {
		return nil, err
	}
	lockFile, err := lockDataDir(path)
	if err != nil {
		return nil, err
	}
	shareWithGroup(path)
	root := rootIn(path)
	if err := recoverFromCrash(root); err != nil {
		return nil, errors.Join(err, lockFile.Close())
	}
	volume := newDisk(path)
	replaced, err := newReplacedStores(root, volume)
	if err != nil {
		return nil, errors.Join(err, lockFile.Close())
	}
	id, err := loadStorageID(path)
	if errors.Is(err, record.ErrDiskFull) {
		// Reads and deletes must work even so.
		log.Error("the disk is full, so the data directory has no id until a later start")
	} else if err != nil {
		return nil, errors.Join(fmt.Errorf("identify the data directory: %w", err), lockFile.Close())
	}
	running, stop := context.WithCancel(context.Background())
	d := &Directory{lockFile: lockFile, id: id, disk: volume, replaced: replaced, stop: stop}
	d.catalog = newCatalog(root, d.disk)
	d.cleaner = newCleaner(running, d.catalog, replaced, log)
	d.trimmer = trimmer{d.cleaner}
	d.background.Go(d.cleaner.run)
	d.background.Go(func() { d.replaced.maintain(running, log) })
	return d, nil
}

func lockDataDir(path string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(path, lockName), os.O_CREATE|os.O_RDWR, fileMode)
	if err != nil {
		return nil, fmt.Errorf("open the data directory: %w", err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(fmt.Errorf("%s: %w", file.Name(), err), file.Close())
	}
	return file, nil
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// Close stops the background work and releases the lock. Close the stores first.
func (d *Directory) Close() error {
	d.stop()
	d.background.Wait()
	return d.lockFile.Close()
}

// Cleanup erases what has been deleted or replaced, and gives its space back, until that is done
// or ctx ends. It runs by itself every second.
func (d *Directory) Cleanup(ctx context.Context) { d.cleaner.cleanNow(ctx, d.cleaner.dueDirs()) }

// Resume finishes, in the background, the erasing that an earlier process left undone.
// It would otherwise wait for each tenant's next request, which may never come.
func (d *Directory) Resume(space store.Space) {
	d.background.Go(func() { d.cleaner.resume(space) })
}

// LimitConnections bounds the memory that the connections of all stores take together.
func (d *Directory) LimitConnections(bytes int64) { d.catalog.limits.resize(bytes) }

// StorageID implements store.Backend.
func (d *Directory) StorageID() string { return d.id }

// Inventory implements store.Backend. It reads a closed store's header only once.
func (d *Directory) Inventory(ctx context.Context, space store.Space) (store.Inventory, error) {
	tenants, err := d.catalog.tenants()
	if err != nil {
		return store.Inventory{}, err
	}
	inventory := store.Inventory{StorageID: d.id}
	for _, tenant := range tenants {
		if err := ctx.Err(); err != nil {
			return store.Inventory{}, err
		}
		found, err := d.catalog.dir(tenant).summarise()
		if err == nil {
			err = found.space.Check(space)
		} else if !d.catalog.hasStore(tenant) {
			continue // it has just been erased
		}
		inventory.Stores = append(inventory.Stores, store.Summary{
			Tenant: tenant, ID: found.id, Version: found.totals.Version, Usage: found.totals.Usage, Refusal: err,
		})
	}
	return inventory, nil
}

// Disk implements store.Backend.
func (d *Directory) Disk() *store.Disk {
	found, err := measureVolume(d.disk.path)
	if err != nil {
		return nil
	}
	d.catalog.countRecords()
	largest := d.disk.largest()
	room := largest.room(floorForWrites) + largest.evictable()
	return &store.Disk{TotalBytes: found.total, AvailableBytes: max(room, 0)}
}

// Room implements store.Backend.
func (d *Directory) Room(tenant string) int64 {
	d.catalog.countRecords()
	account := d.disk.peek(tenant)
	return account.room(floorForWrites) + account.evictable()
}

// Open implements store.Backend.
func (d *Directory) Open(ctx context.Context, tenant string, space store.Space, create bool) (store.Store, error) {
	if !create && !d.catalog.hasStore(tenant) {
		return nil, store.ErrNotExist
	}
	dir := d.catalog.dir(tenant)
	var file *storeFile
	withRoom := d.cleaner.withLastResort // a store of an older format is written before it can be read
	if !d.catalog.hasStore(tenant) {
		d.catalog.countRecords()
		withRoom = d.cleaner.withRoom
	}
	open := func() (err error) {
		file, err = dir.open(ctx, space, create)
		return err
	}
	err := d.trimmer.withAny(ctx, tenant, func() error { return withRoom(ctx, tenant, open) })
	if err != nil {
		return nil, err
	}
	return &tenantStore{
		reader:   file.reader,
		file:     file,
		release:  sync.OnceValue(dir.release),
		tenant:   tenant,
		catalog:  d.catalog,
		replaced: d.replaced,
		cleaner:  d.cleaner,
		trimmer:  d.trimmer,
	}, nil
}

// Tenants implements store.Backend.
func (d *Directory) Tenants(context.Context) ([]string, error) { return d.catalog.tenants() }

// Usage implements store.Backend.
func (d *Directory) Usage(_ context.Context, tenant string, space store.Space) (store.Usage, error) {
	if !d.catalog.hasStore(tenant) {
		return store.Usage{}, nil
	}
	found, err := d.catalog.dir(tenant).summarise()
	if err != nil {
		return store.Usage{}, err
	}
	return found.totals.Usage, found.space.Check(space)
}

// CheckRoom implements store.Backend. It claims and evicts nothing, so asking can fail no write or export.
func (d *Directory) CheckRoom(ctx context.Context, tenant string, size int64) error {
	d.catalog.countRecords()
	bytes := bytesToWrite(0, size) + journalCommitBytes
	if !d.catalog.hasStore(tenant) {
		bytes += newStoreBytes
	}
	account := d.disk.peek(tenant)
	return d.cleaner.withReclaim(ctx, tenant, func() error { return account.check(bytes - account.evictable()) })
}

// Delete implements store.Backend.
func (d *Directory) Delete(ctx context.Context, tenant, id string) error {
	if id != "" {
		if !d.catalog.hasStore(tenant) {
			return store.ErrNotExist
		}
		// No swap can come between this and the erasure, since the caller keeps the store closed.
		if found, err := d.catalog.dir(tenant).summarise(); err != nil || found.id != id {
			return record.ErrStoreChanged
		}
	}
	// Even a rename may need a block.
	return d.cleaner.withLastResort(ctx, tenant, func() error {
		if err := d.replaced.eraseAllOf(tenant); err != nil {
			return classify(err)
		}
		return d.catalog.dir(tenant).erase()
	})
}

// MarkLost implements store.Backend.
func (d *Directory) MarkLost(_ context.Context, tenant string) error {
	return d.catalog.dir(tenant).markLost()
}

// Draft implements store.Backend.
func (d *Directory) Draft(ctx context.Context, tenant string, space store.Space) (store.Draft, error) {
	d.catalog.countRecords()
	files := filesIn(temporaryPath(d.catalog.root.pathOf(tenant)))
	account := d.disk.accountOf(tenant)
	state := newStoreState(files, account)
	state.isDraft = true
	withRoom := func(ctx context.Context, write func() error) error {
		return d.trimmer.withAny(ctx, tenant, func() error { return account.withEviction(write) })
	}
	return newDraft(ctx, state, space, withRoom, d.swapInto(tenant))
}

// Replaced implements store.Backend. A store that cannot be read has no Usage.
func (d *Directory) Replaced(_ context.Context, tenant string) ([]store.Replaced, error) {
	return d.replaced.list(tenant)
}

// ScanReplaced implements store.Backend.
func (d *Directory) ScanReplaced(
	ctx context.Context, tenant string, keys []record.Key, overlayBytes int64, visit func(record.Record),
) (unreadable []string, err error) {
	dirs, err := d.replaced.findKept(tenant)
	if err != nil {
		return nil, err
	}
	return d.replaced.each(dirs, func(replaced *replacedStore) error {
		return replaced.scan(ctx, keys, overlayBytes, visit)
	})
}

// ReadReplacedJournals implements store.Backend.
func (d *Directory) ReadReplacedJournals(
	ctx context.Context, tenant string, read func(store.JournalReader) error,
) (unreadable []string, err error) {
	dirs, err := d.replaced.findKept(tenant)
	if err != nil {
		return nil, err
	}
	return d.replaced.each(dirs, func(replaced *replacedStore) error {
		return replaced.use(ctx, func(file *storeFile) error { return file.reader.ReadJournal(ctx, read) })
	})
}

// Restore implements store.Backend.
func (d *Directory) Restore(ctx context.Context, tenant string, space store.Space, id string) (store.Swap, error) {
	var swap store.Swap
	err := d.replaced.with(tenant, id, func(files storeFiles) error {
		if !files.exists() {
			return store.ErrNotExist
		}
		state := newStoreState(files, d.disk.accountOf(tenant))
		defer state.uncount()
		incoming, err := openFile(ctx, state, &space)
		if err != nil {
			return err
		}
		// The swap writes to the store, and a damaged store must stay as it is.
		err = incoming.reader.verify(ctx)
		if err == nil {
			swap, err = d.swapInto(tenant)(ctx, incoming, true)
		}
		if err == nil {
			d.catalog.dir(tenant).state.markVerified() // so that its scrubbing goes on
		}
		return errors.Join(err, incoming.close())
	})
	return swap, err
}

// Discard implements store.Backend.
func (d *Directory) Discard(_ context.Context, tenant, id string) error {
	return d.replaced.with(tenant, id, eraseFiles)
}

// swapInto returns the function that gives a tenant another store.
func (d *Directory) swapInto(tenant string) swapFunc {
	return func(ctx context.Context, incoming *storeFile, replace bool) (store.Swap, error) {
		dir := d.catalog.dir(tenant)
		// Once the store is replaced, it would have to be verified again before it is scrubbed.
		if dir.state.needsScrub.Load() {
			d.cleaner.cleanBeforeSwap(ctx, dir)
		}
		d.replaced.expect(tenant)
		defer d.replaced.track(tenant)
		return dir.swap(incoming, replace)
	}
}
