package sqlite

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func keyed(batch store.Batch, key any, life time.Duration) store.Batch {
	batch.Idempotency = &store.IdempotencyRecord{
		Key: fmt.Sprint(key), Digest: []byte("d"), Expires: time.Now().Add(life),
	}
	return batch
}

func countIdempotencyRecords(files storeFiles) (count int, err error) {
	pool := newConnectionPool(files, nil)
	defer pool.close()
	err = pool.read(context.Background(), func(c *connection) error {
		return c.Get([]any{&count}, `SELECT count(*) FROM receipts`)
	})
	return count, err
}

func TestOnlyTheNewestIdempotencyRecordsAreKeptAndEmptyBatchesDisplaceNoOthers(t *testing.T) {
	t.Parallel()
	s, save := newTestStore(t), store.Batch{Puts: []record.Record{document("a", "", 2)}}
	flood := func(batch store.Batch, name string, count int) {
		must(t, s.file.writer.transact(func(t *transaction) (err error) {
			for i := 0; i < count && err == nil; i++ {
				_, err = t.apply(keyed(batch, fmt.Sprint(name, i), time.Hour))
			}
			return err
		}))
	}
	expect := func(count int, replayed map[string]bool) {
		t.Helper()
		if got, err := countIdempotencyRecords(s.state.files); got != count || err != nil {
			t.Errorf("%d are kept, want %d: %v", got, count, err)
		}
		for key, want := range replayed {
			if got, err := s.Replay(t.Context(), *keyed(save, key, 0).Idempotency); got.Replayed != want || err != nil {
				t.Errorf("%s: got %+v and %v", key, got, err)
			}
		}
	}
	flood(save, "first", 10)
	flood(store.Batch{}, "empty", store.KeptEmptyResults+10)
	expect(10+store.KeptEmptyResults, map[string]bool{"first0": true, "empty9": false, "empty10": true})

	must(t, s.file.writer.conn.Exec(`WITH RECURSIVE n(i) AS (VALUES (11) UNION ALL SELECT i + 1 FROM n WHERE i < ?)
		INSERT INTO receipts SELECT CAST(i AS BLOB), x'', 0, x'' FROM n`, store.KeptResults))
	flood(save, "last", 5)
	expect(store.KeptResults+store.KeptEmptyResults,
		map[string]bool{"first4": false, "first5": true, "last4": true, "empty10": true})
}

func TestExpiredIdempotencyRecordsGoWithoutAnotherWrite(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"open", "closed", "restarted"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			path := t.TempDir()
			d, err := Lock(path, slog.Default())
			must(t, err)
			t.Cleanup(func() { must(t, d.Close()) })
			s := openTenant(t, d, "a")
			s.mustCommit(keyed(store.Batch{Puts: []record.Record{document("a", "", 2)}}, "save", 2*time.Second))
			s.mustCommit(keyed(store.Batch{}, "empty", 2*time.Second))
			d.Cleanup(t.Context())
			if state != "open" {
				must(t, s.Close())
			}
			if state == "restarted" {
				must(t, d.Close())
				d, err = Lock(path, slog.Default())
				must(t, err)
				d.Resume(storetest.Space)
			}
			enginetest.Eventually(t, func() error {
				if count, err := countIdempotencyRecords(filesOf(d)); count > 0 || err != nil {
					return fmt.Errorf("%d are left: %w", count, err)
				}
				return nil
			})
		})
	}
}
