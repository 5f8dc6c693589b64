package history

import (
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/store"
)

// tally keeps a run's counts through one batch. They are of records, so it must know what the run has already done
// to each: a mark says that for a record with a trace, and the run's members list its plain adds.
type tally struct {
	editor *editor
	hash   hash
	run    *run
	// stored is the run as the journal has it, or nil.
	stored *run
}

func newTally(e *editor, batch store.Batch, stored *run) *tally {
	origin := batch.Origin
	r := run{label: origin.Run, keyID: origin.KeyID}
	if stored != nil {
		r = *stored
	} else if batch.Revert != nil {
		r.isRevert, r.revertsRun, r.revertsSince = true, batch.Revert.Run, seqAt(batch.Revert.Since)
	}
	return &tally{editor: e, hash: hashOf(origin.Run.ID), run: &r, stored: stored}
}

// count counts spans of one lineage each, with no lineage twice, for the write with this seq.
func (t *tally) count(ctx context.Context, spans []span, seq int64) error {
	var lineages []int64
	for _, s := range spans {
		if !s.isPlainAdd() {
			lineages = append(lineages, s.lineage)
		}
	}
	earlier, err := t.readEarlier(ctx, lineages)
	if err != nil {
		return err
	}
	for _, s := range spans {
		m := mark{existed: s.before != absent, exists: s.after != absent, seq: seq}
		old, isCounted := earlier[s.lineage]
		if isCounted {
			t.run.count(old, -1)
			m.existed = old.existed
		}
		t.run.count(m, 1)
		switch {
		case s.isTraced:
			if old.seq != 0 {
				t.editor.remove(old.entry(t.hash, s.lineage))
			}
			t.editor.add(m.entry(t.hash, s.lineage))
			t.run.hasMarks = true
		case s.isPlainAdd():
			if t.run.lowest == 0 || s.lineage < t.run.lowest {
				t.run.lowest = s.lineage
			}
			t.run.highest = max(t.run.highest, s.lineage)
		}
	}
	return nil
}

// readEarlier returns how the run has counted these lineages. A plain add gives a mark with no seq.
func (t *tally) readEarlier(ctx context.Context, lineages []int64) (map[int64]mark, error) {
	if len(lineages) == 0 {
		return nil, nil //nolint:nilnil // an empty map
	}
	earlier := map[int64]mark{}
	if t.run.hasMarks {
		marks, err := getEach[mark](ctx, t.editor, lineages, func(n int64) key { return markKey(t.hash, n) })
		if err != nil {
			return nil, err
		}
		for i, m := range marks {
			if m != nil {
				earlier[lineages[i]] = *m
			}
		}
	}
	unmarked := slices.DeleteFunc(lineages, func(n int64) bool {
		return n < t.run.lowest || n > t.run.highest || earlier[n].seq != 0
	})
	slices.Sort(unmarked)
	return earlier, t.findAdds(ctx, unmarked, func(n int64) { earlier[n] = mark{exists: true} })
}

// findAdds visits those of the sorted numbers that the run added with no trace.
func (t *tally) findAdds(ctx context.Context, numbers []int64, visit func(int64)) error {
	for len(numbers) > 0 {
		keys := membersOf(t.hash).all()
		keys.From, keys.Limit = memberKey(t.hash, numbers[0], 0), len(numbers)
		page, err := t.editor.Scan(ctx, keys)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, entry := range page {
			var m member
			if err := decode(entry.Value, &m); err != nil {
				return err
			}
			for _, s := range m.adds {
				i, _ := slices.BinarySearch(numbers, s.lineage)
				for ; i < len(numbers) && numbers[i] < s.lineage+s.count; i++ {
					visit(numbers[i])
				}
			}
		}
		highest := numberAt(page[len(page)-1].Key, 16)
		done, _ := slices.BinarySearch(numbers, highest+1)
		numbers = numbers[done:]
	}
	return nil
}

// include makes a finished write part of the run.
func (t *tally) include(w *write) {
	w.run, w.highest = t.hash, t.run.highest
	if t.stored == nil {
		t.run.started = w.seq
		t.editor.add(t.run.listings()...)
	} else {
		t.editor.remove(t.stored.entry())
	}
	t.run.last = w.seq
	t.editor.add(t.run.entry())
	t.stored = new(*t.run)
}
