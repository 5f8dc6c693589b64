// Package sqlite keeps each tenant's store in one SQLite file:
//
//	DIR/lock
//	DIR/tenants/<hex of the tenant id>/store.db
//	DIR/tenants/<hex of the tenant id>/untidy     while deleted text awaits erasing
//	DIR/tenants/<hex of the tenant id>/codes      the store.Cache
//	DIR/tenants/<hex>.<time>.<store id>.replaced  such a directory, set aside for a day
//
// Ids are in hex because they are case-sensitive and some file systems are not.
// A commit returns after its write-ahead log entry is synced. A delete only hides its
// records; a janitor then erases them and shrinks the file, in small steps.
package sqlite

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// ErrLocked means that another process has the data directory.
var ErrLocked = errors.New("another process holds the lock")

const (
	directoryMode = 0o700
	fileMode      = 0o600
	storeName     = "store.db"
	// erasedSuffix marks a directory that a restart removes: one being erased, or a draft.
	erasedSuffix = ".erased"
)

// Directory is a locked data directory. It implements store.Backend.
type Directory struct {
	path string
	lock *os.File
	log  *slog.Logger
	disk disk
	// census is done before the first write, which must leave room for the closed stores too.
	census sync.Once

	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	// janitor is held while a store is tidied.
	janitor sync.Mutex
	// shelving is held while a replaced store is read, moved or erased.
	shelving sync.Mutex
	// swapping is held for the moment in which a home is between two stores.
	swapping sync.RWMutex

	mu    sync.Mutex
	homes map[string]*home
}

// Lock takes the data directory for this process, making it if needed. It does not wait.
func Lock(path string, log *slog.Logger) (*Directory, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, directoryMode); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(path, "lock"), os.O_CREATE|os.O_RDWR, fileMode)
	if err != nil {
		return nil, fmt.Errorf("open the data directory: %w", err)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(fmt.Errorf("%s: %w", lock.Name(), err), lock.Close())
	}
	d := &Directory{path: path, lock: lock, log: log, disk: disk{path: path}, homes: map[string]*home{}}
	if err := d.finishInterrupted(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	d.running, d.stop = context.WithCancel(context.Background())
	d.background.Go(d.keepTidy)
	d.background.Go(d.keepDiscardingExpired)
	return d, nil
}

// Close stops the janitor and releases the lock. Close the stores first.
func (d *Directory) Close() error {
	d.stop()
	d.background.Wait()
	return d.lock.Close()
}

// Open implements store.Backend.
func (d *Directory) Open(ctx context.Context, tenant string, space store.Space, create bool) (store.Store, error) {
	if !create && !d.has(tenant) {
		return nil, store.ErrNotExist
	}
	opened, err := d.home(tenant).open(ctx, space, create)
	if errors.Is(err, record.ErrDiskFull) {
		d.reclaim(ctx)
		opened, err = d.home(tenant).open(ctx, space, create)
	}
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// Tenants implements store.Backend.
func (d *Directory) Tenants(context.Context) ([]string, error) {
	d.swapping.RLock()
	defer d.swapping.RUnlock()
	entries, err := d.entries()
	var tenants []string
	for _, entry := range entries {
		if tenant, err := hex.DecodeString(entry.Name()); err == nil && d.has(string(tenant)) {
			tenants = append(tenants, string(tenant))
		}
	}
	return tenants, err
}

// Usage implements store.Backend.
func (d *Directory) Usage(_ context.Context, tenant string, space store.Space) (store.Usage, error) {
	d.swapping.RLock()
	exists := d.has(tenant)
	d.swapping.RUnlock()
	if !exists {
		return store.Usage{}, nil
	}
	found, err := d.home(tenant).summarise()
	if err != nil {
		return store.Usage{}, err
	}
	return found.usage, found.space.Check(space)
}

// CheckRoom implements store.Backend. It claims nothing, so asking cannot get a write refused.
func (d *Directory) CheckRoom(ctx context.Context, tenant string, size int64) error {
	d.countRecords()
	bytes := bytesToWrite(0, size)
	if !d.has(tenant) {
		bytes += newStoreBytes
	}
	err := d.disk.check(bytes)
	if errors.Is(err, record.ErrDiskFull) {
		// A write would wait for the space that erasing is about to return.
		d.reclaim(ctx)
		return d.disk.check(bytes)
	}
	return err
}

// Delete implements store.Backend.
func (d *Directory) Delete(_ context.Context, tenant string) error {
	if err := d.discardAll(func(s shelved) bool { return s.homePath == d.homePath(tenant) }); err != nil {
		return err
	}
	return d.home(tenant).erase()
}

// countRecords skips what it cannot read, since nothing can be deleted from that.
func (d *Directory) countRecords() {
	d.census.Do(func() {
		tenants, _ := d.Tenants(d.running)
		for _, tenant := range tenants {
			_, _ = d.home(tenant).summarise()
		}
	})
}

// finishInterrupted deals with the erasures, drafts and swaps that an earlier process left.
func (d *Directory) finishInterrupted() error {
	entries, err := d.entries()
	for _, entry := range entries {
		path := filepath.Join(d.tenantsPath(), entry.Name())
		if strings.HasSuffix(path, erasedSuffix) {
			err = errors.Join(err, os.RemoveAll(path))
		} else if homePath, isNext := strings.CutSuffix(path, nextSuffix); isNext {
			_, swapErr := (&home{directory: d, path: homePath}).finishSwap()
			err = errors.Join(err, swapErr)
		}
	}
	return err
}

func (d *Directory) tenantsPath() string { return filepath.Join(d.path, "tenants") }

func (d *Directory) homePath(tenant string) string {
	return filepath.Join(d.tenantsPath(), hex.EncodeToString([]byte(tenant)))
}

func (d *Directory) entries() ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(d.tenantsPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// has makes no lasting home, as a key for all tenants can name any number.
func (d *Directory) has(tenant string) bool { return (&home{path: d.homePath(tenant)}).hasStore() }

func (d *Directory) home(tenant string) *home {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.homes[tenant]
	if h == nil {
		h = &home{directory: d, tenant: tenant, path: d.homePath(tenant)}
		h.forget()
		d.homes[tenant] = h
	}
	return h
}

func (d *Directory) allHomes() []*home {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.homes))
}
