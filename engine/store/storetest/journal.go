package storetest

import (
	"bytes"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// This file checks a journal as a table of keys and values, whatever package history puts in it.

// everyKey leaves out the empty key, which is the back end's own.
var everyKey = store.KeyRange{From: []byte{0}, To: bytes.Repeat([]byte{0xff}, store.MaxJournalKeyBytes+1), Limit: 100}

func (f fixture) readJournal(read func(store.JournalReader)) {
	f.Helper()
	f.must(f.store.ReadJournal(f.Context(), func(journal store.JournalReader) error {
		read(journal)
		return nil
	}))
}

func (f fixture) entriesOf(journal store.JournalReader) (all []store.Entry) {
	for keys := everyKey; ; {
		page, err := journal.Scan(f.Context(), keys)
		f.must(err)
		if len(page) == 0 {
			return all
		}
		all = append(all, page...)
		keys.From = append(bytes.Clone(page[len(page)-1].Key), 0)
	}
}

func (f fixture) entries() (all []store.Entry) {
	f.readJournal(func(journal store.JournalReader) { all = f.entriesOf(journal) })
	return all
}

func (f fixture) writeJournal(draft store.Draft, deletes [][]byte, puts ...store.Entry) {
	f.Helper()
	f.must(draft.WriteJournal(f.Context(), func(journal store.Journal) error {
		return journal.Write(f.Context(), deletes, puts)
	}))
}

func (f *fixture) publishDraft(draft store.Draft) store.Swap {
	swap, err := f.swapping(func() (store.Swap, error) { return draft.Publish(f.Context(), true) })
	f.must(err)
	return swap
}

// entry has a key that package history does not use.
func entry(key string, valueBytes int) store.Entry {
	return store.Entry{Key: []byte("\xfe" + key), Value: bytes.Repeat([]byte(key[:1]), valueBytes)}
}

func aJournalIsAnOrderedTable(f fixture) {
	empty, zero, short := entry("a", 0), entry("a\x00", 1), entry("b", 900)
	gone, long, high := entry("bb", 5000), entry("c", 6000), entry("\xff", 3)
	draft := f.draft(numbered(3, "a", "three"), numbered(7, "b", "seven"))
	f.writeJournal(draft, nil, high, entry("c", 2), gone, entry("b", 5000), zero, empty)
	f.writeJournal(draft, [][]byte{gone.Key, []byte("\xfeabsent")}, short, long)
	errGiveUp := errors.New("give up")
	f.failsWith(errGiveUp, draft.WriteJournal(f.Context(), func(journal store.Journal) error {
		f.must(journal.Write(f.Context(), [][]byte{high.Key}, []store.Entry{gone}))
		f.equal([]store.Entry{empty, zero, short, gone, long}, f.entriesOf(journal))
		return errGiveUp
	}))
	f.equal([]store.Entry(nil), f.entries())

	f.publishDraft(draft)
	f.equal([]store.Entry{empty, zero, short, long, high}, f.entries())
	f.readJournal(func(journal store.JournalReader) {
		values, err := journal.Get(f.Context(), [][]byte{long.Key, gone.Key, empty.Key, long.Key})
		f.must(err)
		f.equal([][]byte{long.Value, nil, {}, long.Value}, values)
		for _, c := range []struct {
			keys store.KeyRange
			want []store.Entry
		}{
			{store.KeyRange{From: zero.Key, To: long.Key, Limit: 9}, []store.Entry{zero, short}},
			{store.KeyRange{From: zero.Key, To: long.Key, Limit: 9, Reverse: true}, []store.Entry{short, zero}},
			{store.KeyRange{From: empty.Key, To: high.Key, Limit: 1}, []store.Entry{empty}},
			{store.KeyRange{From: empty.Key, To: high.Key, Limit: 1, Reverse: true}, []store.Entry{long}},
			{store.KeyRange{From: short.Key, To: short.Key, Limit: 9}, nil},
		} {
			page, err := journal.Scan(f.Context(), c.keys)
			f.must(err)
			f.equal(c.want, append([]store.Entry(nil), page...))
		}
	})
	f.store = f.open("acm")
	f.equal([]store.Entry(nil), f.entries())
}

func aScanOfLongValuesEndsEarly(f fixture) {
	draft := f.draft(numbered(1, "a", ""))
	for i := range 3 {
		f.writeJournal(draft, nil, entry(fmt.Sprint(i), record.MaxTextBytes*2/3))
	}
	f.publishDraft(draft)
	f.readJournal(func(journal store.JournalReader) {
		page, err := journal.Scan(f.Context(), everyKey)
		f.must(err)
		f.equal(true, len(page) == 1 || len(page) == 2)
	})
	f.equal(3, len(f.entries()))
}

func aJournalReaderSeesOneVersion(f fixture) {
	f.write("first", store.EraseOld, puts("a=one", "b=two", "c=three"))
	f.commit(deletes("b"))
	before := f.entries()
	f.readJournal(func(journal store.JournalReader) {
		f.equal(before, f.entriesOf(journal))
		f.write("second", store.KeepOld, puts("a=later"))
		f.equal(before, f.entriesOf(journal))
		byKey, err := journal.Fetch(f.Context(), []record.Key{key("c"), key("b"), key("a")}, true)
		f.must(err)
		f.equal(2, len(byKey))
		f.equal([]any{"three", "one", []float32{1, 2}}, []any{byKey[0].Text, byKey[1].Text, byKey[1].Vector})
		byNumber, err := journal.FetchNumbers(f.Context(), []int64{3, 2, 1, 99}, true)
		f.must(err)
		f.equal(byKey, byNumber)
		byNumber, err = journal.FetchNumbers(f.Context(), []int64{1}, false)
		f.must(err)
		f.equal([]float32(nil), byNumber[0].Vector)
	})
}

func anExportCarriesHistoryIntoADraft(f fixture) {
	f.write("good", store.KeepOld, puts("a=50 dollars"))
	f.write("bad", store.KeepOld, puts("a=5000 dollars"))
	runs, draft := f.runs(), f.draft()
	f.must(f.store.Export(f.Context(), store.OverlayBytes(1), func(r record.Record) error {
		f.write("during", store.KeepOld, puts("a=too late"))
		return draft.Add(f.Context(), []record.Record{r})
	}, func(journal store.JournalReader) error {
		f.writeJournal(draft, nil, f.entriesOf(journal)...)
		return nil
	}))
	f.publishDraft(draft)
	f.equal(runs, f.runs())
	f.revert("bad")
	f.equal([]string{"a=50 dollars"}, f.texts())
}
