package tenant

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// upkeep is what is done for an open tenant between its requests: checking the vectors
// that its load skipped, and saving its codes so that the next load may skip them too.
type upkeep struct {
	// These two are set by the load. Stale codes include some that are of no present record.
	skippedVectors, areCodesStale bool
	// checked is closed once the whole store has been read, or checkErr says why not.
	checked  chan struct{}
	checkErr error
	// codesAtSave is the index's CodesMade when they were last saved.
	codesAtSave int64

	stop    context.CancelFunc
	stopped chan struct{}
}

// startUpkeep follows a load that has succeeded.
func (r *resident) startUpkeep() {
	u := &r.upkeep
	var ctx context.Context
	ctx, u.stop = context.WithCancel(r.registry.running)
	u.checked, u.stopped = make(chan struct{}), make(chan struct{})
	go func() {
		defer close(u.stopped)
		if u.skippedVectors {
			u.checkErr = r.check(ctx)
		}
		close(u.checked)
		for u.checkErr == nil && ctx.Err() == nil {
			// A megabyte a second at most, for a tenant that deletes all the time.
			pause := r.registry.config.SaveInterval + time.Duration(r.saveCodes()>>20)*time.Second
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	}()
}

// endUpkeep comes after the last request.
func (r *resident) endUpkeep(isDisplaced bool) {
	if u := &r.upkeep; u.stop != nil {
		u.stop()
		if <-u.stopped; u.checkErr == nil && !isDisplaced {
			r.saveCodes()
		}
	}
}

// awaitCheck keeps writes from a store that may yet be refused. Reads need not wait: each checks what it reads.
func (r *resident) awaitCheck(ctx context.Context) error {
	if err := await(ctx, r.upkeep.checked, nil); err != nil {
		return err
	} else if errors.Is(r.upkeep.checkErr, context.Canceled) {
		return errReopen
	} else if r.upkeep.checkErr != nil {
		return fmt.Errorf("tenant %s: %w", r.id, r.upkeep.checkErr)
	}
	return nil
}

// check also fills what room the cache has.
func (r *resident) check(ctx context.Context) error {
	hasRoom := true
	_, err := r.store.Snapshot(ctx, nil, func(stored record.Record) error {
		// Waiting for the lock while this holds one of the store's connections could be a deadlock.
		if hasRoom && r.mu.TryRLock() {
			defer r.mu.RUnlock()
			hasRoom = r.index.Warm(stored)
		}
		return nil
	})
	if g := r.registry; err != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		if errors.Is(err, record.ErrDamaged) {
			g.refusals[r.id] = err
		}
		g.dismiss(r)
	}
	return err
}

// saveCodes does so if enough has changed, and returns how many bytes that took. A failure only makes the next load slower.
func (r *resident) saveCodes() (bytes int64) {
	u, g := &r.upkeep, r.registry
	r.mu.RLock()
	opened, version, saving := r.store, r.version, r.index.Saving()
	r.mu.RUnlock()
	if opened == nil || opened.Cache() == nil {
		return 0
	}
	var err error
	if u.areCodesStale {
		err = opened.Cache().Drop()
		u.areCodesStale = err != nil
	}
	// Making this share of the codes again adds little to a load.
	const tolerated = 32
	if err == nil && saving.Segments > 0 && (saving.CodesMade-u.codesAtSave > saving.Codes/tolerated || !opened.Cache().Exists()) {
		bytes = saving.Bytes
		if err = opened.Cache().Save(context.Background(), version, bytes, func(w io.Writer) error { return r.writeCodes(w, saving.Segments) }); err == nil {
			u.codesAtSave = saving.CodesMade
		}
	}
	if err != nil && !errors.Is(err, store.ErrConflict) && !errors.Is(err, record.ErrDiskFull) {
		g.config.Log.Warn("cannot save a tenant's codes, so it will load more slowly", "tenant", r.id, "error", err)
	}
	return bytes
}

func (r *resident) writeCodes(w io.Writer, segments int) error {
	var data []byte
	for place := range segments {
		r.mu.RLock()
		data = r.index.AppendCodes(data[:0], r.store.ID(), place)
		r.mu.RUnlock()
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}
