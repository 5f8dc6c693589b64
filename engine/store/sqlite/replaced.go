package sqlite

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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

// replacedStores lists and erases the stores that swaps have set aside.
type replacedStores struct {
	root tenantsRoot
	// mu is held while a replaced store is read, moved or erased. A swap adds one without it, in a single rename.
	mu sync.Mutex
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

// findKept returns a tenant's directories that have not expired.
func (r *replacedStores) findKept(tenant string) ([]replacedDir, error) {
	tenantPath := r.root.pathOf(tenant)
	return r.find(func(dir replacedDir) bool { return dir.tenantPath == tenantPath && !dir.isExpired() })
}

func (r *replacedStores) list(tenant string) ([]store.Replaced, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	dirs, err := r.findKept(tenant)
	var replaced []store.Replaced
	for _, dir := range dirs {
		found, _ := inspect(filesIn(dir.path))
		replaced = append(replaced, store.Replaced{ID: dir.id, Usage: found.totals.Usage, At: dir.at})
	}
	return replaced, err
}

// with lets work read, move or erase one replaced store. It returns store.ErrNotExist if that is not kept.
func (r *replacedStores) with(tenant, id string, work func(storeFiles) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	dirs, err := r.findKept(tenant)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		if dir.id == id {
			return work(filesIn(dir.path))
		}
	}
	return store.ErrNotExist
}

func (r *replacedStores) erase(matches func(replacedDir) bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	dirs, err := r.find(matches)
	for _, dir := range dirs {
		err = errors.Join(err, eraseDirectory(dir.path))
	}
	return err
}

func (r *replacedStores) eraseAllOf(tenant string) error {
	tenantPath := r.root.pathOf(tenant)
	return r.erase(func(dir replacedDir) bool { return dir.tenantPath == tenantPath })
}

// keepErasingExpired runs until ctx ends.
func (r *replacedStores) keepErasingExpired(ctx context.Context, log *slog.Logger) {
	for {
		if err := r.erase(replacedDir.isExpired); err != nil {
			log.Error("a replaced store is not yet erased", "error", err)
		}
		if !sleep(ctx, expiryInterval) {
			return
		}
	}
}
