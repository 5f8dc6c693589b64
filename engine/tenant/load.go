package tenant

import (
	"context"
	"errors"
	"io"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A loader builds an index from a snapshot of a store. No one else has the index until it is
// whole, so the loader needs no lock, and may wait for memory.
type loader struct {
	store  *storeHandle
	memory memory
	cache  *nearest.Cache
}

type loadResult struct {
	index   *index.Index
	version store.Version
	// skippedVectors means that saved codes were used, so that some vectors have not been checked.
	skippedVectors bool
	// areCodesStale means that some saved codes are unreadable, or are of no present record.
	areCodesStale bool
}

// A loadBatch holds its weight in a semaphore until it has been indexed. That bounds the memory of a load's
// texts and vectors. It also bounds the number of batches, so that sending one never blocks.
type loadBatch struct {
	records []index.Parsed
	weight  int64
}

const (
	inFlightBatches = 8
	inFlightBytes   = inFlightBatches * batchBytes
)

func (l loader) load(ctx context.Context, useSavedCodes bool) (loadResult, error) {
	defer l.memory.set(budget.ForLoading, 0)
	x := index.New(l.cache)
	result, err := l.fill(ctx, x, useSavedCodes)
	if err != nil {
		x.Close()
	}
	return result, err
}

func (l loader) fill(ctx context.Context, x *index.Index, useSavedCodes bool) (loadResult, error) {
	builder := index.NewLoader(x)
	reserve := l.memory.reserveAsItGrows(ctx, budget.ForIndex)
	grown := func() error { return reserve(storeFootprint + x.Footprint()) }
	if cache := l.store.cache(); cache != nil && useSavedCodes {
		err := cache.Load(ctx, func(saved io.Reader) error { return builder.Restore(saved, l.store.id(), grown) })
		if err != nil && !errors.Is(err, store.ErrNotExist) {
			return loadResult{}, err
		}
	}
	var skipVector func(record.Record) bool
	if builder.HasCodes() {
		skipVector = builder.HasCode
	}

	// Reading the snapshot, indexing its records and indexing their words each have a goroutine.
	var version store.Version
	group, groupCtx := errgroup.WithContext(ctx)
	inFlight := semaphore.NewWeighted(inFlightBytes)
	parsed, applied := make(chan loadBatch, inFlightBatches), make(chan loadBatch, inFlightBatches)
	group.Go(func() (err error) {
		defer close(parsed)
		version, err = l.readBatches(groupCtx, skipVector, inFlight, parsed)
		return err
	})
	group.Go(func() error {
		defer close(applied)
		for batch := range parsed {
			for i := range batch.records {
				builder.Apply(&batch.records[i])
				if err := grown(); err != nil {
					return err
				}
			}
			applied <- batch
		}
		return nil
	})
	group.Go(func() error {
		keywords := newKeywordLoader(groupCtx, x.Keywords(), l.memory)
		for batch := range applied {
			if err := keywords.put(batch.records); err != nil {
				return err
			}
			inFlight.Release(batch.weight)
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return loadResult{}, err
	}
	usedAllCodes := builder.Finish()
	return loadResult{index: x, version: version, skippedVectors: skipVector != nil, areCodesStale: !usedAllCodes}, nil
}

// readBatches sends every record of one version, and returns that version.
func (l loader) readBatches(
	ctx context.Context, skipVector func(record.Record) bool, inFlight *semaphore.Weighted, to chan<- loadBatch,
) (store.Version, error) {
	const perRecord = 128
	reserveForText := l.memory.reserveAsItGrows(ctx, budget.ForLoading)
	var batch []index.Parsed
	var bytes int64
	send := func() error {
		weight := min(max(bytes, batchBytes), inFlightBytes)
		if err := fair.Yield(ctx); err != nil {
			return err
		}
		if err := inFlight.Acquire(ctx, weight); err != nil {
			return err
		}
		to <- loadBatch{records: batch, weight: weight}
		batch = make([]index.Parsed, 0, len(batch))
		bytes = 0
		return nil
	}
	version, err := l.store.snapshot(ctx, skipVector, func(stored record.Record) error {
		if err := reserveForText(textCopies * int64(len(stored.Text))); err != nil {
			return err
		}
		parsed, err := index.Parse(stored)
		if err != nil {
			return err
		}
		batch = append(batch, parsed)
		bytes += stored.Size() + perRecord
		if bytes < batchBytes {
			return nil
		}
		return send()
	})
	if err != nil {
		return 0, err
	}
	return version, send()
}
