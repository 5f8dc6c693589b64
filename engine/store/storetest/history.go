package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/wire"
)

// runHistory checks the journal, and the history that commits keep in it.
func runHistory(t *testing.T, newBackend func(*testing.T) store.Backend) {
	run(t, newBackend, map[string]func(fixture){
		"a journal is an ordered table":                   aJournalIsAnOrderedTable,
		"a scan of long values ends early":                aScanOfLongValuesEndsEarly,
		"a journal's reader sees one version":             aJournalReaderSeesOneVersion,
		"an export carries history into a draft":          anExportCarriesHistoryIntoADraft,
		"runs and kept states survive reopening":          runsSurviveReopening,
		"concurrent writes are all counted":               concurrentWritesAreAllCounted,
		"a touch makes no history":                        aTouchMakesNoHistory,
		"a refused or replayed batch makes no history":    refusedBatchesMakeNoHistory,
		"a delete erases what was merged into a record":   deletesEraseWhatWasMerged,
		"an overwrite or a purge erases kept states":      overwritesAndPurgesEraseKeptStates,
		"a large delete erases all of its history":        largeDeletesEraseAllHistory,
		"forgetting a user erases their runs":             forgettingErasesRuns,
		"erasing reaches the history of replaced stores":  erasingReachesReplacedHistory,
		"an expiry or a revert leaves replaced stores":    expiriesAndRevertsLeaveReplacedStores,
		"history goes with its store":                     historyGoesWithItsStore,
		"the oldest history gives way to the quota":       historyGivesWayToTheQuota,
		"history is trimmed once it is old":               oldHistoryIsTrimmed,
		"with no history, a run's adds can be taken back": addsAreRevertedWithoutHistory,
		"a revert restores records, and can be reverted":  revertsRestoreAndCanBeReverted,
		"a revert leaves what has changed since":          revertsLeaveLaterChanges,
		"a revert reports what a later run has merged":    revertsReportLaterMerges,
		"a revert that a write overtakes does nothing":    overtakenRevertsDoNothing,
		"a revert takes back everything since a time":     revertsTakeBackEverythingSince,
	})
}

func runsSurviveReopening(f fixture) {
	f.write("first", store.KeepOld, puts("a=50", "b=two"))
	f.write("second", store.KeepOld, merge("a=5000", "b"))
	f.write("first", store.KeepOld, puts("c=three"))
	f.write("", store.EraseOld, puts("d=no run"))
	f.write("knowledge", store.SkipRevert, puts("e=copied"))
	for range 2 {
		f.equal([]string{"second +0 ~1 -1", "first +3 ~0 -0"}, f.runs())
		f.equal([]string{"changed a: 50 > 5000", "removed b: two > -"}, f.changesOf("second"))
		f.equal([]string{"added a: - > 50", "added b: - > two", "added c: - > three"}, f.changesOf("first"))
		f.equal([]string{"a", "b"}, f.kept())
		f.reopen()
	}
	var live int64
	for _, r := range puts("a=5000", "c=three", "d=no run", "e=copied").Puts {
		live += r.Size()
	}
	f.equal(store.Usage{Records: 4, Bytes: live}, f.usage("acme"))
}

func concurrentWritesAreAllCounted(f fixture) {
	var group sync.WaitGroup
	errs := make([]error, 8)
	for i := range errs {
		batch := InRun("shared", store.KeepOld, puts(fmt.Sprint(i, "=own"), fmt.Sprint("common=", i)))
		if i%4 == 0 {
			batch.Quota.Records = 1
		}
		group.Go(func() { _, errs[i] = f.store.Commit(f.Context(), batch) })
	}
	group.Wait()
	f.must(errors.Join(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, record.ErrQuota) })...))
	f.equal([]string{"shared +7 ~0 -0"}, f.runs())
	f.revert("shared")
	f.equal([]string(nil), f.texts())
}

func aTouchMakesNoHistory(f fixture) {
	f.write("first", store.KeepOld, puts("a=old"))
	f.write("second", store.KeepOld, puts("a=new"))
	before := f.entries()
	f.commit(store.Batch{Patches: []store.Patch{{Key: key("a"), Metadata: []byte(`{"at":"2026-01-02T03:04:05"}`)}}})
	f.equal(before, f.entries())
	f.equal(int64(0), f.revert("second").Skipped)
	f.equal([]string{"a=old"}, f.texts())
}

