package storetest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func recordsSurviveReopening(f fixture) {
	records := []record.Record{
		{
			Key:      key("a'; --"),
			Number:   1,
			Version:  1,
			Text:     " 記憶\x00\r\n",
			Metadata: []byte(`{"n":1.50}`),
			Vector:   []float32{-0.1, 3e38},
		},
		{Key: record.Key{Kind: record.Note, ID: "a'; --"}, Number: 2, Version: 1, Metadata: []byte(`{}`)},
	}
	f.put(records...)
	f.must(f.store.Close())
	reopened := f.open("acme")
	f.equal(f.store.ID(), reopened.ID())
	keys := []record.Key{records[0].Key, key("absent"), records[1].Key}
	got, err := reopened.Fetch(f.Context(), keys, true)
	f.must(err)
	f.equal(records, got)
	got, err = reopened.Fetch(f.Context(), keys, false)
	f.must(err)
	records[0].Vector = nil
	f.equal(records, got)
}

func tenantsAreSeparate(f fixture) {
	f.put(document("a", "acme's"))
	for range 2 {
		_, err := f.backend.Open(f.Context(), "ACME", Space, false)
		f.failsWith(store.ErrNotExist, err)
	}
	first := f.store.ID()
	f.store = f.open("ACME")
	f.equal([]string(nil), f.contents())
	f.equal(false, f.store.ID() == first)
}

func anotherSpaceIsRefused(f fixture) {
	f.put(document("a", "kept"))
	f.must(f.store.Close())
	for _, other := range []store.Space{
		{Dimension: 3, Model: "test", Revision: "1"},
		{Dimension: 2, Model: "other", Revision: "1"},
		{Dimension: 2, Model: "test", Revision: "2"},
	} {
		_, err := f.backend.Open(f.Context(), "acme", other, true)
		f.failsWith(record.ErrIncompatible, err)
		f.equal(true, strings.Contains(err.Error(), Space.String()) && strings.Contains(err.Error(), other.String()))
		_, err = f.backend.Usage(f.Context(), "acme", other)
		f.failsWith(record.ErrIncompatible, err)
	}
	f.store = f.open("acme")
	f.equal([]string{"1 a kept"}, f.contents())
}

func numbersNeverChangeOrRecur(f fixture) {
	f.put(document("a", "first"), document("b", "first"), document("a", "second"))
	deleteB := store.Batch{Deletes: []record.Key{key("b"), key("b"), key("absent")}}
	f.equal(store.Result{Version: 2, Deleted: 1}, f.commit(deleteB))
	f.equal(store.Result{Version: 2}, f.commit(deleteB))
	f.must(f.store.Close())
	f.store = f.open("acme")
	f.put(document("b", "again"))
	f.equal([]string{"1 a second", "3 b again"}, f.contents())
}

func concurrentInsertsAgree(f fixture) {
	var group sync.WaitGroup
	results, errs := make([]store.Result, 8), make([]error, 8)
	for i := range results {
		group.Go(func() {
			batch := store.Batch{Inserts: []record.Record{document("a", "first")}}
			results[i], errs[i] = f.store.Commit(f.Context(), batch)
		})
	}
	group.Wait()
	f.must(errors.Join(errs...))
	results = append(results, f.commit(store.Batch{Inserts: []record.Record{document("a", "late")}}))
	inserted := 0
	for _, result := range results {
		inserted += result.Inserted
		f.equal(store.Result{Version: 1, Inserted: result.Inserted, Numbers: []int64{1}}, result)
	}
	f.equal(1, inserted)
	f.equal([]string{"1 a first"}, f.contents())
}

