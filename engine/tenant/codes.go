package tenant

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// unsavedShare says that codes are saved again once one in this many is new. Making fewer adds little to a load.
const unsavedShare = 32

// A codeSaver keeps the codes of a tenant's vectors in its store's cache. Calls must not overlap.
type codeSaver struct {
	tenant string
	store  *storeHandle
	view   *view
	log    *slog.Logger

	// areStale means that the cache holds codes of no present record, and must be dropped.
	areStale bool
	// These are the index's counts when the codes were last saved.
	madeAtSave, patchesAtSave int64
}

// saveIfChanged returns how many bytes it set out to write. A failure only makes the next load slower.
// Patches count only when the tenant is closing, since they may never stop, and change no code.
func (s *codeSaver) saveIfChanged(isClosing bool) (bytes int64) {
	cache := s.store.cache()
	if cache == nil {
		return 0
	}
	if s.areStale {
		if err := cache.Drop(); err != nil {
			s.report(err)
			return 0
		}
		s.areStale = false
	}
	var plan index.SavePlan
	version := s.view.peek(func(x *index.Index) { plan = index.PlanSave(x.Documents()) })
	unsaved := plan.CodesMade - s.madeAtSave
	if isClosing {
		unsaved += plan.Patches - s.patchesAtSave
	}
	hasFewNew := unsaved <= plan.Codes/unsavedShare
	if plan.Segments == 0 || (hasFewNew && cache.Exists()) {
		return 0
	}
	err := cache.Save(context.Background(), version, plan.Bytes, func(w io.Writer) error { return s.write(w, plan) })
	if err != nil {
		s.report(err)
	} else {
		s.madeAtSave, s.patchesAtSave = plan.CodesMade, plan.Patches
	}
	return plan.Bytes
}

// write copies one segment at a time under the view's lock, and writes it without.
func (s *codeSaver) write(w io.Writer, plan index.SavePlan) error {
	storeID := s.store.id()
	var data []byte
	for segment := range plan.Segments {
		s.view.peek(func(*index.Index) { data = plan.AppendSegment(data[:0], storeID, segment) })
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
	return nil
}

// report leaves out the failures that are to be expected: a delete during the save, and a full disk.
func (s *codeSaver) report(err error) {
	if !errors.Is(err, store.ErrConflict) && !errors.Is(err, record.ErrDiskFull) {
		s.log.Warn("cannot save a tenant's codes, so it will load more slowly", "tenant", s.tenant, "error", err)
	}
}
