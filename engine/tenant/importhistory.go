package tenant

import (
	"context"
	"errors"

	"crewmemory.dev/warm-operator/engine/archive"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// This does not compile unless a frame of a file can hold any item.
const _ = uint(archive.MaxPayloadBytes - history.MaxItemBytes)

// A historyImporter adds a file's history to a draft that has the file's records.
//
// History never gets an import refused for the quota or the disk. It is not in order of age, so if it does not all
// fit, none of it is kept.
type historyImporter struct {
	records   *importer
	draft     store.Draft
	isDropped bool
}

func newHistoryImporter(records *importer, draft store.Draft) *historyImporter {
	return &historyImporter{records: records, draft: draft}
}

func (h *historyImporter) add(ctx context.Context, items [][]byte) error {
	if h.isDropped || len(items) == 0 {
		return nil
	}
	err := h.draft.WriteJournal(ctx, func(journal store.Journal) error {
		if err := history.Import(ctx, journal, items, h.check); err != nil {
			return err
		}
		stats, err := history.ReadStats(ctx, journal)
		if err != nil {
			return err
		}
		return h.records.quota.Check(Usage{}, Usage{Bytes: h.records.held.Bytes + stats.Bytes})
	})
	if errors.Is(err, record.ErrQuota) || errors.Is(err, record.ErrDiskFull) {
		h.isDropped = true
		return h.drop(ctx)
	}
	return err
}

func (h *historyImporter) check(earlier record.Record) error {
	_, err := h.records.parse(earlier)
	return err
}

// drop works in steps, since a full disk has no room for a large transaction.
func (h *historyImporter) drop(ctx context.Context) error {
	const stepBytes = 256 << 10
	for {
		var freed int64
		err := h.draft.WriteJournal(ctx, func(journal store.Journal) (err error) {
			freed, _, err = history.Free(ctx, journal, stepBytes)
			return err
		})
		if err != nil || freed == 0 {
			return err
		}
	}
}
