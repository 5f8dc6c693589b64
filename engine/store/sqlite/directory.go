// Package sqlite keeps each tenant's store in one SQLite file:
//
//	DIR/lock
//	DIR/tenants/<hex of the tenant id>/store.db
//
// Ids are in hex because they are case-sensitive and some file systems are not.
// A commit returns after its write-ahead log entry is synced.
package sqlite

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"crewmemory.dev/warm-operator/engine/store"
)

// ErrLocked means that another process has the data directory.
var ErrLocked = errors.New("another process holds the lock")

const (
	directoryMode = 0o700
	fileMode      = 0o600
)

// Directory is a locked data directory. It implements store.Backend.
type Directory struct {
	path string
	lock *os.File
}

// Lock takes the data directory for this process, making it if needed. It does not wait.
func Lock(path string) (*Directory, error) {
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
	return &Directory{path: path, lock: lock}, nil
}

// Close releases the lock. Close the stores first.
func (d *Directory) Close() error { return d.lock.Close() }

// Open implements store.Backend. Calls for one tenant must not overlap.
func (d *Directory) Open(ctx context.Context, tenant string, space store.Space, create bool) (store.Store, error) {
	path := filepath.Join(d.path, "tenants", hex.EncodeToString([]byte(tenant)), "store.db")
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if !create {
			return nil, store.ErrNotExist
		}
		err = d.create(ctx, path, space)
	}
	if err != nil {
		return nil, err
	}
	return open(ctx, path, space)
}

// create builds the file under another name first, so that a file with the real name
// and no schema is always damage, never an interrupted creation.
func (d *Directory) create(ctx context.Context, path string, space store.Space) error {
	home, draft := filepath.Dir(path), path+".new"
	if err := os.MkdirAll(home, directoryMode); err != nil {
		return err
	}
	if err := os.WriteFile(draft, nil, fileMode); err != nil {
		return err
	}
	if err := initialise(ctx, draft, space); err != nil {
		return fmt.Errorf("create the store: %w", err)
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return errors.Join(syncDirectory(home), syncDirectory(filepath.Dir(home)), syncDirectory(d.path))
}

func syncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}
