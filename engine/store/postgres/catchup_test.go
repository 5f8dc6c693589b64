package postgres

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/engine/wire"
)

// commitWithoutJournal commits as version 0.2.0 does. The tests in test/replicas run that version itself.
func commitWithoutJournal(ctx context.Context, to store.Store, batch store.Batch) error {
	w := &to.(*tenantStore).writer
	t, err := w.client.beginWrite(ctx)
	if err != nil {
		return err
	}
	defer t.end()
	s := queueLockStore(t, w.ref)
	rows, err := s.readRows(ctx, batch)
	if err != nil {
		return err
	}
	plan, err := store.NewPlanner(s.row.totals, s.row.totals.Version+1).Plan(batch, rows)
	if err != nil {
		return err
	}
	if err := s.writePlan(ctx, plan); err != nil {
		return err
	}
	s.row.totals = plan.Totals
	s.queueCommitRow(plan, notNull(plan.Deletes))
	return t.commit(ctx)
}

// missWrites deletes one document, overwrites one and patches one, without the journal.
func missWrites(t *testing.T, s store.Store) {
	t.Helper()
	for _, batch := range []store.Batch{
		{Deletes: keysOf("deleted")},
		{Puts: []record.Record{document("overwritten", "by hand")}},
		{Patches: []store.Patch{{Key: keysOf("patched")[0], Metadata: []byte(`{"seen":1}`)}}},
	} {
		must(t, commitWithoutJournal(t.Context(), s, batch))
	}
}

func planRevert(t *testing.T, s store.Store, options history.RevertOptions) (plan history.RevertPlan) {
	t.Helper()
	must(t, s.ReadJournal(t.Context(), func(j store.JournalReader) (err error) {
		view := history.View{Journal: j, Now: time.Now(), Keep: store.DefaultHistory}
		plan, err = view.PlanRevert(t.Context(), options)
		return err
	}))
	plan.Batch = storetest.InRun("undo", store.KeepOld, plan.Batch)
	return plan
}

func expectTexts(t *testing.T, s store.Store, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	_, err := s.Snapshot(t.Context(), nil, func(r record.Record) error { got[r.ID] = r.Text; return nil })
	must(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the store's texts (-want +got):\n%s", diff)
	}
}

func TestEveryUseOfAJournalFirstErasesWhatAnOlderReplicaHas(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	for name, use := range map[string]func(*Database, store.Store) error{
		"a read": func(_ *Database, s store.Store) error { return s.ReadJournal(ctx, ignore) },
		"an export": func(_ *Database, s store.Store) error {
			return s.Export(ctx, store.OverlayBytes(0), ignore, ignore)
		},
		"a save": func(_ *Database, s store.Store) error {
			_, err := s.Commit(ctx, plainSave(0))
			return err
		},
		"an import": func(d *Database, _ store.Store) error {
			draft, err := d.Draft(ctx, "a", storetest.Space)
			must(t, err)
			_, err = draft.Publish(ctx, true)
			return err
		},
		"the cleaner": func(d *Database, _ store.Store) error { return d.Cleanup(ctx) },
		"the cleaner, once the store is replaced": func(d *Database, _ store.Store) error {
			exec(t, d, `UPDATE warm.stores SET state = 'replaced'`)
			return d.Cleanup(ctx)
		},
		"a read, once the store is replaced": func(d *Database, _ store.Store) error {
			exec(t, d, `UPDATE warm.stores SET state = 'replaced'`)
			_, err := d.ReadReplacedJournals(ctx, "a", ignore)
			return err
		},
		"a delete, once the store is replaced": func(d *Database, _ store.Store) error {
			exec(t, d, `UPDATE warm.stores SET state = 'replaced'`)
			_, err := open(t, d).Commit(ctx, store.Batch{Deletes: keysOf("other")})
			return err
		},
	} {
		d := newDatabase(t)
		s := open(t, d)
		keepOld(t, s, "deleted", "overwritten", "patched")
		missWrites(t, s)
		if !tableHolds(t, d, "old of deleted") {
			t.Fatal("there is nothing to erase")
		}
		must(t, use(d, s))
		for text, want := range map[string]bool{"deleted": false, "old of overwritten": false, "old of patched": true} {
			if tableHolds(t, d, text) != want {
				t.Errorf("after %s, the journal holds %q: %t", name, text, !want)
			}
		}
	}
}

