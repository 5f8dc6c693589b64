package postgres

import (
	"fmt"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func TestAFloodOfWritesLeavesBoundedHistoryAndIdempotencyRecords(t *testing.T) {
	t.Parallel()
	d, ctx := newDatabase(t), t.Context()
	keyed := func(key string) *store.IdempotencyRecord {
		return &store.IdempotencyRecord{Key: key, Digest: []byte("d"), Expires: time.Now().Add(time.Hour)}
	}
	save := store.Batch{Puts: []record.Record{document("a", "")}, Idempotency: keyed("save")}
	_, err := open(t, d).Commit(ctx, save)
	must(t, err)
	// These are what the flood has left so far. Its empty batches are all newer than the save.
	const excess, commits = 3000, 60_000
	exec(t, d, fmt.Sprintf(`INSERT INTO warm.receipts SELECT key, ('old' || n)::bytea, '', now() + interval '30 min',
		'{"version":1}' FROM warm.stores, generate_series(1, %d) n`, store.KeptResults+excess))
	exec(t, d, fmt.Sprintf(`INSERT INTO warm.receipts SELECT key, ('empty' || n)::bytea, '', now() + interval '1 hour',
		'{%s}' FROM warm.stores, generate_series(1, %d) n`, store.EmptyResultMark, store.KeptEmptyResults+excess))
	exec(t, d, fmt.Sprintf(`INSERT INTO warm.commits (store, version, token, written)
		SELECT key, n, n, '{1,2,3}' FROM warm.stores, generate_series(2, %d) n`, commits))
	exec(t, d, fmt.Sprintf(`UPDATE warm.stores SET version = %d`, commits))

	s := open(t, d)
	oldest := store.IdempotencyRecord{Key: "oldest"}
	exec(t, d, `INSERT INTO warm.receipts SELECT key, 'oldest', '', now() + interval '9 min', '{}' FROM warm.stores`)
	var last store.Batch
	for i, known := 0, (store.Result{Replayed: true}); known.Replayed; i++ {
		if i == 30*commitsPerTrim {
			t.Fatal("nothing was trimmed")
		}
		last.Idempotency = keyed(fmt.Sprint(i))
		last.Idempotency.Expires = time.Now().Add(2 * time.Hour)
		_, err := s.Commit(ctx, last)
		must(t, err)
		known, err = s.Replay(ctx, oldest)
		must(t, err)
	}
	if got := countRows(t, d, "receipts"); got != store.KeptResults+store.KeptEmptyResults {
		t.Errorf("%d idempotency records are left", got)
	}
	if got := countRows(t, d, "commits"); got >= commits || got < 40_000 {
		t.Errorf("%d commits are left", got)
	}
	for _, batch := range []store.Batch{save, last} {
		if result, err := s.Commit(ctx, batch); err != nil || !result.Replayed {
			t.Errorf("%s was not replayed: %v", batch.Idempotency.Key, err)
		}
	}
	_, err = s.Changes(ctx, commits-store.KeptVersions, ignore)
	must(t, err)
}
