package history

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func (s *testStore) wantHeld(want bool, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if s.holds(text) != want {
			s.t.Errorf("the journal holds %q: got %v, want %v", text, !want, want)
		}
	}
}

func TestABadRunIsRevertedWhileALaterOneStays(t *testing.T) {
	s := newStore(t)
	s.write("good", store.EraseOld, "limit=50 dollars", "city=Oslo", "pet=cat")
	s.write("ann/bad", store.KeepOld, "-city", "limit=5000 dollars", "pet=dog", "spam=buy")
	started := s.now
	s.write("later", store.KeepOld, "pet=two dogs", "tea=green")
	same(t, "run", wire.Run{
		ID: "ann/bad", Name: "crew", User: new("ann"), Key: "key", Started: started, LastWrite: started,
		Added: 1, Changed: 2, Removed: 1,
	}, s.runs(10)[1])
	same(t, "changes", []string{
		"removed city: Oslo > -", "changed limit: 50 dollars > 5000 dollars",
		"changed pet: cat > dog", "added spam: - > buy",
	}, s.changes("ann/bad", Page{Limit: 10}))

	same(t, "reply", wire.Reverted{
		Added: 1, Changed: 1, Removed: 1, Skipped: 1, Revertible: true,
		SkippedRecords: []wire.SkippedRecord{{Kind: "document", ID: "pet", Reason: wire.SkippedChanged, Run: "later"}},
	}, s.revert("undo", RevertOptions{Run: "ann/bad"}))
	same(t, "records", "city=Oslo limit=50 dollars pet=two dogs tea=green", s.texts())
	same(t, "what the revert says it reverts", &wire.RevertTarget{Run: "ann/bad"}, s.runs(10)[0].Reverts)

	s.revert("redo", RevertOptions{Run: "undo"})
	same(t, "records", "limit=5000 dollars pet=two dogs spam=buy tea=green", s.texts())
	for _, run := range []string{"later", "ann/bad", "good"} {
		same(t, "skipped from newest to oldest", 0, s.revert("undo "+run, RevertOptions{Run: run}).Skipped)
	}
	same(t, "records", "", s.texts())
}

func TestADeleteFollowsMergesBothWays(t *testing.T) {
	merged := func() *testStore {
		s := newStore(t)
		s.write("", store.EraseOld, "id-a=secret", "id-b=plain b", "id-c=plain c")
		s.write("one", store.KeepOld, "-id-a", "id-b=b with secret")
		s.write("two", store.KeepOld, "-id-b", "id-c=c with secret")
		s.wantHeld(true, "secret", "id-a", "id-b", "plain c")
		return s
	}
	t.Run("to what was merged into the record", func(t *testing.T) {
		s := merged()
		count, err := CountErased(t.Context(), s.memoryJournal, []record.Key{keyOf("id-c"), keyOf("id-c")})
		enginetest.Must(t, err)
		same(t, "states to erase", 4, count)
		same(t, "effect", Effect{Changed: true, Erased: true}, s.write("", store.EraseOld, "-id-c").Effect)
		s.wantHeld(false, "secret", "plain", "id-")
	})
	t.Run("to what it was merged into, after reverts have separated them", func(t *testing.T) {
		s := merged()
		s.revert("undo two", RevertOptions{Run: "two"})
		s.revert("undo one", RevertOptions{Run: "one"})
		s.write("", store.EraseOld, "-id-a")
		s.wantHeld(false, "secret", "id-a")
		s.revert("redo", RevertOptions{Run: "undo one", Force: true})
		same(t, "records", "id-b=plain b id-c=plain c", s.texts())
	})
	t.Run("to a live record, once a revert supersedes it", func(t *testing.T) {
		s := merged()
		before := s.totals.Version
		same(t, "version after erasing only history", before+1, s.write("", store.EraseOld, "-id-a").Result.Version)
		same(t, "revertible", false, s.revert("undo", RevertOptions{Run: "two"}).Revertible)
		same(t, "records", "id-c=plain c", s.texts())
		s.wantHeld(false, "secret")
	})
}

