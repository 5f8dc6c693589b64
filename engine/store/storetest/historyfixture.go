package storetest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/wire"
)

// InRun returns the batch as a write that a run makes now, in a tenant that keeps history for the default time.
func InRun(run string, mode store.HistoryMode, batch store.Batch) store.Batch {
	batch.Origin = &store.Origin{Time: time.Now(), KeyID: "key", Run: store.RunLabel{ID: run}, History: mode}
	batch.KeepHistory = store.DefaultHistory
	return batch
}

// puts takes documents as "id=text".
func puts(documents ...string) (batch store.Batch) {
	for _, each := range documents {
		id, text, _ := strings.Cut(each, "=")
		batch.Puts = append(batch.Puts, document(id, text))
	}
	return batch
}

func deletes(ids ...string) (batch store.Batch) {
	for _, id := range ids {
		batch.Deletes = append(batch.Deletes, key(id))
	}
	return batch
}

// merge deletes some documents, and puts one as "id=text".
func merge(into string, ids ...string) store.Batch {
	return store.Batch{Deletes: deletes(ids...).Deletes, Puts: puts(into).Puts}
}

func (f fixture) write(run string, mode store.HistoryMode, batch store.Batch) store.Result {
	f.Helper()
	return f.commit(InRun(run, mode, batch))
}

func (f fixture) writeAs(user, run string, batch store.Batch) {
	f.Helper()
	batch = InRun(run, store.KeepOld, batch)
	batch.Origin.Run.User, batch.Origin.Run.UserDigest = user, record.UserDigest(user)
	f.commit(batch)
}

// texts lists the store as "id=text", in order of id.
func (f fixture) texts() (lines []string) {
	_, err := f.store.Snapshot(f.Context(), nil, func(r record.Record) error {
		lines = append(lines, r.ID+"="+r.Text)
		return nil
	})
	f.must(err)
	slices.Sort(lines)
	return lines
}

func viewOf(journal store.JournalReader) history.View {
	return history.View{Journal: journal, Now: time.Now(), Keep: store.DefaultHistory}
}

// runsOf lists runs as "id +added ~changed -removed", newest first. It reads them in several pages.
func (f fixture) runsOf(journal store.JournalReader) (lines []string) {
	for page := (history.Page{Limit: 2}); ; {
		found, err := viewOf(journal).Runs(f.Context(), page)
		f.must(err)
		for _, run := range found.Runs {
			lines = append(lines, fmt.Sprintf("%s +%d ~%d -%d", run.ID, run.Added, run.Changed, run.Removed))
		}
		if found.Next == "" {
			return lines
		}
		page.Cursor = found.Next
	}
}

func (f fixture) runs() (lines []string) {
	f.readJournal(func(journal store.JournalReader) { lines = f.runsOf(journal) })
	return lines
}

// changesOf lists a run's changes as "action id: before > after", sorted. A state that is not there is "-".
func (f fixture) changesOf(run string) (lines []string) {
	text := func(state *wire.RecordState) string {
		if state == nil {
			return "-"
		}
		return state.Text
	}
	f.readJournal(func(journal store.JournalReader) {
		found, err := viewOf(journal).Changes(f.Context(), run, history.Page{Limit: 100})
		f.must(err)
		for _, c := range found.Changes {
			lines = append(lines, fmt.Sprintf("%s %s: %s > %s", c.Action, c.ID, text(c.Before), text(c.After)))
		}
	})
	slices.Sort(lines)
	return lines
}

// keptIn has the id of each kept state, sorted.
func (f fixture) keptIn(journal store.JournalReader) (ids []string) {
	f.must(history.VisitKept(f.Context(), journal, nil, func(r record.Record) { ids = append(ids, r.ID) }))
	slices.Sort(ids)
	return ids
}

func (f fixture) kept() (ids []string) {
	f.readJournal(func(journal store.JournalReader) { ids = f.keptIn(journal) })
	return ids
}

func (f fixture) stats() (stats history.Stats) {
	f.readJournal(func(journal store.JournalReader) {
		var err error
		stats, err = history.ReadStats(f.Context(), journal)
		f.must(err)
	})
	return stats
}

// holds reports whether any entry has the text.
func holds(entries []store.Entry, text string) bool {
	return slices.ContainsFunc(entries, func(e store.Entry) bool {
		return bytes.Contains(e.Key, []byte(text)) || bytes.Contains(e.Value, []byte(text))
	})
}

func (f fixture) eachReplacedJournal(tenant string, read func(store.JournalReader)) {
	unreadable, err := f.backend.ReadReplacedJournals(f.Context(), tenant, func(j store.JournalReader) error {
		read(j)
		return nil
	})
	f.must(err)
	f.equal([]string(nil), unreadable)
}

// planRevert returns a plan whose batch is ready to commit, as the run "undo-" and the reverted run's id.
func (f fixture) planRevert(options history.RevertOptions) (plan history.RevertPlan) {
	f.readJournal(func(journal store.JournalReader) {
		var err error
		plan, err = viewOf(journal).PlanRevert(f.Context(), options)
		f.must(err)
	})
	plan.Batch = InRun("undo-"+options.Run, store.KeepOld, plan.Batch)
	return plan
}

func (f fixture) revert(run string) wire.Reverted {
	f.Helper()
	plan := f.planRevert(history.RevertOptions{Run: run})
	f.commit(plan.Batch)
	return plan.Reply
}

func (f *fixture) reopen() {
	f.must(f.store.Close())
	f.store = f.open("acme")
}
