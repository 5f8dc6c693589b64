package sqlite

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/store/storetest"
)

var writeFixture = flag.Bool("write-fixture", false, "write testdata's store of the present format, if there is none")

var (
	fixtureSpace       = store.Space{Dimension: 3, Model: "client-supplied", Revision: "unversioned"}
	fixtureIdempotency = store.IdempotencyRecord{
		Key:     "key",
		Digest:  []byte("digest"),
		Expires: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
	}
)

// fixtureRecords is what every fixture holds. Record 2 was deleted at version 3.
func fixtureRecords() []record.Record {
	key := func(id string) record.Key { return record.Key{Kind: record.Document, ID: id} }
	return []record.Record{
		{
			Key: key("crew/a"), Number: 1, Version: 1, Text: " Größe 記憶\r\n", Vector: []float32{1, 0.1, -3e38},
			Metadata: []byte(`{"n":1.50,"big":12345678901234567890,"tags":["a","b"],"at":"2026-01-02T03:04:05"}`),
		},
		{Key: key("b"), Number: 3, Version: 2, Text: "replaced", Metadata: []byte(`{}`), Vector: []float32{0, 0, 1}},
		{
			Key:      key("odd"),
			Number:   4,
			Version:  1,
			Metadata: []byte(`{"k":1,"k":2,"s":"\ud800"}`),
			Vector:   []float32{0, 0, 0},
		},
	}
}

func fixturePath(format int) string {
	return filepath.Join("testdata", fmt.Sprintf("format-%d.db", format))
}

// fixtureTime is that of the writes in a fixture that has history.
var fixtureTime = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// fixtureOldText is what record 3 held before version 2. It is too long to lie beside its key.
var fixtureOldText = strings.Repeat("old ", maxShortValue)

// saveFixture leaves the deleted record unscrubbed, and its idempotency record.
func saveFixture(t *testing.T) {
	d := newDirectory(t)
	d.stop()
	s, err := d.Open(t.Context(), "a", fixtureSpace, true)
	must(t, err)
	records, gone := fixtureRecords(), document("gone", "x", 3)
	deletion := store.Batch{Deletes: []record.Key{gone.Key}, Idempotency: &fixtureIdempotency}
	for _, batch := range []store.Batch{
		keeping("first", records[0], gone, document("b", fixtureOldText, 3), records[2]),
		keeping("second", records[1]),
		storetest.InRun("", store.EraseOld, deletion),
	} {
		batch.Origin.Time = fixtureTime
		_, err := s.Commit(t.Context(), batch)
		must(t, err)
	}
	must(t, s.Close())
	file, err := os.ReadFile(filesOf(d).database)
	must(t, err)
	must(t, os.WriteFile(fixturePath(FormatVersion), file, fileMode))
}

// The fixtures were written by the versions that had those formats, and must never be written again.
func TestAStoreOfEveryFormatOpensWhole(t *testing.T) {
	if _, err := os.Stat(fixturePath(FormatVersion)); *writeFixture && os.IsNotExist(err) {
		saveFixture(t)
	}
	for format := 1; format <= FormatVersion; format++ {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			d := newDirectory(t)
			fixture, err := os.ReadFile(fixturePath(format))
			must(t, err)
			must(t, os.MkdirAll(filesOf(d).dir, directoryMode))
			must(t, os.WriteFile(filesOf(d).database, fixture, fileMode))
			s, err := d.Open(t.Context(), "a", fixtureSpace, false)
			must(t, err)
			var got []record.Record
			_, err = s.Snapshot(t.Context(), nil, func(r record.Record) error { got = append(got, r); return nil })
			must(t, err)
			if diff := cmp.Diff(fixtureRecords(), got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			replayed, err := s.Replay(t.Context(), fixtureIdempotency)
			want := store.Result{Version: 3, Deleted: 1, Replayed: true}
			if err != nil || (format > 1 && !cmp.Equal(want, replayed)) {
				t.Errorf("the idempotency record: %+v, %v", replayed, err)
			}
			result, err := s.Commit(t.Context(), store.Batch{Inserts: []record.Record{document("new", "", 3)}})
			want = store.Result{Version: 4, Inserted: 1, Numbers: []int64{5}}
			if err != nil || !cmp.Equal(want, result) {
				t.Errorf("the next commit: %+v, %v", result, err)
			}
			if format < journalFormat {
				_, err = s.Commit(t.Context(), keeping("first", document("b", fixtureOldText, 3)))
				must(t, err)
				_, err = s.Commit(t.Context(), keeping("second", fixtureRecords()[1]))
				must(t, err)
			}
			checkSecondRunCanBeReverted(t, s.(*tenantStore))
			d.Cleanup(t.Context())
			must(t, s.Close())
			if file, err := os.ReadFile(filesOf(d).database); err != nil || bytes.Contains(file, []byte("gone")) {
				t.Errorf("the deleted record is still in the file, or: %v", err)
			}
		})
	}
}

func checkSecondRunCanBeReverted(t *testing.T, s *tenantStore) {
	var plan history.RevertPlan
	must(t, s.ReadJournal(t.Context(), func(journal store.JournalReader) (err error) {
		view := history.View{Journal: journal, Now: time.Now(), Keep: 100 * 365 * 24 * time.Hour}
		plan, err = view.PlanRevert(t.Context(), history.RevertOptions{Run: "second"})
		return err
	}))
	_, err := s.Commit(t.Context(), storetest.InRun("revert", store.KeepOld, plan.Batch))
	must(t, err)
	found, err := s.Fetch(t.Context(), []record.Key{fixtureRecords()[1].Key}, false)
	if err != nil || len(found) != 1 || found[0].Text != fixtureOldText {
		t.Errorf("after the revert: %.100v, %v", found, err)
	}
}
