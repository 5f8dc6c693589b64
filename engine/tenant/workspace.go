package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/store"
)

// A request reserves the memory for its work on the index before it starts, since it cannot wait under the index's
// lock. The reservation for its reply takes that one's place once the records are chosen.

const (
	// A delete holds at least the key of each record that it selects, and a store may plan them all at once.
	leastPerDeleted, mostPerDeleted = 64, 256
	// mostPerCopy is a key outside the index, in the set that finds repeats and in the list that is made of that.
	mostPerCopy = 192
)

// reserve waits for the memory that a selection takes, and for as much more as work says.
func (r request) reserve(ctx context.Context, o *Open, selection Selection, work func(*index.Index) int64) error {
	var bytes int64
	o.view.peek(func(x *index.Index) { bytes = x.Documents().SelectionBytes(selection) + work(x) })
	return r.reply.Between(ctx, bytes, bytes)
}

func noMore(*index.Index) int64 { return 0 }

// reserveToDelete is for a delete of the documents that a selection finds.
func (r request) reserveToDelete(ctx context.Context, o *Open, selection Selection) error {
	if selection.IDs != nil && !filter.DependsOnTouches(selection.Filter) {
		return r.reserve(ctx, o, selection, func(*index.Index) int64 {
			return (mostPerDeleted + mostPerCopy) * int64(len(selection.IDs))
		})
	}
	count, bytes, err := r.measure(ctx, o, selection)
	if err != nil {
		return err
	}
	return r.reserveForKeys(ctx, o, count, bytes)
}

// measure returns about how many documents a selection finds, and the memory that finding them takes.
func (r request) measure(ctx context.Context, o *Open, selection Selection) (count int, bytes int64, err error) {
	if err := r.reserve(ctx, o, selection, noMore); err != nil {
		return 0, 0, err
	}
	o.view.peek(func(x *index.Index) {
		count = x.Documents().Count(selection)
		bytes = x.Documents().SelectionBytes(selection)
	})
	return count, bytes, nil
}

// reserveForKeys is for a delete of this many records that takes some more bytes.
// It may also find any record of the replaced stores, and any state in history.
func (r request) reserveForKeys(ctx context.Context, o *Open, count int, bytes int64) error {
	replaced, err := r.resources.Backend.Replaced(ctx, r.id)
	if err != nil {
		return err
	}
	kept, err := o.historyStats(ctx)
	if err != nil {
		return err
	}
	most := bytes + mostPerDeleted*int64(count)
	for _, each := range replaced {
		most += index.SieveBytes + r.overlayBytes(each.Records) + mostPerCopy*each.Records
	}
	if kept.KeptStates > 0 {
		most += index.SieveBytes + min(kept.Bytes, journalPageBytes) + mostPerCopy*kept.KeptStates
	}
	return r.reply.Between(ctx, bytes+leastPerDeleted*int64(count), most)
}

// overlayBytes is the memory for the touches of a store that is read without an index.
func (r request) overlayBytes(records int64) int64 {
	return min(store.OverlayBytes(records), r.maxOverlayBytes())
}

func (r request) maxOverlayBytes() int64 { return r.reply.Share() / 8 }
