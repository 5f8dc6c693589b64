package storetest

import (
	"math/rand/v2"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func longestTextComesBack(f fixture) {
	// Random bytes do not compress, and include NUL.
	text, random := make([]byte, record.MaxTextBytes), rand.New(rand.NewPCG(1, 2)) //nolint:gosec // test data
	for i := range text {
		text[i] = byte(random.UintN(128)) //nolint:gosec // it is below 128
	}
	records := []record.Record{document("a", string(text)), document("b", "short"), document("c", string(text[1:])+"c")}
	want, size := map[string]string{}, int64(0)
	for _, r := range records {
		want[r.ID] = r.Text
		size += r.Size()
	}
	check := func(how string, read func(visit func(record.Record) error) error) {
		f.Helper()
		intact := 0
		f.must(read(func(r record.Record) error {
			if r.Text == want[r.ID] {
				intact++
			}
			return nil
		}))
		if intact != len(want) {
			f.Errorf("%s gave %d of %d texts as they were written", how, intact, len(want))
		}
	}
	f.put(records...)
	f.equal(store.Usage{Records: 3, Bytes: size}, f.usage("acme"))
	f.equal(1, f.commit(store.Batch{Patches: []store.Patch{{Key: key("a"), Metadata: []byte(`{"k":1}`)}}}).Patched)

	check("Fetch", func(visit func(record.Record) error) error {
		found, err := f.store.Fetch(f.Context(), []record.Key{key("a"), key("b"), key("c")}, true)
		for _, r := range found {
			f.must(visit(r))
		}
		return err
	})
	check("Changes", func(visit func(record.Record) error) error {
		_, err := f.store.Changes(f.Context(), 0, func(change store.Change) error { return visit(change.Record) })
		return err
	})
	check("Snapshot", func(visit func(record.Record) error) error {
		_, err := f.store.Snapshot(f.Context(), nil, visit)
		return err
	})
}

func roomIsCheckedWithoutAStore(f fixture) {
	f.must(f.backend.CheckRoom(f.Context(), "new", record.MaxTextBytes))
	f.equal([]string{"acme"}, f.tenants())
}
