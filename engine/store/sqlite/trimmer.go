package sqlite

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
)

// trimmer drops the oldest history, so that a write is not refused for the space that history takes.
type trimmer struct{ cleaner *cleaner }

// withOwn runs a tenant's write. While the disk is full, it drops some of that tenant's history and runs it again.
func (t trimmer) withOwn(ctx context.Context, tenant string, write func() error) error {
	return t.retry(ctx, write, func() []*tenantDir {
		return slices.DeleteFunc(t.largestFirst(), func(dir *tenantDir) bool { return dir.tenant != tenant })
	})
}

// withAny is withOwn that goes on to the other tenants, once the writer has no history left.
func (t trimmer) withAny(ctx context.Context, tenant string, write func() error) error {
	return t.retry(ctx, write, func() []*tenantDir {
		var own, others []*tenantDir
		for _, dir := range t.largestFirst() {
			if dir.tenant == tenant {
				own = append(own, dir)
			} else {
				others = append(others, dir)
			}
		}
		return append(own, others...)
	})
}

func (t trimmer) retry(ctx context.Context, write func() error, candidates func() []*tenantDir) error {
	for attempt := int64(1); ; attempt++ {
		err := write()
		if !errors.Is(err, record.ErrDiskFull) || errors.Is(err, errLogInUse) {
			return err
		}
		lacking, _ := errors.AsType[shortage](err)
		if !t.free(ctx, candidates(), int64(lacking), attempt) {
			return err
		}
	}
}

// largestFirst returns the stores that have history to drop.
func (t trimmer) largestFirst() []*tenantDir {
	sizes := map[*tenantDir]int64{}
	dirs := slices.DeleteFunc(t.cleaner.allDirs(), func(dir *tenantDir) bool {
		sizes[dir] = dir.state.droppable()
		return sizes[dir] == 0
	})
	slices.SortFunc(dirs, func(a, b *tenantDir) int { return cmp.Compare(sizes[b], sizes[a]) })
	return dirs
}

// free drops history from the first of the stores that can give any, and reports whether one could.
func (t trimmer) free(ctx context.Context, dirs []*tenantDir, lacking, attempt int64) bool {
	var droppable int64
	for _, dir := range dirs {
		droppable += dir.state.droppable()
	}
	// A write that can never fit must not cost anyone their history. Pages that are half empty free twice their bytes.
	if lacking > 2*droppable {
		return false
	}
	return slices.ContainsFunc(dirs, func(dir *tenantDir) bool {
		// Some more goes, so that the next writes need not wait for this too. It grows with each attempt, because
		// a write that claims as it goes knows only what its next claim lacks.
		spare := dir.state.disk.overdraftLimit() / 4
		return t.drop(ctx, dir, lacking+attempt*attempt*spare)
	})
}

// drop takes about this many bytes of history from a store, and gives their space back to the volume.
func (t trimmer) drop(ctx context.Context, dir *tenantDir, bytes int64) (droppedAny bool) {
	err := dir.withVerified(ctx, t.cleaner.space.Load(), func(w *writer) error {
		for bytes > 0 && fair.Yield(ctx) == nil {
			fair.AwaitStore(ctx)
			dropped, err := w.trimStep(bytes)
			if errors.Is(err, record.ErrDiskFull) && t.cleaner.makeRoom() {
				continue
			}
			if err != nil || dropped == 0 {
				return err
			}
			droppedAny = true
			bytes -= dropped
		}
		return nil
	})
	if isRefusal(err) {
		dir.state.refuse()
	}
	t.cleaner.cleanNow(ctx, []*tenantDir{dir})
	return droppedAny
}