func refusedBatchesMakeNoHistory(f fixture) {
	f.write("first", store.KeepOld, puts("a=old"))
	once := puts("a=new")
	once.Idempotency = &store.IdempotencyRecord{Key: "k", Digest: []byte("d"), Expires: time.Now().Add(time.Hour)}
	f.write("second", store.KeepOld, once)
	before := f.entries()

	f.equal(true, f.write("second", store.KeepOld, once).Replayed)
	f.equal(true, f.commit(store.Batch{Purges: deletes("a").Deletes, Idempotency: once.Idempotency}).Replayed)
	tooMany := store.Batch{Deletes: deletes("a").Deletes, Puts: puts("b=", "c=").Puts, Quota: store.Quota{Records: 1}}
	_, err := f.store.Commit(f.Context(), InRun("third", store.EraseOld, tooMany))
	f.failsWith(record.ErrQuota, err)
	f.write("fourth", store.EraseOld, deletes("absent"))
	f.equal(before, f.entries())
}

func deletesEraseWhatWasMerged(f fixture) {
	long := strings.Repeat("long secret ", 1000)
	f.write("first", store.KeepOld, puts("secret-a="+long, "secret-b=secret", "secret-c=secret", "other=old"))
	f.write("second", store.KeepOld, merge("secret-b=secret a and b", "secret-a"))
	f.write("third", store.KeepOld, merge("secret-c=secret a, b and c", "secret-b"))
	f.write("fourth", store.KeepOld, puts("other=new"))
	f.equal([]string{"other", "secret-a", "secret-b", "secret-b", "secret-c"}, f.kept())
	f.equal(true, holds(f.entries(), long))

	f.equal(1, f.write("", store.EraseOld, deletes("secret-c")).Deleted)
	f.equal([]string{"other"}, f.kept())
	f.equal(false, holds(f.entries(), "secret"))
	for _, run := range []string{"fourth", "third", "second"} {
		f.revert(run)
	}
	f.equal([]string{"other=old"}, f.texts())
}

func overwritesAndPurgesEraseKeptStates(f fixture) {
	f.write("first", store.KeepOld, puts("put=secret", "patched=secret", "purged=secret", "gone=secret"))
	f.write("second", store.KeepOld, puts("put=new", "patched=new", "purged=new"))
	f.write("second", store.KeepOld, deletes("gone"))
	kept := []string{"gone", "patched", "purged", "put"}
	for _, batch := range []store.Batch{
		deletes("gone"),
		{Patches: []store.Patch{{Key: key("patched"), Metadata: []byte(`{"k":1}`)}}},
		{Purges: deletes("purged").Deletes},
		puts("put=newer"),
	} {
		f.equal(kept, f.kept())
		before, err := f.store.Version(f.Context())
		f.must(err)
		f.equal(before+1, f.write("", store.EraseOld, batch).Version)
		kept = kept[1:]
	}
	f.reopen()
	f.equal(false, holds(f.entries(), "secret"))
	f.equal([]string{"patched=new", "purged=new", "put=newer"}, f.texts())
}

func largeDeletesEraseAllHistory(f fixture) {
	var fill, change, all store.Batch
	// A back end may plan a delete of this many keys in parts. Few exist, which keeps the test quick.
	for i := range 1250 {
		id := fmt.Sprint("secret-", i)
		all.Deletes = append(all.Deletes, key(id))
		if i%25 == 0 {
			fill.Puts = append(fill.Puts, document(id, "secret"))
			change.Puts = append(change.Puts, document(id, "changed"))
		}
	}
	f.write("fill", store.KeepOld, fill)
	f.write("change", store.KeepOld, change)
	f.equal(50, f.write("merge", store.KeepOld, all).Deleted)
	f.equal(int64(100), f.stats().KeptStates)
	f.revert("merge")
	f.equal(50, f.write("reset", store.EraseOld, all).Deleted)
	f.equal(int64(0), f.stats().KeptStates)
	f.equal(false, holds(f.entries(), "secret"))
}

func forgettingErasesRuns(f fixture) {
	f.writeAs("Alice Secret", "hers", puts("a=secret"))
	f.writeAs("Bob", "his", puts("b=old"))
	f.writeAs("Alice Secret", "hers-too", puts("a=secret again"))
	f.writeAs("Bob", "his-too", puts("b=new"))
	f.equal(true, holds(f.entries(), "Alice Secret"))
	f.commit(store.Batch{Deletes: deletes("a").Deletes, ForgetUser: record.UserDigest("Alice Secret")})
	f.equal([]string{"his-too +0 ~1 -0", "his +1 ~0 -0"}, f.runs())
	f.equal([]bool{false, false}, []bool{holds(f.entries(), "Secret"), holds(f.entries(), "secret")})

	f.commit(store.Batch{ForgetUser: record.UserDigest("Bob")})
	f.reopen()
	f.equal([]string(nil), f.runs())
}

