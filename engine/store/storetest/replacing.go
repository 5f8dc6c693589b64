package storetest

import (
	"fmt"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func numbered(number int64, id, text string) record.Record {
	r := document(id, text)
	r.Number = number
	return r
}

func (f fixture) draft(records ...record.Record) store.Draft {
	f.Helper()
	draft, err := f.backend.Draft(f.Context(), "acme", Space)
	f.must(err)
	f.Cleanup(func() { f.must(draft.Close()) })
	for _, r := range records {
		f.must(draft.Add(f.Context(), []record.Record{r}))
	}
	return draft
}

// swapping closes the store for a swap, and opens whichever is the tenant's after it.
func (f *fixture) swapping(work func() (store.Swap, error)) (store.Swap, error) {
	f.must(f.store.Close())
	defer func() { f.store = f.open("acme") }()
	return work()
}

func (f *fixture) publish(replace bool, records ...record.Record) (store.Swap, error) {
	draft := f.draft(records...)
	return f.swapping(func() (store.Swap, error) { return draft.Publish(f.Context(), replace) })
}

func (f *fixture) reinstate(id string) (store.Swap, error) {
	return f.swapping(func() (store.Swap, error) { return f.backend.Restore(f.Context(), "acme", Space, id) })
}

func (f fixture) replaced(tenant string) (ids []string) {
	kept, err := f.backend.Replaced(f.Context(), tenant)
	f.must(err)
	for _, r := range kept {
		ids = append(ids, fmt.Sprint(r.ID, " ", r.Records))
	}
	return ids
}

func (f fixture) nextNumber(id string) int64 {
	return f.commit(store.Batch{Inserts: []record.Record{document(id, "")}}).Numbers[0]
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
	f.equal(store.Swap{ID: f.store.ID(), Usage: store.Usage{Records: 2, Bytes: records[0].Size() + records[1].Size()}}, swap)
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

	undone, err := f.reinstate(old)
	f.must(err)
	f.equal([]string{old, old, third.ID}, []string{f.store.ID(), undone.ID, undone.Replaced.ID})
	f.equal([]string{"1 a old"}, f.contents())
	f.must(f.backend.Discard(f.Context(), "acme", second.ID))
	f.equal([]string{third.ID + " 1"}, f.replaced("acme"))
	for _, id := range []string{second.ID, old, "", "../\x00\xff'"} {
		_, err = f.reinstate(id)
		f.failsWith(store.ErrNotExist, err)
	}

	f.must(f.store.Close())
	f.must(f.backend.Delete(f.Context(), "acme"))
	f.equal([]string(nil), f.replaced("acme"))
}

func numbersSkipAheadAfterASwap(f fixture) {
	// A store that is lost after its backup leaves no trace of the numbers that it went on to give.
	var given []int64
	for range 2 {
		f.must(f.store.Close())
		f.must(f.backend.Delete(f.Context(), "acme"))
		_, err := f.publish(false, numbered(1, "a", ""))
		f.must(err)
		given = append(given, f.nextNumber("b"))
	}
	const farAhead = 1 << 50
	swap, err := f.publish(true, numbered(farAhead, "a", ""))
	f.must(err)
	given = append(given, f.nextNumber("b"))
	_, err = f.reinstate(swap.Replaced.ID)
	f.must(err)
	given = append(given, f.nextNumber("c"))
	f.equal(true, 1e9 < given[0] && given[0] < given[1] && given[1] < farAhead && farAhead < given[2] && given[2] < given[3])
}

func aHoldCommitsOrIsLetGo(f fixture) {
	for _, commits := range []bool{false, true} {
		hold, err := f.store.Lock(f.Context())
		f.must(err)
		f.equal([]string(nil), f.contents())
		if commits {
			_, err = hold.Commit(f.Context(), store.Batch{Puts: []record.Record{document("a", "held")}})
			f.must(err)
		}
		hold.Release()
	}
	f.put(document("b", "after"))
	f.equal([]string{"1 a held", "2 b after"}, f.contents())
}
