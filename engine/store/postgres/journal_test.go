package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// consolidate puts documents in a run that keeps what they replace.
func consolidate(t *testing.T, s store.Store, run string, records ...record.Record) {
	t.Helper()
	_, err := s.Commit(t.Context(), storetest.InRun(run, store.KeepOld, store.Batch{Puts: records}))
	must(t, err)
}

// keepOld leaves each id with the text "new", and with "old of ID" in its history.
func keepOld(t *testing.T, s store.Store, ids ...string) {
	t.Helper()
	var before, after []record.Record
	for _, id := range ids {
		before, after = append(before, document(id, "old of "+id)), append(after, document(id, "new"))
	}
	consolidate(t, s, "first", before...)
	consolidate(t, s, "second", after...)
}

func keysOf(ids ...string) (keys []record.Key) {
	for _, id := range ids {
		keys = append(keys, document(id, "").Key)
	}
	return keys
}

// listKept returns a reader that adds the id of each kept state to a sorted list.
func listKept(ctx context.Context, ids *[]string) func(store.JournalReader) error {
	return func(j store.JournalReader) error {
		err := history.VisitKept(ctx, j, nil, func(r record.Record) { *ids = append(*ids, r.ID) })
		slices.Sort(*ids)
		return err
	}
}

func expectKept(t *testing.T, s store.Store, want ...string) {
	t.Helper()
	var got []string
	must(t, s.ReadJournal(t.Context(), listKept(t.Context(), &got)))
	if !slices.Equal(got, want) {
		t.Errorf("history has states of %q, want %q", got, want)
	}
}

// tableHolds looks at the journals' rows themselves, and so makes none of them catch up.
func tableHolds(t *testing.T, d *Database, text string) bool {
	t.Helper()
	return countRows(t, d, fmt.Sprintf(`warm_journal WHERE position('%s' IN value) > 0`, text)) > 0
}

// replace sets the tenant's store aside for one with these records, and returns the id of the replaced one.
func replace(t *testing.T, d *Database, records ...record.Record) string {
	t.Helper()
	draft, err := d.Draft(t.Context(), "a", storetest.Space)
	must(t, err)
	for i := range records {
		records[i].Number = int64(i + 1)
	}
	must(t, draft.Add(t.Context(), records))
	swap, err := draft.Publish(t.Context(), true)
	must(t, err)
	return swap.Replaced.ID
}

// plainSave is what a crew sends for a new memory.
func plainSave(i int) store.Batch {
	r := document(fmt.Sprint("memory-", i), strings.Repeat("some words ", 30))
	r.Metadata = fmt.Appendf(nil, `{"scope":"/crew/sales","padding":%q}`, strings.Repeat("m", 300))
	r.Vector = make([]float32, 384)
	return storetest.InRun(fmt.Sprint("run-", i/10), store.KeepOld, store.Batch{
		Puts:        []record.Record{r},
		Idempotency: &store.IdempotencyRecord{Key: r.ID, Digest: []byte(r.ID), Expires: time.Now().Add(time.Hour)},
	})
}

func TestAPlainSaveTakesTwoRoundTripsAndAMergeOneMore(t *testing.T) {
	t.Parallel()
	d := prepare(t, postgrestest.URL(t)+"?pool_max_conns=1", postgrestest.Schema(t))
	s := open(t, d)
	var messages strings.Builder
	session(t, d, func(conn *pgx.Conn) error {
		conn.PgConn().Frontend().Trace(&messages, pgproto3.TracerOptions{})
		return nil
	})
	expectTrips := func(most int, batch store.Batch) {
		t.Helper()
		messages.Reset()
		_, err := s.Commit(t.Context(), batch)
		must(t, err)
		// A statement takes a round trip of its own to prepare, when it is first sent.
		trips := strings.Count(messages.String(), "\tSync\t") - strings.Count(messages.String(), "\tParse\t")
		if trips < 2 || trips > most {
			t.Errorf("%s took %d round trips, want at most %d", batch.Idempotency.Key, trips, most)
		}
	}
	for i := range 12 {
		expectTrips(2, plainSave(i))
	}
	merge := plainSave(12)
	merge.Deletes, merge.Puts[0].ID = keysOf("memory-0"), "memory-1"
	expectTrips(3, merge)
	if !tableHolds(t, d, "run-1") {
		t.Error("the saves are not in the journal")
	}
}