func quotaIsAtomic(f fixture) {
	f.put(document("a", "old"), document("b", "old"))
	for _, quota := range []store.Quota{{Records: 2}, {Bytes: 3*document("a", "old").Size() - 1}} {
		_, err := f.store.Commit(f.Context(), store.Batch{
			Deletes: []record.Key{key("a")},
			Puts:    []record.Record{document("b", "new"), document("c", "new"), document("d", "new")},
			Quota:   quota,
		})
		f.failsWith(record.ErrQuota, err)
		f.equal([]string{"1 a old", "2 b old"}, f.contents())
	}
	f.commit(store.Batch{Puts: []record.Record{document("a", "-")}, Quota: store.Quota{Records: 1, Bytes: 1}})
	f.equal([]string{"1 a -", "2 b old"}, f.contents())
}

func patchChangesOnlyMetadata(f fixture) {
	patched := document("a", "text")
	since := f.put(patched).Version
	patched.Number, patched.Version, patched.Metadata = 1, since+1, []byte(`{"n":1.0}`)
	batch := store.Batch{Patches: []store.Patch{
		{Key: key("a"), Metadata: patched.Metadata},
		{Key: key("absent"), Metadata: []byte(`{}`)},
	}}
	tooSmall := store.Quota{Bytes: patched.Size() - 1}
	_, err := f.store.Commit(f.Context(), store.Batch{Patches: batch.Patches, Quota: tooSmall})
	f.failsWith(record.ErrQuota, err)
	f.equal(store.Result{Version: since + 1, Patched: 1}, f.commit(batch))
	changes, _, err := f.changes(since)
	f.must(err)
	f.equal([]store.Change{{Record: patched, IsPatch: true}}, changes)
	f.equal(store.Usage{Records: 1, Bytes: patched.Size()}, f.usage("acme"))
}

func refusalsFailNoOther(f fixture) {
	const room = 20
	var group sync.WaitGroup
	errs := make([]error, 2*room)
	for i := range errs {
		group.Go(func() {
			puts := []record.Record{document(fmt.Sprint(i), "")}
			_, errs[i] = f.store.Commit(f.Context(), store.Batch{Puts: puts, Quota: store.Quota{Records: room}})
		})
	}
	group.Wait()
	for i, err := range errs {
		found, fetchErr := f.store.Fetch(f.Context(), []record.Key{key(fmt.Sprint(i))}, false)
		f.must(fetchErr)
		if len(found) == 1 {
			f.must(err)
		} else {
			f.failsWith(record.ErrQuota, err)
		}
	}
	f.equal(room, len(f.contents()))
}

func idempotencyRecord(digest string, life time.Duration) *store.IdempotencyRecord {
	return &store.IdempotencyRecord{Key: "key", Digest: []byte(digest), Expires: time.Now().Add(life)}
}

func retriesTakeEffectOnce(f fixture) {
	f.put(document("a", "old"))
	batch := store.Batch{
		Deletes:     []record.Key{key("a")},
		Inserts:     []record.Record{document("b", "")},
		Idempotency: idempotencyRecord("same", time.Hour),
	}
	unknown, err := f.store.Replay(f.Context(), *batch.Idempotency)
	f.must(err)
	f.equal(false, unknown.Replayed)
	want := f.commit(batch)
	f.equal(store.Result{Version: 2, Deleted: 1, Inserted: 1, Numbers: []int64{2}}, want)
	f.put(document("a", "new"))
	f.must(f.store.Close())
	f.store = f.open("acme")

	want.Replayed = true
	batch.Quota = store.Quota{Records: 1}
	f.equal(want, f.commit(batch))
	known, err := f.store.Replay(f.Context(), *batch.Idempotency)
	f.must(err)
	f.equal(want, known)
	batch.Idempotency = idempotencyRecord("other", time.Hour)
	_, err = f.store.Commit(f.Context(), batch)
	f.failsWith(record.ErrKeyReused, err)
	f.equal([]string{"2 b ", "3 a new"}, f.contents())
	f.store = f.open("other")
	f.equal(false, f.commit(batch).Replayed)
}

