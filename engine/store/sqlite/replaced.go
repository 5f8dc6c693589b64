package sqlite

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

const expiryInterval = time.Minute

var (
	storeIDPattern  = regexp.MustCompile(`^[A-Z0-9]{1,64}$`)
	replacedPattern = regexp.MustCompile(`^([0-9a-f]+)\.([0-9]{1,18})\.([A-Z0-9]+)\.replaced$`)
)

// replacedPath names the directory of a replaced store. The name is the only record of it.
func replacedPath(tenantPath string, at time.Time, id string) string {
	return fmt.Sprintf("%s.%d.%s.replaced", tenantPath, at.UnixMicro(), id)
}

// replacedDir is a directory that replacedPath has named.
type replacedDir struct {
	path, tenantPath string
	at               time.Time
	id               string
}

func (d replacedDir) isExpired() bool { return time.Since(d.at) >= store.KeepReplaced }

// replacedStores lists, deletes from and erases the stores that swaps have set aside.
type replacedStores struct {
	root tenantsRoot
	disk *disk

	mu sync.Mutex
	// used holds, by path, all of them, so that the disk counts them and the cleaner visits them.
	used map[string]*replacedStore
	// owners holds the path of every tenant that may have one. It spares the others' deletes a listing of root.
	owners map[string]bool
}

func newReplacedStores(root tenantsRoot, disk *disk) (*replacedStores, error) {
	r := &replacedStores{root: root, disk: disk, used: map[string]*replacedStore{}, owners: map[string]bool{}}
	dirs, err := r.findAll()
	for _, dir := range dirs {
		r.owners[dir.tenantPath] = true
		r.storeIn(dir)
	}
	return r, err
}

func (r *replacedStores) storeIn(dir replacedDir) *replacedStore {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.used[dir.path]
	if s == nil {
		tenant, _ := hex.DecodeString(filepath.Base(dir.tenantPath)) // the pattern admits only hex
		state := newStoreState(filesIn(dir.path), r.disk.accountOf(string(tenant)))
		s = &replacedStore{dir: &tenantDir{tenant: string(tenant), state: state, isReplaced: true}}
		r.used[dir.path] = s
	}
	return s
}

func (r *replacedStores) usedDirs() (dirs []*tenantDir) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.used {
		dirs = append(dirs, s.dir)
	}
	return dirs
}

// expect must come before a swap, which may leave the tenant a replaced store.
func (r *replacedStores) expect(tenant string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.owners[r.root.pathOf(tenant)] = true
}

// track comes after a swap.
func (r *replacedStores) track(tenant string) {
	dirs, _ := r.findKept(tenant) // whatever uses one tracks it too
	for _, dir := range dirs {
		r.storeIn(dir).usage() // reading its header tells the disk of its history
	}
}

func (r *replacedStores) mayHave(tenantPath string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.owners[tenantPath]
}

// find returns the directories that match, newest first.
func (r *replacedStores) find(matches func(replacedDir) bool) ([]replacedDir, error) {
	names, err := r.root.names()
	var found []replacedDir
	for _, name := range names {
		parts := replacedPattern.FindStringSubmatch(name)
		if parts == nil {
			continue
		}
		at, _ := strconv.ParseInt(parts[2], 10, 64) // the pattern admits only what fits
		dir := replacedDir{
			path:       r.root.join(name),
			tenantPath: r.root.join(parts[1]),
			at:         time.UnixMicro(at),
			id:         parts[3],
		}
		if matches(dir) {
			found = append(found, dir)
		}
	}
	slices.SortFunc(found, func(a, b replacedDir) int { return b.at.Compare(a.at) })
	return found, err
}

func (r *replacedStores) findAll() ([]replacedDir, error) {
	return r.find(func(replacedDir) bool { return true })
}

// findKept returns a tenant's directories that have not expired.
func (r *replacedStores) findKept(tenant string) ([]replacedDir, error) {
	tenantPath := r.root.pathOf(tenant)
	if !r.mayHave(tenantPath) {
		return nil, nil
	}
	return r.find(func(dir replacedDir) bool { return dir.tenantPath == tenantPath && !dir.isExpired() })
}

func (r *replacedStores) list(tenant string) ([]store.Replaced, error) {
	dirs, err := r.findKept(tenant)
	var replaced []store.Replaced
	for _, dir := range dirs {
		replaced = append(replaced, store.Replaced{ID: dir.id, Usage: r.storeIn(dir).usage(), At: dir.at})
	}
	return replaced, err
}

// each calls work for each of the stores in turn, and returns the ids of those that turn out to be unreadable.
func (r *replacedStores) each(dirs []replacedDir, work func(*replacedStore) error) (unreadable []string, _ error) {
	for _, dir := range dirs {
		if err := work(r.storeIn(dir)); isRefusal(err) {
			unreadable = append(unreadable, dir.id)
		} else if err != nil {
			return nil, fmt.Errorf("replaced store %s: %w", dir.id, err)
		}
	}
	return unreadable, nil
}

// with lets work move or erase one replaced store. It returns store.ErrNotExist if that is not kept.
func (r *replacedStores) with(tenant, id string, work func(storeFiles) error) error {
	dirs, err := r.findKept(tenant)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		if dir.id == id {
			return r.take(dir, work)
		}
	}
	return store.ErrNotExist
}

// take returns store.ErrNotExist if another caller has taken the store first.
func (r *replacedStores) take(dir replacedDir, work func(storeFiles) error) error {
	return r.storeIn(dir).take(func(files storeFiles) error {
		err := store.ErrNotExist
		if !isGone(dir.path) {
			err = work(files)
		}
		if isGone(dir.path) {
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.used, dir.path)
		}
		return err
	})
}

func isGone(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func eraseFiles(files storeFiles) error { return eraseDirectory(files.dir) }

func (r *replacedStores) erase(matches func(replacedDir) bool) error {
	dirs, err := r.find(matches)
	for _, dir := range dirs {
		if failure := r.take(dir, eraseFiles); !errors.Is(failure, store.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func (r *replacedStores) eraseAllOf(tenant string) error {
	tenantPath := r.root.pathOf(tenant)
	return r.erase(func(dir replacedDir) bool { return dir.tenantPath == tenantPath })
}

// maintain runs until ctx ends.
func (r *replacedStores) maintain(ctx context.Context, log *slog.Logger) {
	for {
		if err := r.erase(replacedDir.isExpired); err != nil {
			log.Error("a replaced store is not yet erased", "error", err)
		}
		if !sleep(ctx, expiryInterval) {
			return
		}
	}
}