func TestAnOlderReplicasWritesAreLaterChangesAndItsPatchesAreNot(t *testing.T) {
	t.Parallel()
	s := open(t, newDatabase(t))
	keepOld(t, s, "deleted", "overwritten", "patched")
	overtaken := planRevert(t, s, history.RevertOptions{Run: "second"})
	missWrites(t, s)
	_, err := s.Commit(t.Context(), overtaken.Batch)
	failsWith(t, store.ErrConflict, err)

	plan := planRevert(t, s, history.RevertOptions{Run: "second"})
	changed := wire.SkippedRecord{Kind: wire.KindDocument, ID: "overwritten", Reason: wire.SkippedChanged}
	if !slices.Contains(plan.Reply.SkippedRecords, changed) {
		t.Errorf("the revert skips %+v", plan.Reply.SkippedRecords)
	}
	_, err = s.Commit(t.Context(), planRevert(t, s, history.RevertOptions{Run: "second", Force: true}).Batch)
	must(t, err)
	expectTexts(t, s, map[string]string{"overwritten": "by hand", "patched": "old of patched"})
}

func TestARevertSinceATimeRemovesOnlyWhatAnOlderReplicaAddedAfterIt(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	put(t, open(t, d), document("replaced", ""))
	replace(t, d, document("imported", "old"))
	s := open(t, d)
	putWithoutJournal := func(id string) {
		must(t, commitWithoutJournal(t.Context(), s, store.Batch{Puts: []record.Record{document(id, "text")}}))
	}
	putWithoutJournal("earlier")
	since := time.Now()
	for _, id := range []string{"imported", "earlier", "later"} {
		putWithoutJournal(id)
	}
	_, err := s.Commit(t.Context(), planRevert(t, s, history.RevertOptions{Since: since}).Batch)
	must(t, err)
	expectTexts(t, s, map[string]string{"imported": "text", "earlier": "text"})
}

func TestAJournalCatchesUpWithMoreCommitsThanOneStepHolds(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	s := open(t, d)
	keepOld(t, s, "a", "b", "c")
	for i, id := range []string{"a", "b"} {
		exec(t, d, fmt.Sprintf(`INSERT INTO warm.commits (store, version, token)
			SELECT key, version + n, n FROM warm.stores, generate_series(1, %d) n;
			UPDATE warm.stores SET version = version + %[1]d`, 2*missedPerStep))
		must(t, commitWithoutJournal(t.Context(), s, store.Batch{Deletes: keysOf(id)}))
		if i == 0 {
			must(t, d.Cleanup(t.Context()))
		} else {
			put(t, s, document("d", ""))
		}
		if tableHolds(t, d, "old of "+id) {
			t.Errorf("the journal keeps the history of %s", id)
		}
	}
	expectKept(t, s, "c")
}

func TestHistoryIsDroppedIfTheMissedCommitsAreNotKnown(t *testing.T) {
	t.Parallel()
	for _, loss := range []string{
		`DELETE FROM warm.commits WHERE version = 3`,
		`UPDATE warm.warm_journal SET value = 'damaged' WHERE key = ''`,
	} {
		d := newDatabase(t)
		s := open(t, d)
		keepOld(t, s, "deleted", "overwritten", "patched")
		missWrites(t, s)
		exec(t, d, loss)
		expectKept(t, s)
		if tableHolds(t, d, "deleted") {
			t.Errorf("after %s, the journal keeps a deleted record's id or text", loss)
		}
		keepOld(t, s, "next")
		expectKept(t, s, "next")
	}
}

func TestARestoreDoesNotBringBackTheHistoryOfWhatAnOlderReplicaDeleted(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	keepOld(t, open(t, d), "a", "b")
	id := replace(t, d)
	s := open(t, d)
	keepOld(t, s, "a")
	must(t, commitWithoutJournal(t.Context(), s, store.Batch{Deletes: keysOf("a")}))
	_, err := d.Restore(t.Context(), "a", storetest.Space, id)
	must(t, err)
	restored := open(t, d)
	expectKept(t, restored, "b")
	expectTexts(t, restored, map[string]string{"b": "new"})
}
