package tenant

import (
	"context"
	"strconv"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/wire"
)

// ErrRunNotFound means that the tenant has no such run, or no longer lists it.
var ErrRunNotFound = history.ErrRunNotFound

// journalPageBytes is about the most that one read of a journal returns.
const journalPageBytes = 1 << 20

// RunPage asks for one page of runs, or of a run's changes.
type RunPage struct {
	Cursor string
	Limit  int
	// KeepHistory is the tenant's setting.
	KeepHistory time.Duration
}

// Runs is the part of a Tenant that reads its journal.
type Runs struct{ request request }

// ListRuns returns a page of runs, newest first.
func (r Runs) ListRuns(ctx context.Context, page RunPage) (runs wire.Runs, err error) {
	// A run is held as it was read, and again as it is sent.
	const perRun = 2 * (2*wire.MaxLabelBytes + 512)
	if err := r.request.reply.Estimate(ctx, perRun*int64(page.Limit)); err != nil {
		return runs, err
	}
	err = r.request.viewHistory(ctx, page.KeepHistory, func(view history.View) (err error) {
		runs, err = view.Runs(ctx, history.Page{Cursor: page.Cursor, Limit: page.Limit})
		return err
	})
	return runs, err
}

// RunChanges returns a page of a run's changes, which ends early once it holds a megabyte.
// It may return ErrRunNotFound.
func (r Runs) RunChanges(ctx context.Context, run string, page RunPage) (wire.RunChanges, error) {
	// The change that passes the bound has two states, which may both be of the largest size.
	const mostBytes = 2*journalPageBytes + 2*textCopies*record.MaxTextBytes
	if err := r.request.reply.Estimate(ctx, mostBytes); err != nil {
		return wire.RunChanges{}, err
	}
	var found history.Changes
	err := r.request.viewHistory(ctx, page.KeepHistory, func(view history.View) (err error) {
		wanted := history.Page{Cursor: page.Cursor, Limit: page.Limit, MaxBytes: journalPageBytes}
		found, err = view.Changes(ctx, run, wanted)
		return err
	})
	if err != nil {
		return wire.RunChanges{}, err
	}
	for i := range found.Changes {
		if change := &found.Changes[i]; change.Kind == wire.KindNote {
			change.ID = noteID(found.Numbers[i])
		}
	}
	return found.RunChanges, nil
}

// HistoryBytes is the size of the tenant's journal.
func (r Runs) HistoryBytes(ctx context.Context) (bytes int64, err error) {
	err = r.request.use(ctx, func(o *Open) error {
		stats, err := o.historyStats(ctx)
		bytes = stats.Bytes
		return err
	})
	return bytes, err
}

// noteID is the id by which clients know a note. It is empty for one that has been erased.
func noteID(number int64) string {
	if number == 0 {
		return ""
	}
	return strconv.FormatInt(number, 10)
}

func (r request) viewHistory(ctx context.Context, keep time.Duration, look func(history.View) error) error {
	return r.use(ctx, func(o *Open) error { return o.viewHistory(ctx, keep, look) })
}

// emptyJournal is that of a tenant with no store.
type emptyJournal struct{}

func (emptyJournal) Get(_ context.Context, keys [][]byte) ([][]byte, error) {
	return make([][]byte, len(keys)), nil
}

func (emptyJournal) Scan(context.Context, store.KeyRange) ([]store.Entry, error) { return nil, nil }

func (emptyJournal) Fetch(context.Context, []record.Key, bool) ([]record.Record, error) {
	return nil, nil
}

func (emptyJournal) FetchNumbers(context.Context, []int64, bool) ([]record.Record, error) {
	return nil, nil
}
