package sqlite

import (
	"context"
	"errors"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// tidyInterval lets a run of small writes share one checkpoint.
	tidyInterval = time.Second
	// tidySlice keeps one tenant's huge delete from holding up another's small one.
	tidySlice = 100 * time.Millisecond
	// reclaimTimeout is how long a write on a full disk waits for space that is on its way back.
	reclaimTimeout = 10 * time.Second
)

// keepTidy is the janitor. It works on one store at a time, so it takes at most one core.
func (d *Directory) keepTidy() {
	for {
		select {
		case <-d.running.Done():
			return
		case <-time.After(tidyInterval):
			d.Cleanup(d.running)
		}
	}
}

// Cleanup erases what has been deleted or replaced, and gives its space back, until that is done
// or ctx ends. It runs by itself every second.
func (d *Directory) Cleanup(ctx context.Context) {
	for more := true; more && ctx.Err() == nil; {
		more = false
		for _, h := range d.allHomes() {
			if h.isDue.Load() && ctx.Err() == nil {
				more = d.tidyFor(h, tidySlice) || more
			}
		}
	}
}

func (d *Directory) reclaim(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, reclaimTimeout)
	defer cancel()
	d.Cleanup(ctx)
}

func (d *Directory) tidyFor(h *home, slice time.Duration) (more bool) {
	d.janitor.Lock()
	defer d.janitor.Unlock()
	h.tidying.Lock()
	defer h.tidying.Unlock()
	s, err := h.openIfDue(d.running)
	if s != nil {
		more = true
		for end := time.Now().Add(slice); more && err == nil && time.Now().Before(end); {
			more, err = s.tidyStep()
		}
		err = errors.Join(err, s.Close())
	}
	if errors.Is(err, record.ErrDamaged) {
		h.isDue.Store(false)
	}
	failed := err != nil && !errors.Is(err, errLogInUse) && d.running.Err() == nil
	if failed && !h.tidyFailed {
		d.log.Error("deleted records are not yet erased", "tenant", h.tenant, "error", err)
	}
	h.tidyFailed = failed
	return more && err == nil
}

// Resume finishes, in the background, the erasing that an earlier process left undone.
// It would otherwise wait for each tenant's next request, which may never come.
func (d *Directory) Resume(space store.Space) {
	d.background.Go(func() {
		tenants, err := d.Tenants(d.running)
		if err != nil {
			d.log.Error("cannot list the stores", "error", err)
		}
		for _, tenant := range tenants {
			if h := d.home(tenant); h.isUntidy.Load() && !h.isSound.Load() {
				if err := d.verify(h, space); err != nil && d.running.Err() == nil {
					d.log.Error("deleted records are not yet erased", "tenant", tenant, "error", err)
				}
			}
		}
	})
}

func (d *Directory) verify(h *home, space store.Space) error {
	h.tidying.Lock()
	defer h.tidying.Unlock()
	s, err := h.open(d.running, space, false)
	if errors.Is(err, store.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(s.readWhole(d.running), s.Close())
}
