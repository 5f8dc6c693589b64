package history

import (
	"context"
	"math"

	"crewmemory.dev/warm-operator/engine/store"
)

// A trim by age stops at about this much work, so that it does not hold up the tenant's writes.
const (
	maxTrimRemovals = 2000
	maxTrimBytes    = 8 << 20
)

// Free drops the oldest history until at least that many bytes have gone, or all of it has. It returns how many have.
// It must not be called between a Recorder's first Record and its Finish.
func Free(ctx context.Context, journal store.Journal, bytes int64) (freed int64, _ Effect, _ error) {
	effect, err := edit(ctx, journal, func(e *editor) error {
		before := e.head.bytes
		err := trimToSize(ctx, e, before-bytes)
		freed = before - e.head.bytes
		return err
	})
	return freed, effect, err
}

func removeAll(ctx context.Context, e *editor) error {
	err := scan(ctx, e, allButHead(), func(entry store.Entry) error {
		e.remove(entry)
		e.effect.Erased = true
		return nil
	})
	e.head = head{last: e.head.last, dropped: e.head.last, expired: e.head.expired, lastExpiry: e.head.lastExpiry}
	return err
}

func trimToSize(ctx context.Context, e *editor, size int64) error {
	t := trimmer{editor: e, isEnough: func() bool { return e.head.bytes <= size }}
	return t.dropWrites(ctx, math.MaxInt64)
}

// trimByAge may leave some of what is past its time. View.NextTrim shows whether it has.
func trimByAge(ctx context.Context, e *editor, cutoffs cutoffs) error {
	removals, bytes := e.removals, e.head.bytes
	t := trimmer{editor: e, isEnough: func() bool {
		return e.removals-removals >= maxTrimRemovals || bytes-e.head.bytes >= maxTrimBytes
	}}
	if err := t.dropStates(ctx, cutoffs.states); err != nil || t.isEnough() {
		return err
	}
	return t.dropWrites(ctx, cutoffs.writes)
}

// trimmer drops history, oldest first, until it has dropped enough.
type trimmer struct {
	*editor
	isEnough func() bool
	// run is that of the last write that it dropped. The next is likely to have the same.
	run *run
}

// oldest is the keys of a table that begin with a seq up to this one.
func oldest(prefix func() key, upTo int64) store.KeyRange {
	const atOnce = 32
	return store.KeyRange{From: prefix(), To: prefix().number(upTo).all().To, Limit: atOnce}
}

// dropStates drops the kept states that writes up to a seq have superseded.
func (t *trimmer) dropStates(ctx context.Context, upTo int64) error {
	if t.head.states == 0 {
		return nil
	}
	return scanPages(ctx, t, oldest(bodies, upTo), func(page []store.Entry) error {
		refs := make([]stateRef, len(page))
		for i, entry := range page {
			var b body
			if err := decode(entry.Value, &b); err != nil {
				return err
			}
			refs[i] = stateRef{lastNumberIn(entry.Key), b.state}
		}
		found, err := getEach[kept](ctx, t, refs, stateRef.key)
		if err != nil {
			return err
		}
		for _, k := range present(found) {
			if t.isEnough() {
				return errStop
			}
			t.removeState(k)
		}
		return nil
	})
}

func (t *trimmer) dropWrites(ctx context.Context, upTo int64) error {
	if t.head.writes == 0 {
		return nil
	}
	err := scan(ctx, t, oldest(writes, upTo), func(entry store.Entry) error {
		w, err := decodeWrite(entry)
		if err != nil {
			return err
		}
		return t.dropWrite(ctx, w)
	})
	if err == nil && t.head.writes == 0 && t.head.bytes != 0 {
		// Only an import can have entries that no write accounts for.
		return removeAll(ctx, t.editor)
	}
	return err
}

func (t *trimmer) dropWrite(ctx context.Context, w *write) error {
	var traced []int64
	for _, s := range w.spans {
		if s.isTraced {
			traced = append(traced, s.lineage)
		}
	}
	if len(traced) > 0 {
		if err := t.dropStates(ctx, w.seq); err != nil {
			return err
		}
	}
	if t.isEnough() {
		return errStop
	}
	if err := t.dropTraces(ctx, w, traced); err != nil {
		return err
	}
	t.remove(w.entries()...)
	t.head.writes--
	t.head.dropped = w.seq
	if !w.hasRun() {
		return nil
	}
	if err := t.dropMarks(ctx, w, traced); err != nil {
		return err
	}
	return t.dropFromRun(ctx, w)
}

func (t *trimmer) dropTraces(ctx context.Context, w *write, lineages []int64) error {
	found, err := tracesOfNumbers(ctx, t, lineages)
	if err != nil {
		return err
	}
	for number, tr := range found {
		if number == tr.lineage && tr.last <= w.seq {
			if err := t.removeTrace(ctx, tr); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *trimmer) dropMarks(ctx context.Context, w *write, lineages []int64) error {
	marks, err := getEach[mark](ctx, t, lineages, func(lineage int64) key { return markKey(w.run, lineage) })
	// A write that removes a record and adds it again has its lineage twice.
	isDropped := map[int64]bool{}
	for i, m := range marks {
		if m != nil && m.seq <= w.seq && !isDropped[lineages[i]] {
			isDropped[lineages[i]] = true
			t.remove(m.entry(w.run, lineages[i]))
		}
	}
	return err
}

func (t *trimmer) dropFromRun(ctx context.Context, w *write) (err error) {
	if t.run == nil || hashOf(t.run.label.ID) != w.run {
		if t.run, err = get[run](ctx, t, runKey(w.run)); t.run == nil {
			return err
		}
	}
	if t.run.last <= w.seq {
		t.removeRun(t.run)
		t.run = nil
		return nil
	}
	t.remove(t.run.entry())
	t.run.lost += w.changeCount()
	t.add(t.run.entry())
	return nil
}
