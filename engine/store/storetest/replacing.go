package storetest

import (
	"slices"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func numbered(number int64, id, text string) record.Record {
	r := document(id, text)
	r.Number = number
	return r
}

func draftsAreUnseenUntilPublished(f fixture) {
	first := f.store.ID()
	abandoned := f.draft(numbered(1, "a", "abandoned"))
	f.failsWith(store.ErrRepeatedKey, abandoned.Add(f.Context(), []record.Record{numbered(2, "a", "")}))
	f.equal([]string(nil), f.contents())
	f.equal([]string{"acme"}, f.tenants())
	f.must(abandoned.Close())

	records := []record.Record{numbered(3, "b", "three"), numbered(70, "a", "seventy")}
	swap, err := f.publish(false, records...)
	f.must(err)
	usage := store.Usage{Records: 2, Bytes: records[0].Size() + records[1].Size()}
	f.equal(store.Swap{ID: f.store.ID(), Usage: usage}, swap)
	f.equal(swap.Usage, f.usage("acme"))
	f.equal(false, swap.ID == first)
	f.equal([]string{"3 b three", "70 a seventy"}, f.contents())
	f.equal([]string(nil), f.replaced("acme"))
}

func replacingIsAskedForAndCanBeUndone(f fixture) {
	f.put(document("a", "old"))
	old := f.store.ID()
	_, err := f.publish(false, numbered(1, "b", "refused"))
	f.failsWith(record.ErrNotEmpty, err)
	f.equal([]string{"1 a old"}, f.contents())

	second, err := f.publish(true, numbered(1, "b", "second"), numbered(2, "c", "second"))
	f.must(err)
	f.equal(old, second.Replaced.ID)
	f.equal(true, time.Since(second.Replaced.At).Abs() < time.Hour)
	third, err := f.publish(true, numbered(5, "d", "third"))
	f.must(err)
	f.equal([]string{second.ID + " 2", old + " 1"}, f.replaced("acme"))
	f.equal([]string(nil), f.replaced("acm"))
	_, err = f.backend.Restore(f.Context(), "acm", Space, old)
	f.failsWith(store.ErrNotExist, err)
	f.failsWith(store.ErrNotExist, f.backend.Discard(f.Context(), "acm", old))

	undone, err := f.restore(old)
	f.must(err)
	f.equal([]string{old, old, third.ID}, []string{f.store.ID(), undone.ID, undone.Replaced.ID})
	f.equal([]string{"1 a old"}, f.contents())
	f.must(f.backend.Discard(f.Context(), "acme", second.ID))
	f.equal([]string{third.ID + " 1"}, f.replaced("acme"))
	for _, id := range []string{second.ID, old, "", "../\x00\xff'"} {
		_, err = f.restore(id)
		f.failsWith(store.ErrNotExist, err)
	}

	f.must(f.store.Close())
	f.must(f.backend.Delete(f.Context(), "acme", ""))
	f.equal([]string(nil), f.replaced("acme"))
}

// inReplaced lists the ids of the records with these keys, once for each replaced store that has them.
func (f fixture) inReplaced(tenant string, keys []record.Key) (ids []string) {
	unreadable, err := f.backend.ScanReplaced(f.Context(), tenant, keys, 0, func(r record.Record) {
		ids = append(ids, r.ID)
	})
	f.must(err)
	f.equal([]string(nil), unreadable)
	slices.Sort(ids)
	return ids
}

func deletesReachReplacedStores(f fixture) {
	first := f.store.ID()
	f.put(document("everywhere", ""), document("first", ""), document("kept", ""), document("purged", ""))
	second, err := f.publish(true, numbered(1, "everywhere", ""), numbered(2, "kept", ""))
	f.must(err)
	_, err = f.publish(true, numbered(1, "everywhere", ""), numbered(2, "purged", ""))
	f.must(err)
	f.equal([]string{"kept", "kept"}, f.inReplaced("acme", []record.Key{key("kept"), key("absent")}))
	f.equal([]string(nil), f.inReplaced("acme", []record.Key{}))
	f.equal([]string(nil), f.inReplaced("acm", nil))
	_, err = f.open("acm").Commit(f.Context(), store.Batch{Deletes: []record.Key{key("kept")}})
	f.must(err)

	result := f.commit(store.Batch{
		Deletes: []record.Key{key("everywhere"), key("first")}, Purges: []record.Key{key("purged")},
	})
	f.equal(1, result.Deleted)
	f.equal([]string{"2 purged "}, f.contents())
	f.equal([]string{"kept", "kept"}, f.inReplaced("acme", nil))
	f.equal([]string{second.ID + " 1", first + " 1"}, f.replaced("acme"))
	_, err = f.restore(first)
	f.must(err)
	f.equal([]string{"3 kept "}, f.contents())
}

func refusedDeletesReachNoReplacedStore(f fixture) {
	f.put(document("a", ""))
	_, err := f.publish(true, numbered(1, "b", ""))
	f.must(err)
	_, err = f.store.Commit(f.Context(), store.Batch{
		Deletes: []record.Key{key("a")}, Puts: []record.Record{document("c", "")}, Quota: store.Quota{Records: 1},
	})
	f.failsWith(record.ErrQuota, err)
	once := &store.IdempotencyRecord{Key: "k", Digest: []byte("d"), Expires: time.Now().Add(time.Hour)}
	f.commit(store.Batch{Idempotency: once})
	f.equal(true, f.commit(store.Batch{Deletes: []record.Key{key("a")}, Idempotency: once}).Replayed)
	f.equal([]string{"a"}, f.inReplaced("acme", nil))
}

func draftsCanBeRead(f fixture) {
	long := strings.Repeat("x", record.MaxTextBytes)
	draft := f.draft(numbered(2, "a", long), numbered(5, "b", "short"))
	for after, want := range map[int64][]string{0: {"a"}, 2: {"b"}, 5: nil} {
		page, err := draft.Read(f.Context(), after)
		f.must(err)
		var ids []string
		for _, r := range page {
			ids = append(ids, r.ID)
			f.equal([]float32{1, 2}, r.Vector)
		}
		f.equal(want, ids)
	}
}

func skippedNumbersCanBeGiven(f fixture) {
	f.put(document("a", ""))
	f.equal(int64(1), f.commit(store.Batch{SkipTo: 10}).SkippedFrom)
	f.equal(int64(10), f.commit(store.Batch{SkipTo: 5}).SkippedFrom)
	f.commit(store.Batch{Inserts: []record.Record{numbered(7, "b", ""), document("c", "")}})
	f.equal([]string{"1 a ", "7 b ", "11 c "}, f.contents())
}

func numbersSkipAheadAfterASwap(f fixture) {
	// A store that is lost after its backup leaves no trace of the numbers that it went on to give.
	var given []int64
	for range 2 {
		f.must(f.store.Close())
		f.must(f.backend.Delete(f.Context(), "acme", ""))
		_, err := f.publish(false, numbered(1, "a", ""))
		f.must(err)
		given = append(given, f.nextNumber("b"))
	}
	const farAhead = 1 << 50
	swap, err := f.publish(true, numbered(farAhead, "a", ""))
	f.must(err)
	given = append(given, f.nextNumber("b"))
	_, err = f.restore(swap.Replaced.ID)
	f.must(err)
	given = append(given, f.nextNumber("c"))
	f.equal(true, 1e9 < given[0] && given[0] < given[1] && given[1] < farAhead)
	f.equal(true, farAhead < given[2] && given[2] < given[3])
}

func aWriteLockCommitsOrIsReleased(f fixture) {
	for _, commits := range []bool{false, true} {
		lock, err := f.store.Lock(f.Context())
		f.must(err)
		f.equal([]string(nil), f.contents())
		if commits {
			_, err = lock.Commit(f.Context(), store.Batch{Puts: []record.Record{document("a", "held")}})
			f.must(err)
		}
		lock.Release()
	}
	f.put(document("b", "after"))
	f.equal([]string{"1 a held", "2 b after"}, f.contents())
}
