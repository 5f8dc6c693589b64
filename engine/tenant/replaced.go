package tenant

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// This file finds what a delete selects in the tenant's replaced stores. A store deletes the same keys from those
// as from itself, but they may hold selected records that it does not. They have no index, so they are read whole.

// Copies is what a selection finds in the tenant's replaced stores.
type Copies struct {
	keys []record.Key
	// Unreadable names the replaced stores that are damaged or of a newer format. They may hold more.
	Unreadable []string
}

// Count counts a record once, however many of the stores hold it.
func (c Copies) Count() int { return len(c.keys) }

// FindCopies finds the selected documents in the replaced stores.
func (w Writer) FindCopies(ctx context.Context, selection Selection) (copies Copies, err error) {
	err = w.request.use(ctx, func(o *Open) (err error) {
		if err := w.request.reserveForKeys(ctx, 0, 0, true); err != nil {
			return err
		}
		copies, err = w.findCopies(ctx, o, selection)
		return err
	})
	return copies, err
}

func (w Writer) findCopies(ctx context.Context, o *Open, selection Selection) (Copies, error) {
	var keys []record.Key
	var overlayBytes int64
	if filter.DependsOnTouches(selection.Filter) {
		overlayBytes = w.request.maxOverlayBytes()
	} else if selection.IDs != nil {
		keys = documentKeys(selection.IDs)
		selection.IDs = nil
	}
	found := map[record.Key]bool{}
	sieve := index.NewSieve(o.resources.Cache, selection, func(key record.Key) { found[key] = true })
	unreadable, err := o.scanReplaced(ctx, keys, overlayBytes, sieve.Offer)
	sieve.Flush()
	return Copies{keys: slices.Collect(maps.Keys(found)), Unreadable: unreadable}, cmp.Or(err, ctx.Err())
}

// DeleteCopies deletes the selected documents from the replaced stores alone.
func (w Writer) DeleteCopies(ctx context.Context, selection Selection) (copies Copies, err error) {
	_, err = w.request.write(ctx, WriteOptions{}, writePlan{
		reserve:   func(*Open) error { return w.request.reserveForKeys(ctx, 0, 0, true) },
		makeBatch: func(*Open) (store.Batch, error) { return store.Batch{}, nil },
		findCopies: func(o *Open) (_ []record.Key, err error) {
			copies, err = w.findCopies(ctx, o, selection)
			return copies.keys, err
		},
	})
	return copies, err
}

// findNoteCopies finds the selected notes in the replaced stores.
func findNoteCopies(ctx context.Context, o *Open, selection NoteSelection) (keys []record.Key, err error) {
	// An id that the tenant has means that note, though a replaced store may have given it to another.
	if selection.Numbers != nil {
		_, err := o.follower.readLatest(ctx, func(x *index.Index) {
			selection.Numbers = slices.DeleteFunc(slices.Clone(selection.Numbers), x.Notes().Has)
		})
		if err != nil || len(selection.Numbers) == 0 {
			return nil, err
		}
	}
	isSelected := selection.Matcher()
	_, err = o.scanReplaced(ctx, nil, 0, func(r record.Record) {
		if isSelected(r) {
			keys = append(keys, r.Key)
		}
	})
	return keys, err
}