func idempotencyRecordsExpire(f fixture) {
	puts := []record.Record{document("a", ""), document("b", "")}
	refused := store.Batch{
		Puts:        puts,
		Quota:       store.Quota{Records: 1},
		Idempotency: idempotencyRecord("refused", time.Hour),
	}
	_, err := f.store.Commit(f.Context(), refused)
	f.failsWith(record.ErrQuota, err)
	expired := store.Batch{Puts: puts, Idempotency: idempotencyRecord("expired", -time.Second)}
	f.equal(store.Result{Version: 1}, f.commit(expired))
	third := store.Batch{Puts: puts, Idempotency: idempotencyRecord("third", time.Hour)}
	f.equal(store.Result{Version: 2}, f.commit(third))
}

func tenantsCanBeManaged(f fixture) {
	kept := document("a", "text")
	f.put(kept, document("b", ""))
	f.commit(store.Batch{Deletes: []record.Key{key("b")}})
	f.must(f.open("Zeta").Close())
	oldID := f.store.ID()
	f.must(f.store.Close())
	f.equal(store.Usage{Records: 1, Bytes: kept.Size()}, f.usage("acme"))
	f.equal(store.Usage{}, f.usage("absent"))
	f.equal([]string{"Zeta", "acme"}, f.tenants())

	f.must(f.backend.Delete(f.Context(), "acme", ""))
	f.failsWith(store.ErrNotExist, f.backend.Delete(f.Context(), "acme", ""))
	f.equal([]string{"Zeta"}, f.tenants())
	f.store = f.open("acme")
	f.equal(store.Usage{}, f.usage("acme"))
	f.equal([]string(nil), f.contents())
	f.equal(false, f.store.ID() == oldID)
}

func repeatedKeysSeeEarlierChanges(f fixture) {
	f.put(document("a", "old"))
	patched := document("a", "second")
	patched.Metadata = []byte(`{"n":2}`)
	result := f.commit(store.Batch{
		Deletes: []record.Key{key("a")},
		Puts:    []record.Record{document("a", "first"), document("a", "second")},
		Inserts: []record.Record{document("a", "late"), document("b", "first"), document("b", "late")},
		Patches: []store.Patch{
			{Key: key("a"), Metadata: []byte(`{"longer":1}`)},
			{Key: key("a"), Metadata: patched.Metadata},
		},
	})
	f.equal(store.Result{Version: 2, Deleted: 1, Patched: 2, Inserted: 1, Numbers: []int64{2, 3, 3}}, result)
	f.equal([]string{"2 a second", "3 b first"}, f.contents())
	f.equal(store.Usage{Records: 2, Bytes: patched.Size() + document("b", "first").Size()}, f.usage("acme"))
	// This subtracts the sizes that were stored with the rows.
	f.commit(store.Batch{Deletes: []record.Key{key("a"), key("b")}})
	f.equal(store.Usage{}, f.usage("acme"))
}

// A back end may plan this in parts. Its first key comes again in the last.
func largeDeletesAreOneChange(f fixture) {
	f.put(document("a", ""), document("b", ""), document("c", ""))
	batch := store.Batch{Deletes: []record.Key{key("a")}, Quota: store.Quota{Records: 1}}
	for i := range 10_000 {
		batch.Deletes = append(batch.Deletes, key(fmt.Sprint(i)))
	}
	batch.Deletes = append(batch.Deletes, key("a"), key("b"))
	batch.Puts = []record.Record{document("d", ""), document("e", ""), document("f", "")}
	_, err := f.store.Commit(f.Context(), batch)
	f.failsWith(record.ErrQuota, err)
	f.equal([]string{"1 a ", "2 b ", "3 c "}, f.contents())

	batch.Puts = batch.Puts[:2]
	f.equal(store.Result{Version: 2, Deleted: 2}, f.commit(batch))
	f.equal([]string{"3 c ", "4 d ", "5 e "}, f.contents())
}
