package storetest

import (
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func withVector(id string, vector ...float32) record.Record {
	r := document(id, "")
	r.Vector = vector
	return r
}

func vectorsAreThoseOfAVersion(f fixture) {
	at := f.put(withVector("a", 1, 2), withVector("b", 3, 4), withVector("c", 5, 6)).Version
	f.put(withVector("b", 7, 8))
	vectors, err := f.store.Vectors(f.Context(), []int64{3, 1}, at)
	f.must(err)
	f.equal([][]float32{{5, 6}, {1, 2}}, vectors)
	for _, number := range []int64{2, 4} {
		_, err = f.store.Vectors(f.Context(), []int64{1, number}, at)
		f.failsWith(store.ErrConflict, err)
	}
}

func snapshotSkipsVectors(f fixture) {
	f.put(withVector("a", 1, 2), withVector("b", 3, 4), withVector("c", 5, 6))
	var vectors [][]float32
	skipB := func(r record.Record) bool { return r.ID == "b" }
	_, err := f.store.Snapshot(f.Context(), skipB, func(r record.Record) error {
		f.put(withVector("c", 7, 8))
		vectors = append(vectors, r.Vector)
		return nil
	})
	f.must(err)
	f.equal([][]float32{{1, 2}, nil, {5, 6}}, vectors)
}

func cacheKeepsNothingOfWhatIsErased(f fixture) {
	for _, erasing := range []store.Batch{
		{Deletes: []record.Key{key("a")}},
		{Puts: []record.Record{document("a", "")}},
	} {
		from := f.put(document("a", "")).Version
		patch := store.Batch{Patches: []store.Patch{{Key: key("a"), Metadata: []byte(`{}`)}}}
		f.must(f.saveCache(from, func() { f.commit(patch) }))
		f.commit(store.Batch{Inserts: []record.Record{document("b", "")}})
		f.equal("codes", f.cached())
		f.commit(erasing)
		f.equal("", f.cached())
		f.failsWith(store.ErrConflict, f.saveCache(from, func() {}))

		from = f.put(document("a", "")).Version
		f.failsWith(store.ErrConflict, f.saveCache(from, func() { f.commit(erasing) }))
		f.equal("", f.cached())
	}
	f.must(f.saveCache(f.put(document("c", "")).Version, func() {}))
	f.must(f.store.Cache().Drop())
	f.equal("", f.cached())
}
