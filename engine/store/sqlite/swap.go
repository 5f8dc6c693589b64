package sqlite

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

// This file swaps and erases whole directories, in steps that a crash cannot leave half done.

const (
	// nextSuffix marks a directory that is to become a tenant's. That takes two more renames, so
	// the rename to this name is what commits a swap, and a restart finishes it.
	nextSuffix = ".next"
	// erasedSuffix marks a directory that a restart removes: a draft, or one that is being erased.
	erasedSuffix = ".erased"
)

// recoverFromCrash finishes the erasures and swaps that an earlier process left, and removes its drafts.
func recoverFromCrash(root tenantsRoot) error {
	names, err := root.names()
	for _, name := range names {
		if strings.HasSuffix(name, erasedSuffix) {
			err = errors.Join(err, os.RemoveAll(root.join(name)))
		} else if target, isNext := strings.CutSuffix(name, nextSuffix); isNext {
			err = errors.Join(err, resumeSwap(filesIn(root.join(target))))
		}
	}
	return err
}

func resumeSwap(target storeFiles) error {
	old, err := promoteNext(target)
	if err != nil {
		return err
	}
	return old.finishSwap()
}

// moveIntoPlace renames the directory from to target's, and moves the store that was there aside.
// If it fails, it undoes its renames. If it succeeds, the caller must call finishSwap.
func moveIntoPlace(from string, target storeFiles) (oldStore, error) {
	next := target.dir + nextSuffix
	if err := renameDurably(from, next); err != nil {
		return oldStore{}, errors.Join(classify(err), undoRename(from, next))
	}
	old, err := promoteNext(target)
	if err != nil {
		return oldStore{}, errors.Join(classify(err), undoRename(from, next))
	}
	return old, nil
}

// promoteNext moves target's directory aside, if there is one, and gives its name to the one with nextSuffix.
func promoteNext(target storeFiles) (oldStore, error) {
	old := oldStore{path: temporaryPath(target.dir)}
	if current, mayHoldRecords := inspect(target); mayHoldRecords {
		now := time.Now().Truncate(time.Microsecond)
		old.replaced = &store.Replaced{ID: current.id, Usage: current.totals.Usage, At: now}
		old.path = replacedPath(target.dir, now, current.id)
	}
	if err := os.Rename(target.dir, old.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return oldStore{}, err
	}
	if err := os.Rename(target.dir+nextSuffix, target.dir); err != nil {
		return oldStore{}, errors.Join(err, undoRename(target.dir, old.path))
	}
	return old, nil
}

// oldStore is the directory that a swap has moved aside.
type oldStore struct {
	path string
	// replaced is nil if it held no records, and so is not kept.
	replaced *store.Replaced
}

// finishSwap makes the swap's renames durable, and then removes the old store unless it is kept.
func (o oldStore) finishSwap() error {
	if err := syncDirectory(filepath.Dir(o.path)); err != nil || o.replaced != nil {
		return err
	}
	return os.RemoveAll(o.path)
}

// inspect describes a closed store. If its header cannot be read, it may hold records, and gets a random id.
func inspect(files storeFiles) (found header, mayHoldRecords bool) {
	if !files.exists() {
		return header{}, false
	}
	found, err := files.readHeader()
	if err != nil || !storeIDPattern.MatchString(found.id) {
		return header{id: rand.Text()}, true
	}
	return found, found.totals.Records > 0
}

// eraseDirectory renames first, so that a crash leaves the store whole or gone.
func eraseDirectory(path string) error {
	erased := path + erasedSuffix
	if err := errors.Join(os.RemoveAll(erased), os.Rename(path, erased)); err != nil {
		return err
	}
	return errors.Join(syncDirectory(filepath.Dir(path)), os.RemoveAll(erased))
}

// temporaryPath returns an unused name beside a tenant's directory, which a restart removes.
func temporaryPath(tenantPath string) string { return tenantPath + "." + rand.Text() + erasedSuffix }

func renameDurably(from, to string) error {
	if err := errors.Join(syncDirectory(from), os.Rename(from, to)); err != nil {
		return err
	}
	return syncDirectory(filepath.Dir(to))
}

// undoRename does nothing if the rename did not happen.
func undoRename(from, to string) error {
	if err := os.Rename(to, from); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