func erasingReachesReplacedHistory(f fixture) {
	f.writeAs("Alice Secret", "hers", puts("live=secret", "merged=secret", "purged=secret"))
	f.write("crew", store.KeepOld, puts("kept=old"))
	f.write("crew", store.KeepOld, merge("live=new", "merged"))
	f.write("crew", store.KeepOld, deletes("purged"))
	f.write("last", store.KeepOld, puts("kept=new"))
	old := f.publishDraft(f.draft(numbered(1, "other", ""))).Replaced.ID
	keptInReplaced := func(tenant string) (ids []string) {
		f.eachReplacedJournal(tenant, func(j store.JournalReader) { ids = append(ids, f.keptIn(j)...) })
		return ids
	}
	f.equal([]string(nil), f.runs())
	f.equal([]string(nil), keptInReplaced("acm"))
	f.equal([]string{"kept", "live", "merged", "purged"}, keptInReplaced("acme"))

	f.commit(store.Batch{Purges: deletes("purged").Deletes})
	f.equal([]string{"kept", "live", "merged"}, keptInReplaced("acme"))
	f.write("", store.EraseOld, deletes("live"))
	f.equal([]string{"kept"}, keptInReplaced("acme"))
	f.commit(store.Batch{ForgetUser: record.UserDigest("Alice Secret")})
	f.eachReplacedJournal("acme", func(journal store.JournalReader) {
		entries := f.entriesOf(journal)
		f.equal([]bool{false, false}, []bool{holds(entries, "Secret"), holds(entries, "secret")})
	})

	_, err := f.restore(old)
	f.must(err)
	f.revert("last")
	f.equal([]string{"kept=old"}, f.texts())
}

func expiriesAndRevertsLeaveReplacedStores(f fixture) {
	f.write("first", store.KeepOld, puts("expired=in use", "source=fact"))
	f.write("second", store.KeepOld, merge("reverted=merged fact", "source"))
	old := f.publishDraft(f.draft(numbered(1, "expired", "from a backup"))).Replaced.ID
	f.write("again", store.KeepOld, puts("reverted=added"))
	f.revert("again")
	f.commit(store.Batch{Deletes: deletes("expired").Deletes, ExpiredAt: time.Now()})
	f.equal([]string(nil), f.texts())

	_, err := f.restore(old)
	f.must(err)
	f.equal([]string{"expired=in use", "reverted=merged fact"}, f.texts())
	f.equal([]string{"source"}, f.kept())
}

func historyGoesWithItsStore(f fixture) {
	f.write("first", store.KeepOld, puts("a=old"))
	f.write("second", store.KeepOld, puts("a=new"))
	old := f.publishDraft(f.draft(numbered(1, "a", "imported"))).Replaced.ID
	f.write("third", store.KeepOld, puts("a=changed"))
	f.revert("third")
	f.equal([]string{"a=imported"}, f.texts())
	f.must(f.backend.Discard(f.Context(), "acme", old))
	f.eachReplacedJournal("acme", func(store.JournalReader) { f.Fatal("a discarded store has a journal") })

	f.must(f.store.Close())
	f.must(f.backend.Delete(f.Context(), "acme", ""))
	f.store = f.open("acme")
	f.equal([]store.Entry(nil), f.entries())
}

func historyGivesWayToTheQuota(f fixture) {
	const quota, size = 50_000, 10_000
	save := func(run, id string, size int) {
		batch := puts(id + "=" + run + strings.Repeat(".", size))
		batch.Quota.Bytes = quota
		f.write(run, store.KeepOld, batch)
		f.equal(true, f.usage("acme").Bytes+f.stats().Bytes <= quota)
	}
	for i := range 8 {
		save(fmt.Sprint("run-", i), "a", size)
	}
	f.equal([]bool{false, true}, []bool{holds(f.entries(), "run-0..."), holds(f.entries(), "run-6...")})
	// The records alone all but fill the quota, so this write's own old state does not fit.
	save("large", "b", quota-size-2000)
	save("last", "a", size)
	f.equal([]string(nil), f.kept())
}

func oldHistoryIsTrimmed(f fixture) {
	for _, run := range []string{"old", "older"} {
		batch := InRun(run, store.KeepOld, puts("a=secret"))
		batch.Origin.Time = time.Now().Add(-store.DefaultHistory - time.Hour)
		f.commit(batch)
	}
	f.commit(puts("b=one"))
	f.write("recent", store.KeepOld, puts("b=two"))
	f.commit(store.Batch{TrimAt: time.Now(), KeepHistory: store.DefaultHistory})
	f.equal([]string{"b"}, f.kept())
	f.equal([]bool{false, false}, []bool{holds(f.entries(), "secret"), holds(f.entries(), "older")})
	f.equal([]string{"recent +0 ~1 -0"}, f.runs())
	f.equal([]string{"a=secret", "b=two"}, f.texts())
}

