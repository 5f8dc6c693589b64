package store

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// overlayTouchBytes is the most memory that an overlay takes for a touch.
const overlayTouchBytes = 56 + record.MaxTimestampBytes

// OverlayBytes is the memory with which WithTouches reads the log once, if each record has one touched key.
func OverlayBytes(records int64) int64 { return (records + 64) * 2 * overlayTouchBytes }

// ReadTouches is TouchLog.Read. It need not give the Version.
type ReadTouches func(ctx context.Context, after TouchPosition) (TouchPage, error)

// WithTouches returns a visitor for a Snapshot, which passes on each record with its touches.
func WithTouches(
	ctx context.Context, read ReadTouches, storeID string, bytes int64, visit func(record.Record) error,
) func(record.Record) error {
	o := &overlay{read: read, storeID: storeID, limit: int(max(2, bytes/overlayTouchBytes))}
	return func(r record.Record) error {
		if r.Number >= o.to {
			if err := o.load(ctx, r.Number); err != nil {
				return err
			}
		}
		r.Metadata = filter.Touch(r, o.touches[o.firstFrom(r.Number):o.firstFrom(r.Number+1)])
		return visit(r)
	}
}

// An overlay holds the touches of a range of record numbers, as many as its memory allows.
// The log is read again for the next range.
type overlay struct {
	read    ReadTouches
	storeID string
	limit   int

	// touches is sorted by number. It has all those for the numbers in [from, to).
	touches  []record.Touch
	from, to int64
}

func (o *overlay) firstFrom(number int64) int {
	return sort.Search(len(o.touches), func(i int) bool { return o.touches[i].Number >= number })
}

// load reads up to the end that the log has when it begins.
func (o *overlay) load(ctx context.Context, from int64) error {
	o.touches, o.from, o.to = o.touches[:0], from, math.MaxInt64
	page, err := o.read(ctx, TouchPosition{})
	for end := page.End; err == nil; page, err = o.read(ctx, page.Next) {
		for touch := range page.Touches(o.storeID) {
			o.add(touch)
		}
		if page.Reaches(end) {
			o.tidy()
			return nil
		}
		if err := fair.Yield(ctx); err != nil {
			return err
		}
	}
	return err
}

func (o *overlay) add(touch record.Touch) {
	if touch.Number < o.from || touch.Number >= o.to {
		return
	}
	o.touches = append(o.touches, touch)
	if len(o.touches) < o.limit {
		return
	}
	o.tidy()
	// The range narrows, to leave room for the rest of the log. It always keeps its first number.
	if keep := o.limit / 4 * 3; len(o.touches) > keep {
		o.to = max(o.touches[keep].Number, o.from+1)
		o.touches = slices.DeleteFunc(o.touches, func(t record.Touch) bool { return t.Number >= o.to })
		o.limit = max(o.limit, len(o.touches)/3*4+4)
	}
}

// tidy sorts the touches, and drops each that a later one overrides whatever the record's version is.
func (o *overlay) tidy() {
	slices.SortStableFunc(o.touches, func(a, b record.Touch) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Key, b.Key))
	})
	kept := o.touches[:0]
	for _, touch := range o.touches {
		for len(kept) > 0 && overrides(touch, kept[len(kept)-1]) {
			kept = kept[:len(kept)-1]
		}
		kept = append(kept, touch)
	}
	o.touches = kept
}

func overrides(later, earlier record.Touch) bool {
	return later.Number == earlier.Number && later.Key == earlier.Key && later.Version >= earlier.Version
}
