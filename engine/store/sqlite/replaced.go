package sqlite

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

// A replaced store's directory is named for its home, the time in Unix microseconds, and its id.
const replacedFormat = "%s.%d.%s.replaced"

var (
	storeIDPattern  = regexp.MustCompile(`^[A-Z0-9]{1,64}$`)
	replacedPattern = regexp.MustCompile(`^([0-9a-f]+)\.([0-9]{1,18})\.([A-Z0-9]+)\.replaced$`)
)

// A shelved store is one that has been replaced. Its Usage is not filled in.
type shelved struct {
	store.Replaced
	path, homePath string
}

func (s shelved) isExpired() bool { return time.Since(s.At) >= store.KeepReplaced }

// shelf lists the replaced stores that pass keep, newest first.
func (d *Directory) shelf(keep func(shelved) bool) (found []shelved, err error) {
	entries, err := d.entries()
	for _, entry := range entries {
		if parts := replacedPattern.FindStringSubmatch(entry.Name()); parts != nil {
			at, _ := strconv.ParseInt(parts[2], 10, 64) // the pattern admits only what fits
			s := shelved{
				Replaced: store.Replaced{ID: parts[3], At: time.UnixMicro(at)},
				path:     filepath.Join(d.tenantsPath(), entry.Name()), homePath: filepath.Join(d.tenantsPath(), parts[1]),
			}
			if keep(s) {
				found = append(found, s)
			}
		}
	}
	slices.SortFunc(found, func(a, b shelved) int { return b.At.Compare(a.At) })
	return found, err
}

// shelfOf lists a tenant's that have not expired.
func (d *Directory) shelfOf(tenant string) ([]shelved, error) {
	return d.shelf(func(s shelved) bool { return s.homePath == d.homePath(tenant) && !s.isExpired() })
}

// Replaced implements store.Backend. A store that cannot be read has no Usage.
func (d *Directory) Replaced(_ context.Context, tenant string) (replaced []store.Replaced, err error) {
	d.shelving.Lock()
	defer d.shelving.Unlock()
	found, err := d.shelfOf(tenant)
	for _, s := range found {
		held, _ := (&home{path: s.path}).inspect()
		s.Usage = held.totals.Usage
		replaced = append(replaced, s.Replaced)
	}
	return replaced, err
}

// Restore implements store.Backend.
func (d *Directory) Restore(ctx context.Context, tenant string, space store.Space, id string) (swap store.Swap, err error) {
	err = d.withShelved(tenant, id, func(s shelved) error {
		h := &home{directory: d, tenant: tenant, path: s.path}
		defer h.setRecords(0)
		incoming, err := h.open(ctx, space, false)
		if err != nil {
			return err
		}
		// Its numbering is about to be written, and a damaged store must stay as it is.
		if err = incoming.readWhole(ctx); err == nil {
			swap, err = d.home(tenant).swapFor(ctx, incoming, true)
		}
		return errors.Join(err, incoming.Close())
	})
	return swap, err
}

// Discard implements store.Backend.
func (d *Directory) Discard(_ context.Context, tenant, id string) error {
	return d.withShelved(tenant, id, func(s shelved) error { return eraseDirectory(s.path) })
}

func (d *Directory) withShelved(tenant, id string, work func(shelved) error) error {
	d.shelving.Lock()
	defer d.shelving.Unlock()
	found, err := d.shelfOf(tenant)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(found, func(s shelved) bool { return s.ID == id }); i >= 0 {
		return work(found[i])
	}
	return store.ErrNotExist
}

func (d *Directory) discardAll(doomed func(shelved) bool) error {
	d.shelving.Lock()
	defer d.shelving.Unlock()
	found, err := d.shelf(doomed)
	for _, s := range found {
		err = errors.Join(err, eraseDirectory(s.path))
	}
	return err
}

func (d *Directory) keepDiscardingExpired() {
	for {
		if err := d.discardAll(shelved.isExpired); err != nil {
			d.log.Error("a replaced store is not yet erased", "error", err)
		}
		select {
		case <-d.running.Done():
			return
		case <-time.After(time.Minute):
		}
	}
}

// eraseDirectory renames first, so that a crash leaves the store whole or gone.
func eraseDirectory(path string) error {
	erased := path + erasedSuffix
	if err := errors.Join(os.RemoveAll(erased), os.Rename(path, erased)); err != nil {
		return err
	}
	return errors.Join(syncDirectory(filepath.Dir(path)), os.RemoveAll(erased))
}
