package tenant

import (
	"context"
	"errors"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Toucher is the part of a Tenant that sets timestamps through the store's touch log.
type Toucher struct{ request request }

// Touch gives the selected documents the one member of set, a compact JSON object, whose value must be a timestamp.
// It changes only those that have a timestamp under that key, and counts them. The selection must have IDs.
//
// It waits for no write but an expiry's, and not for the store to be verified. With no room, or
// with a store that is busy or unavailable, it does nothing and returns no error.
func (t Toucher) Touch(ctx context.Context, selection Selection, set []byte) (touched int, err error) {
	key, spelling, err := parseTouch(set)
	if err != nil {
		return 0, err
	}
	err = t.request.use(ctx, func(o *Open) error {
		return o.locks.withTouches(ctx, func() (err error) {
			touched, err = appendTouch(ctx, o, selection, key, spelling)
			return err
		})
	})
	if record.IsLackOfRoom(err) || errors.Is(err, record.ErrBusy) || errors.Is(err, record.ErrUnavailable) {
		return 0, nil
	}
	return touched, err
}

func parseTouch(set []byte) (key record.KeyDigest, spelling string, _ error) {
	if fields, err := filter.ParseFields(set); err == nil && len(fields) == 1 {
		if spelling, isTimestamp := fields[0].Value.Spelling(); isTimestamp {
			return record.DigestOf(fields[0].Key), spelling, nil
		}
	}
	return 0, "", record.Invalidf("set must have one key, with an ISO 8601 timestamp; use a patch for anything else")
}

// appendTouch leaves the index as it is. The next request's follower reads the touch from the log.
func appendTouch(
	ctx context.Context,
	o *Open,
	selection Selection,
	key record.KeyDigest,
	spelling string,
) (int, error) {
	latest, err := o.follower.catchUpUnlessBusy(ctx)
	if err != nil || !o.store.exists() {
		return 0, err
	}
	if !o.memory.allowsRewrite() {
		warnOfLostTouch(ctx, o, record.ErrMemoryFull)
		return 0, nil
	}
	var numbers []int64
	seen := o.view.peek(func(x *index.Index) { numbers = x.Documents().Touchable(selection, key, spelling) })
	touch := record.Touch{Version: max(latest, seen), Key: key, Time: spelling}
	touches := func(yield func(record.Touch) bool) {
		for _, touch.Number = range numbers {
			if !yield(touch) {
				return
			}
		}
	}
	for frame := range store.EncodeTouches(o.store.id(), touches) {
		if err := o.store.touchLog().Append(ctx, frame); err != nil {
			warnOfLostTouch(ctx, o, err)
			return 0, ctx.Err()
		}
	}
	return len(numbers), ctx.Err()
}

// warnOfLostTouch logs once while a tenant is open, because every recall would repeat it.
func warnOfLostTouch(ctx context.Context, o *Open, cause error) {
	if ctx.Err() == nil && !o.hasLostTouch.Swap(true) {
		o.resources.Log.Warn("a tenant's touches are being dropped", "tenant", o.id, "error", cause)
	}
}
