package sqlite

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// swapFunc closes incoming and makes it a tenant's store, as store.Draft's Publish describes.
type swapFunc func(ctx context.Context, incoming *storeFile, replace bool) (store.Swap, error)

// roomFunc runs a write, and runs it again if it can make the room that the write lacks.
type roomFunc func(ctx context.Context, write func() error) error

// draft is a store like any other, in a directory that neither the catalog nor the cleaner knows.
// It implements store.Draft.
type draft struct {
	file     *storeFile
	withRoom roomFunc
	swap     swapFunc
}

func newDraft(
	ctx context.Context, state *storeState, space store.Space, withRoom roomFunc, swap swapFunc,
) (store.Draft, error) {
	if err := withRoom(ctx, func() error { return createFile(state, space, 0) }); err != nil {
		return nil, errors.Join(err, os.RemoveAll(state.files.dir))
	}
	file, err := openFile(ctx, state, &space)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(state.files.dir))
	}
	return draft{file: file, withRoom: withRoom, swap: swap}, nil
}

func (d draft) Add(ctx context.Context, records []record.Record) error {
	return d.withRoom(ctx, func() error { return d.insert(records) })
}

func (d draft) insert(records []record.Record) error {
	return d.file.writer.transact(func(t *transaction) error {
		for i := range records {
			plan, _, err := t.applyRecords(store.Batch{Inserts: records[i : i+1]}, nil)
			if err != nil {
				return err
			}
			if plan.Result.Inserted == 0 {
				return store.ErrRepeatedKey
			}
		}
		return nil
	})
}

func (d draft) WriteJournal(_ context.Context, write func(store.Journal) error) error {
	return d.file.writer.transact(func(t *transaction) error { return write(t.journalWith(t.claimForJournal)) })
}

func (d draft) Read(ctx context.Context, after int64) (page []record.Record, err error) {
	const pageRows = 1000
	var bytes int64
	err = d.file.reader.pool.read(ctx, func(c *connection) error {
		return scanRecords(ctx, c, func(r record.Record) error {
			page = append(page, r)
			bytes += r.Size()
			if bytes >= pageBytes {
				return errPageFull
			}
			return nil
		}, selectWithVectors+`WHERE number > ? ORDER BY number LIMIT ?`, after, pageRows)
	})
	if errors.Is(err, errPageFull) {
		err = nil
	}
	return page, err
}

func (d draft) Publish(ctx context.Context, replace bool) (store.Swap, error) {
	return d.swap(ctx, d.file, replace)
}

// Close finds nothing to remove if the draft was published, since its directory has been renamed.
func (d draft) Close() error {
	defer d.file.state.uncount()
	dir := d.file.state.files.dir
	return errors.Join(d.file.close(), os.RemoveAll(dir), syncDirectory(filepath.Dir(dir)))
}
