package tenant

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/errgroup"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// load reads no vector whose code has been saved, if it may use those.
func (r *resident) load(ctx context.Context, mayUseCodes bool) error {
	g := r.registry
	opened, err := g.backend.Open(ctx, r.id, g.config.Space, false)
	if errors.Is(err, store.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := r.loadFrom(ctx, opened, mayUseCodes); err != nil {
		return errors.Join(err, opened.Close())
	}
	return nil
}

func (r *resident) loadFrom(ctx context.Context, opened store.Store, mayUseCodes bool) (err error) {
	g := r.registry
	if err := g.loads.Acquire(ctx, 1); err != nil {
		return err
	}
	defer g.loads.Release(1)
	loaded, reserve := index.New(g.cache), g.reserveAsItGrows(ctx, r, forIndex, 0)
	defer func() {
		if err != nil {
			loaded.Close()
		}
	}()
	loader, grown := loaded.Loader(), func() error { return reserve(storeFootprint + loaded.Footprint()) }
	if cache := opened.Cache(); cache != nil && mayUseCodes {
		err := cache.Load(ctx, func(saved io.Reader) error { return loader.Restore(saved, opened.ID(), grown) })
		if err != nil && !errors.Is(err, store.ErrNotExist) {
			return err
		}
	}
	var hasCode func(record.Record) bool
	if loader.HasCodes() {
		hasCode = loader.HasCode
	}
	version, err := snapshotAhead(ctx, opened, hasCode, func(parsed index.Parsed) error {
		loader.Apply(parsed)
		return grown()
	})
	if err == nil {
		r.store, r.index, r.version = opened, loaded, version
		r.upkeep.skippedVectors, r.upkeep.areCodesStale = hasCode != nil, !loader.Finish()
	}
	return err
}

// snapshotAhead is a Snapshot whose reading and parsing run a little ahead of visit, on another core.
func snapshotAhead(ctx context.Context, from store.Store, skipVector func(record.Record) bool, visit func(index.Parsed) error) (version store.Version, err error) {
	const batchBytes, perRecord = 128 << 10, 128
	group, ctx := errgroup.WithContext(ctx)
	batches := make(chan []index.Parsed, 2)
	group.Go(func() (err error) {
		defer close(batches)
		var batch []index.Parsed
		var bytes int64
		send := func() error {
			select {
			case batches <- batch:
				batch, bytes = make([]index.Parsed, 0, len(batch)), 0
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if version, err = from.Snapshot(ctx, skipVector, func(stored record.Record) error {
			parsed, err := index.Parse(stored)
			if batch, bytes = append(batch, parsed), bytes+stored.Size()+perRecord; err == nil && bytes >= batchBytes {
				return send()
			}
			return err
		}); err != nil {
			return err
		}
		return send()
	})
	group.Go(func() error {
		for batch := range batches {
			for _, parsed := range batch {
				if err := visit(parsed); err != nil {
					return err
				}
			}
		}
		return nil
	})
	err = group.Wait()
	return version, err
}