func TestAJournalCanBeReadUnderTheWriteLockWithOneConnection(t *testing.T) {
	t.Parallel()
	s := open(t, prepare(t, postgrestest.URL(t)+"?pool_max_conns=1", postgrestest.Schema(t)))
	keepOld(t, s, "a", "b", "c")
	must(t, commitWithoutJournal(t.Context(), s, store.Batch{Deletes: keysOf("a")}))
	for _, batch := range []*store.Batch{nil, {Deletes: keysOf("b")}} {
		lock, err := s.Lock(t.Context())
		must(t, err)
		expectKept(t, s, "b", "c")
		if batch != nil {
			_, err = lock.Commit(t.Context(), *batch)
		}
		lock.Release()
		must(t, err)
	}
	expectKept(t, s, "c")
}

func TestADamagedJournalIsRefusedButStopsNoErasureOrImport(t *testing.T) {
	t.Parallel()
	d, ctx := newDatabase(t), t.Context()
	s := open(t, d)
	keepOld(t, s, "a", "b")
	exec(t, d, `UPDATE warm.warm_journal SET checksum = checksum + 1 WHERE key <> ''`)
	var kept []string
	failsWith(t, record.ErrDamaged, s.ReadJournal(ctx, listKept(ctx, &kept)))
	_, err := s.Commit(ctx, plainSave(0))
	failsWith(t, record.ErrDamaged, err)

	id := replace(t, d)
	unreadable, err := d.ReadReplacedJournals(ctx, "a", listKept(ctx, &kept))
	if err != nil || !slices.Equal(unreadable, []string{id}) {
		t.Errorf("the unreadable stores are %q (%v)", unreadable, err)
	}
	_, err = open(t, d).Commit(ctx, store.Batch{Deletes: keysOf("a")})
	must(t, err)
	if tableHolds(t, d, "old of a") {
		t.Error("the damaged journal keeps a deleted record's history")
	}
}

func TestAJournalIsDeletedWhoeverErasesItsStore(t *testing.T) {
	t.Parallel()
	d, ctx := newDatabase(t), t.Context()
	other, err := d.Open(ctx, "other", storetest.Space, true)
	must(t, err)
	keepOld(t, other, "a")
	others := countRows(t, d, "warm_journal")
	cleanUpAfter := func(statement string) {
		exec(t, d, statement)
		must(t, d.Cleanup(ctx))
	}
	for name, erase := range map[string]func(){
		"an erasure": func() { must(t, d.Delete(ctx, "a", "")) },
		"a discard":  func() { must(t, d.Discard(ctx, "a", replace(t, d))) },
		"an expiry": func() {
			replace(t, d)
			cleanUpAfter(`UPDATE warm.stores SET since = since - interval '25 hours'`)
		},
		"version 0.2.0": func() { cleanUpAfter(`DELETE FROM warm.stores WHERE tenant = 'a'`) },
	} {
		keepOld(t, open(t, d), "a")
		// These take more than one step.
		exec(t, d, fmt.Sprintf(`INSERT INTO warm.warm_journal SELECT key, ('\xff'::bytea || int4send(n)), 0, ''
			FROM warm.stores, generate_series(1, %d) n WHERE tenant = 'a' AND state = 'current'`, rowsPerStep))
		erase()
		const ofEarlierStores = `warm_journal WHERE store NOT IN (SELECT key FROM warm.stores WHERE tenant = 'a'
			AND state = 'current')`
		if left := countRows(t, d, ofEarlierStores) - others; left != 0 {
			t.Errorf("after %s, %d rows are left", name, left)
		}
	}
	expectKept(t, other, "a")
	exec(t, d, `DROP TABLE warm.warm_journal`)
	must(t, d.Delete(ctx, "other", ""))
}