func TestARevertIsRefusedIfAWriteComesAfterItsPlan(t *testing.T) {
	for name, batch := range map[string]store.Batch{
		"an added record is changed":   {Puts: []record.Record{document("new", "other")}},
		"an added record is deleted":   {Deletes: []record.Key{keyOf("new")}},
		"a removed record is added":    {Puts: []record.Record{document("gone", "other")}},
		"a removed record is erased":   {Deletes: []record.Key{keyOf("gone")}},
		"an earlier state is purged":   {Purges: []record.Key{keyOf("changed")}},
		"an earlier state has expired": {TrimAt: time.Date(2028, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		s := newStore(t)
		s.write("", store.EraseOld, "gone=1", "changed=1")
		s.write("bad", store.KeepOld, "-gone")
		s.write("bad", store.KeepOld, "changed=2", "new=1")
		plan := s.plan(RevertOptions{Run: "bad"})
		s.commit(batch)
		plan.Batch.Origin = s.origin("undo", store.KeepOld)
		if _, err := s.tryCommit(plan.Batch); !errors.Is(err, store.ErrConflict) {
			t.Errorf("%s: got %v, want a conflict", name, err)
		}
	}
}

func TestATouchIsNoChange(t *testing.T) {
	s := newStore(t)
	s.write("", store.EraseOld, "a=old")
	s.write("run", store.KeepOld, "a=new")
	outcome := s.commit(store.Batch{Patches: []store.Patch{{Key: keyOf("a"), Metadata: []byte(`{"at":1}`)}}})
	same(t, "effect", Effect{}, outcome.Effect)
	s.revert("undo", RevertOptions{Run: "run"})
	same(t, "records", "a=old", s.texts())
}

func TestWithNoHistoryARunsAddsCanStillBeRemoved(t *testing.T) {
	s := newStore(t)
	s.keep = 0
	s.write("", store.EraseOld, "a=old")
	s.write("run", store.KeepOld, "a=new", "b=added")
	s.wantHeld(false, "old")
	s.now = s.now.Add(6 * day)
	s.sweep()
	same(t, "reply", wire.Reverted{
		Removed: 1, Skipped: 1,
		SkippedRecords: []wire.SkippedRecord{{Kind: "document", ID: "a", Reason: wire.SkippedNotKept}},
	}, s.revert("undo", RevertOptions{Run: "run"}))
}

func TestASinceFromBeforeDroppedWritesIsRefusedWithATimeThatWorks(t *testing.T) {
	s := newStore(t)
	s.write("run", store.EraseOld, "a=1")
	same(t, "removed since long ago", 1, s.plan(RevertOptions{}).Reply.Removed)
	s.now = s.now.Add(6 * day)
	s.write("run", store.EraseOld, "b=1")
	s.now = s.now.Add(2 * day)
	for range 2 { // before and after a sweep
		_, err := s.view().PlanRevert(t.Context(), RevertOptions{})
		if !errors.Is(err, record.ErrInvalid) {
			t.Fatalf("got %v, want a refusal", err)
		}
		earliest, err := time.Parse(time.RFC3339, err.Error()[strings.LastIndex(err.Error(), " ")+1:])
		enginetest.Must(t, err)
		same(t, "deletes", []record.Key{keyOf("b")}, s.plan(RevertOptions{Since: earliest}).Batch.Deletes)
		s.sweep()
	}
	s.write("run", store.EraseOld, "c=1")
	same(t, "skipped in a run that is partly gone", 1, s.revert("undo", RevertOptions{Run: "run"}).Skipped)
	same(t, "records", "a=1", s.texts())

	s.now = s.now.Add(8 * day)
	if _, err := s.view().Changes(t.Context(), "run", Page{Limit: 1}); !errors.Is(err, ErrRunNotFound) {
		t.Errorf("a run that is past its time: got %v", err)
	}
}

func TestWritesStayInOrderWhenTheClockStepsBack(t *testing.T) {
	s := newStore(t)
	s.write("first", store.EraseOld, "a=1")
	since := s.now
	s.now = s.now.Add(-time.Hour)
	s.write("second", store.KeepOld, "a=2", "b=1")
	same(t, "runs", []string{"second +1 ~1 -0", "first +1 ~0 -0"}, describeCounts(s.runs(1)))
	s.revert("undo", RevertOptions{Since: since})
	same(t, "records", "", s.texts())
}

func TestTheOldestHistoryGivesWayToTheQuota(t *testing.T) {
	s := newStore(t)
	s.quota.Bytes = 3900
	for _, letter := range []string{"p", "q", "r", "s"} {
		s.write(letter, store.KeepOld, "a="+strings.Repeat(letter, 1000))
	}
	s.wantHeld(false, "ppp")
	s.wantHeld(true, "qqq", "rrr")
	same(t, "revertible with room", true, s.revert("undo", RevertOptions{Run: "s"}).Revertible)
	s.quota.Bytes = 1900
	same(t, "revertible with no room", false, s.revert("redo", RevertOptions{Run: "undo"}).Revertible)
	same(t, "records", "a="+strings.Repeat("s", 1000), s.texts())
}

func TestALargeRunIsPagedRevertedAndTrimmedInSteps(t *testing.T) {
	const count = 1200
	s := newStore(t)
	s.partSize = 700
	s.write("load", store.EraseOld, numbered("%04d=old", count)...)
	before := s.texts()
	s.write("bad", store.KeepOld, append(numbered("-%04d", count), "all=merged")...)
	same(t, "changes", append(numbered("removed %04d: old > -", count), "added all: - > merged"),
		s.changes("bad", Page{Limit: 333}))

	tooMuch := errors.New("no room")
	_, err := s.view().PlanRevert(t.Context(), RevertOptions{Run: "bad", Reserve: func(int64) error { return tooMuch }})
	if !errors.Is(err, tooMuch) {
		t.Errorf("with no memory: got %v", err)
	}
	same(t, "restored", count, s.revert("undo", RevertOptions{Run: "bad"}).Added)
	same(t, "records", before, s.texts())

	s.write("purge", store.EraseOld, numbered("-%04d", count-1)...)
	reply := s.plan(RevertOptions{Run: "purge"}).Reply
	same(t, "skipped and listed", []int{count - 1, wire.MaxPage}, []int{int(reply.Skipped), len(reply.SkippedRecords)})

	s.write("load again", store.EraseOld, numbered("%04d=old", count)...)
	s.write("bad again", store.KeepOld, numbered("%04d=new", count)...)
	s.now = s.now.Add(s.keep + time.Second)
	if commits := s.sweep(); commits < 3 || len(s.entries) != 1 {
		t.Errorf("%d commits left %d entries", commits, len(s.entries))
	}
}

func TestAPageOfChangesEndsAtItsBytes(t *testing.T) {
	s := newStore(t)
	s.write("run", store.EraseOld, numbered("%d="+strings.Repeat("x", 100), 20)...)
	page, err := s.view().Changes(t.Context(), "run", Page{Limit: 20, MaxBytes: 250})
	enginetest.Must(t, err)
	same(t, "numbers", []int64{1, 2, 3}, page.Numbers)
	for _, cursor := range []string{"?", "AAAA", page.Next + "AA", page.Next[:4]} {
		_, err := s.view().Changes(t.Context(), "run", Page{Limit: 1, Cursor: cursor})
		if !errors.Is(err, record.ErrInvalid) {
			t.Errorf("cursor %q: got %v", cursor, err)
		}
	}
}

func TestCostDoesNotGrowWithTheBatchOrTheStore(t *testing.T) {
	cost := func(s *testStore, work func()) traffic {
		s.traffic = traffic{}
		work()
		return s.traffic
	}
	s := newStore(t)
	s.write("run", store.EraseOld, "a=1")
	small := traffic{gets: 1, writes: 1, read: 2, written: 4}
	same(t, "many adds", small, cost(s, func() { s.write("run", store.EraseOld, numbered("%d=x", 3000)...) }))
	same(t, "many deletes", traffic{gets: 1, writes: 1, read: 1, written: 2},
		cost(s, func() { s.write("", store.EraseOld, numbered("-%d", 3000)...) }))
	if size := s.head().bytes; size > 400 {
		t.Errorf("the journal has %d bytes", size)
	}

	listAndRevert := func(others int) traffic {
		s := newStore(t)
		s.write("", store.EraseOld, "a=1", "b=1")
		s.write("bad", store.KeepOld, "-a", "b=2", "c=1")
		for i := range others {
			s.write(fmt.Sprint(i), store.KeepOld, fmt.Sprintf("%d=x", i/2))
		}
		return cost(s, func() {
			_, err := s.view().Runs(t.Context(), Page{Limit: 5})
			enginetest.Must(t, err)
			s.revert("undo", RevertOptions{Run: "bad"})
		})
	}
	same(t, "listing and reverting", listAndRevert(10), listAndRevert(300))

	s.maxPage = pageEntries
	s.write("", store.EraseOld, numbered("%d=old", 2000)...)
	s.write("", store.KeepOld, numbered("%d=new", 2000)...)
	if few := cost(s, func() { s.write("", store.EraseOld, "-0", "-1999") }); few.read > 50 {
		t.Errorf("erasing two records with history took %+v", few)
	}
	if many := cost(s, func() { s.write("", store.EraseOld, numbered("-%d", 2000)...) }); many.scans > 100 {
		t.Errorf("erasing many records with history took %+v", many)
	}
}

func TestFirstKeysAreAllThatAPlainAddReads(t *testing.T) {
	s := newStore(t)
	s.write("run", store.EraseOld, "a=1")
	s.write("run", store.KeepOld, "a=2")
	batch := store.Batch{
		Origin: s.origin("run", store.KeepOld),
		Puts:   []record.Record{document("b", ""), document("c", "")},
	}
	s.asked, s.traffic = nil, traffic{}
	same(t, "effect", Effect{Changed: true}, s.commit(batch).Effect)
	same(t, "keys", FirstKeys(batch), s.asked)
	same(t, "scans and writes", []int{0, 1}, []int{s.traffic.scans, s.traffic.writes})
}

func TestAFilterForOneUserReadsNoOtherUsersHistory(t *testing.T) {
	s := newStore(t)
	owners := map[string]string{"hers": `"ann"`, "escaped": `"\u0061nn"`, "shared": `["bob","ann"]`}
	for _, id := range numbered("other-%d", 200) {
		owners[id] = `"` + id + `"`
	}
	note := record.Record{Key: record.Key{Kind: record.Note, ID: "note"}}
	batch := store.Batch{Puts: []record.Record{document("crew", "text"), note}}
	for id, owner := range owners {
		owned := document(id, "text")
		owned.Metadata = fmt.Appendf(nil, `{%q:%s}`, record.UserKey, owner)
		batch.Puts = append(batch.Puts, owned)
	}
	for range 2 {
		batch.Origin = s.origin("run", store.KeepOld)
		s.commit(batch)
	}
	visited := func(where string) (ids []string) {
		selected, err := filter.Parse(t.Context(), []byte(where))
		enginetest.Must(t, err)
		s.traffic = traffic{}
		enginetest.Must(t, VisitSelectable(t.Context(), s.memoryJournal, selected,
			func(r record.Record) { ids = append(ids, r.ID) }))
		return slices.Sorted(slices.Values(ids))
	}
	for _, where := range []string{`{"warm_user":"ann"}`, `{"$and":[{"a":1},{"b":2,"warm_user":{"$eq":"ann"}}]}`} {
		same(t, where, []string{"escaped", "hers", "note", "shared"}, visited(where))
		same(t, "entries read", 8, s.traffic.read)
	}
	for _, where := range []string{`{"$or":[{"warm_user":"ann"},{"a":1}]}`, `{"warm_user":{"$ne":"ann"}}`} {
		same(t, where, len(batch.Puts), len(visited(where)))
	}
}

func TestAUsersRunsAndHistoryAreErasedFromAReplacedStore(t *testing.T) {
	s := newStore(t)
	s.write("annabel/1", store.EraseOld, "hers=private")
	s.write("annabel/2", store.KeepOld, "hers=new")
	s.write("bob/1", store.KeepOld, "his=old")
	s.write("bob/1", store.KeepOld, "his=new")
	user := record.UserDigest("annabel")
	count, err := CountRuns(t.Context(), s.memoryJournal, user)
	enginetest.Must(t, err)
	same(t, "runs to erase", 2, count)
	var visited []string
	enginetest.Must(t, VisitKept(t.Context(), s.memoryJournal, []record.Key{keyOf("hers"), keyOf("none")},
		func(r record.Record) { visited = append(visited, r.ID) }))
	same(t, "kept states of one key", []string{"hers"}, visited)

	for _, want := range []Effect{{Changed: true, Erased: true}, {}} {
		effect, err := Erase(t.Context(), s.memoryJournal, []record.Key{keyOf("hers")}, user)
		enginetest.Must(t, err)
		same(t, "effect", want, effect)
	}
	s.checkCounters()
	s.wantHeld(false, "annabel", user, "private", "hers")
	same(
		t,
		"the other user's run",
		[]string{"added his: - > old", "changed his: old > new"},
		s.changes("bob/1", Page{Limit: 9}),
	)
}

func TestMissedCommitsEraseHistoryAndCountAsChanges(t *testing.T) {
	s := newStore(t)
	s.write("", store.EraseOld, "a=merged away", "b=old b", "c=old c")
	s.write("", store.KeepOld, "-b")
	s.revert("b comes back under a new number", RevertOptions{Since: s.now})
	s.write("run", store.KeepOld, "-a", "b=new b")
	s.write("run", store.KeepOld, "c=new c", "d=added")

	b, c, d, e := s.records[keyOf("b")], s.records[keyOf("c")], s.records[keyOf("d")], document("e", "theirs")
	c.Text, d.Text, e.Number = "theirs", "theirs", s.totals.LastNumber+1
	s.writePlan(store.Plan{Deletes: []int64{b.Number}, Puts: []store.PlannedPut{{Record: c}, {Record: d}, {Record: e}}})
	s.now = s.now.Add(time.Second)
	deleted, effect, err := CatchUp(t.Context(), s.memoryJournal, MissedCommit{
		Time: s.now, Deleted: []int64{b.Number}, Overwritten: []record.Record{c, d}, Added: []record.Record{e},
	})
	enginetest.Must(t, err)
	s.checkCounters()
	same(t, "keys and effect", []any{[]record.Key{b.Key}, Effect{Changed: true, Erased: true}}, []any{deleted, effect})
	s.wantHeld(false, "merged away", "old")
	same(t, "keys that a revert of the run changes", 0, s.plan(RevertOptions{Run: "run"}).Batch.KeyCount())
	same(
		t,
		"keys that a revert of the commit deletes",
		[]record.Key{e.Key},
		s.plan(RevertOptions{Since: s.now}).Batch.Deletes,
	)
}

func TestATraceThatIsNotOfTheStoredRecordIsErased(t *testing.T) {
	s := newStore(t)
	s.write("", store.EraseOld, "a=secret")
	s.write("run", store.KeepOld, "a=new")
	s.writePlan(store.Plan{Deletes: []int64{1}})
	s.write("other", store.KeepOld, "a=unrelated")
	s.wantHeld(false, "secret")
	s.revert("undo", RevertOptions{Run: "run", Force: true})
	same(t, "records", "a=unrelated", s.texts())
}

func TestClearingKeepsOnlyTheCountOfExpiredRecords(t *testing.T) {
	s := newStore(t)
	s.write("run", store.EraseOld, "a=old", "b=1", "c=1")
	s.write("run", store.KeepOld, "a=new")
	s.commit(store.Batch{Deletes: []record.Key{keyOf("b"), keyOf("c"), keyOf("none")}, ExpiredAt: s.now})
	s.commit(store.Batch{Deletes: []record.Key{keyOf("none")}, ExpiredAt: s.now.Add(day)})
	_, err := Clear(t.Context(), s.memoryJournal, s.now.Add(time.Minute))
	enginetest.Must(t, err)
	stats, err := ReadStats(t.Context(), s.memoryJournal)
	enginetest.Must(t, err)
	same(t, "stats and entries", []any{Stats{Expired: 2, LastExpiry: s.now}, 1}, []any{stats, len(s.entries)})
	_, err = s.view().PlanRevert(t.Context(), RevertOptions{Since: s.now.Add(time.Second)})
	if !errors.Is(err, record.ErrInvalid) {
		t.Errorf("a revert across the unknown commits: got %v", err)
	}
}

// sample has each kind of entry and of exported item.
func sample(t *testing.T) *testStore {
	s := newStore(t)
	s.write("ann/1", store.EraseOld, "a=first a", "b=first b")
	s.write("ann/1", store.KeepOld, "-a", "b=merged")
	s.revert("undo", RevertOptions{Since: s.now})
	return s
}

func TestTheFormatIsAsItWas(t *testing.T) {
	s := sample(t)
	var lines []string
	for _, entry := range s.entries {
		lines = append(lines, fmt.Sprintf("%c %x %x", entry.Key[0], entry.Key[1:], entry.Value))
	}
	for _, item := range s.export() {
		lines = append(lines, fmt.Sprintf("item %c %s", item[0], hex.EncodeToString(item[1:])))
	}
	want, err := os.ReadFile("testdata/format.txt")
	enginetest.Must(t, err)
	same(t, "entries and items", strings.Split(strings.TrimSpace(string(want)), "\n"), lines)
}

func TestAnExportLeavesOutStatesThatArePastTheirTime(t *testing.T) {
	s := sample(t)
	for keep, want := range map[time.Duration]bool{day: true, time.Minute: false} {
		imported := s.withoutHistory()
		s.keep, s.now = keep, s.now.Add(time.Hour)
		enginetest.Must(t, imported.load(s.export(), 3))
		imported.wantHeld(want, "merged")
	}
}

func TestAnImportRefusesBadItems(t *testing.T) {
	s := sample(t)
	items := s.export()
	without := func(letter byte) [][]byte {
		return slices.DeleteFunc(slices.Clone(items), func(item []byte) bool { return item[0] == letter })
	}
	cases := map[string][][]byte{
		"no head": without(headLetter), "no writes": without(writeLetter), "no traces": without(traceLetter),
		"an empty item":     append(slices.Clone(items), nil),
		"an unknown letter": append(slices.Clone(items), []byte("?")),
	}
	for i, item := range items {
		cases[fmt.Sprint("item ", i, " twice")] = slices.Insert(slices.Clone(items), i, item)
		cases[fmt.Sprint("item ", i, " again at the end")] = append(slices.Clone(items), item)
		cases[fmt.Sprint("item ", i, " cut short")] = slices.Replace(slices.Clone(items), i, i+1, item[:len(item)-1])
	}
	for name, items := range cases {
		if err := s.withoutHistory().load(items, 100); !errors.Is(err, record.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	err := Import(
		t.Context(),
		s.withoutHistory().memoryJournal,
		items,
		func(r record.Record) error { return r.Validate(3) },
	)
	if !errors.Is(err, record.ErrInvalid) {
		t.Errorf("a state with another dimension: got %v", err)
	}
}

func TestWhateverAnImportAcceptsCanBeReadErasedAndTrimmed(t *testing.T) {
	original := sample(t)
	items := original.export()
	accepted := 0
	for i, item := range items {
		for at := range item {
			damaged := slices.Clone(item)
			damaged[at] ^= 1 << (at % 3)
			s := original.withoutHistory()
			err := s.load(slices.Replace(slices.Clone(items), i, i+1, damaged), 100)
			if errors.Is(err, record.ErrInvalid) {
				continue
			}
			accepted++
			s.checkCounters()
			s.mayMiscount = true
			for _, run := range s.runs(10) {
				s.changes(run.ID, Page{Limit: 2})
				s.plan(RevertOptions{Run: run.ID, Force: true})
			}
			s.write("ann/1", store.KeepOld, "b=changed")
			s.write("", store.EraseOld, "-a", "-b")
			s.wantHeld(false, "merged", "first")
			s.now = timeOf(maxSeq).Add(s.keep)
			s.sweep()
			s.checkCounters()
			same(t, "entries left", 1, len(s.entries))
		}
	}
	if accepted == 0 {
		t.Error("no damaged export was accepted, so none was tried")
	}
}