func addsAreRevertedWithoutHistory(f fixture) {
	f.put(document("a", "secret"))
	batch := InRun("bad", store.KeepOld, puts("a=changed", "b=added"))
	batch.KeepHistory = 0
	f.commit(batch)
	f.equal(false, holds(f.entries(), "secret"))
	reply := f.revert("bad")
	f.equal([]any{int64(1), wire.SkippedNotKept}, []any{reply.Skipped, reply.SkippedRecords[0].Reason})
	f.equal([]string{"a=changed"}, f.texts())
}

func revertsRestoreAndCanBeReverted(f fixture) {
	original := record.Record{
		Key: key("a"), Text: " 記憶\x00\r\n", Metadata: []byte(`{"n":1.50}`), Vector: []float32{-0.1, 3e38},
	}
	f.put(original, document("b", "merged"))
	f.write("bad", store.KeepOld, merge("a=poisoned", "b"))
	f.write("bad", store.KeepOld, puts("c=added"))
	f.write("good", store.KeepOld, puts("d=stays"))
	since, err := f.store.Version(f.Context())
	f.must(err)

	plan := f.planRevert(history.RevertOptions{Run: "bad"})
	plan.Batch.Idempotency = &store.IdempotencyRecord{Key: "k", Digest: []byte("d"), Expires: time.Now().Add(time.Hour)}
	result := f.commit(plan.Batch)
	f.equal([]any{since + 1, true}, []any{result.Version, result.Revertible})
	result.Replayed = true
	f.equal(result, f.commit(plan.Batch))
	f.equal([]string{"a=" + original.Text, "b=merged", "d=stays"}, f.texts())
	found, err := f.store.Fetch(f.Context(), []record.Key{original.Key}, true)
	f.must(err)
	original.Number, original.Version = 1, result.Version
	f.equal([]record.Record{original}, found)
	changes, _, err := f.changes(since)
	f.must(err)
	f.equal(3, len(changes))
	f.equal(0, f.planRevert(history.RevertOptions{Run: "bad"}).Batch.KeyCount())

	f.reopen()
	f.equal("undo-bad +1 ~1 -1", f.runs()[0])
	f.revert("undo-bad")
	f.equal([]string{"a=poisoned", "c=added", "d=stays"}, f.texts())
}

func revertsLeaveLaterChanges(f fixture) {
	f.put(document("a", "first"), document("b", "first"))
	f.write("bad", store.KeepOld, puts("a=bad", "b=bad"))
	f.write("later", store.KeepOld, puts("b=later"))
	want := []wire.SkippedRecord{{Kind: wire.KindDocument, ID: "b", Reason: wire.SkippedChanged, Run: "later"}}
	f.equal(want, f.revert("bad").SkippedRecords)
	f.equal([]string{"a=first", "b=later"}, f.texts())
	f.commit(f.planRevert(history.RevertOptions{Run: "bad", Force: true}).Batch)
	f.equal([]string{"a=first", "b=first"}, f.texts())
}

func revertsReportLaterMerges(f fixture) {
	f.write("bad", store.KeepOld, puts("a=lie", "dropped=lie"))
	f.write("later", store.KeepOld, merge("b=lie and fact", "a"))
	f.write("later", store.KeepOld, deletes("dropped"))
	want := []wire.SkippedRecord{{Kind: wire.KindDocument, ID: "a", Reason: wire.SkippedChanged, Run: "later"}}
	f.equal(want, f.planRevert(history.RevertOptions{Run: "bad"}).Reply.SkippedRecords)
	f.revert("later")
	f.equal(int64(2), f.revert("bad").Removed)
	f.equal(int64(0), f.planRevert(history.RevertOptions{Run: "bad"}).Reply.Skipped)
}

func overtakenRevertsDoNothing(f fixture) {
	for i, overtake := range []store.Batch{InRun("later", store.KeepOld, puts("a=later")), deletes("a")} {
		run := fmt.Sprint("bad-", i)
		f.put(document("a", "secret"), document("b", "first"))
		f.write(run, store.KeepOld, puts("a=bad", "b=bad"))
		plan := f.planRevert(history.RevertOptions{Run: run})
		f.commit(overtake)
		texts, entries := f.texts(), f.entries()
		_, err := f.store.Commit(f.Context(), plan.Batch)
		f.failsWith(store.ErrConflict, err)
		f.equal(texts, f.texts())
		f.equal(entries, f.entries())
	}
}

func revertsTakeBackEverythingSince(f fixture) {
	f.write("before", store.KeepOld, puts("a=first"))
	since := time.Now()
	f.write("one", store.KeepOld, puts("a=second", "b=added"))
	f.write("", store.EraseOld, puts("c=no run"))
	f.write("", store.SkipRevert, puts("d=knowledge"))
	f.write("two", store.KeepOld, merge("a=third", "b"))
	f.commit(f.planRevert(history.RevertOptions{Since: since}).Batch)
	f.equal([]string{"a=first", "d=knowledge"}, f.texts())
}
