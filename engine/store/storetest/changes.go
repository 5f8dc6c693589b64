package storetest

import (
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func changesLeadToThePresent(f fixture) {
	since := f.put(document("same", ""), document("recreated", "old")).Version
	recreated := document("recreated", "new")
	latest := f.commit(store.Batch{Deletes: []record.Key{recreated.Key}, Puts: []record.Record{recreated}}).Version
	recreated.Number, recreated.Version = 3, latest
	changes, version, err := f.changes(since)
	f.must(err)
	f.equal([]store.Change{{Record: record.Record{Number: 2}, Deleted: true}, {Record: recreated}}, changes)
	f.equal(latest, version)
	version, err = f.store.Version(f.Context())
	f.must(err)
	f.equal(latest, version)
}

func recentChangesAreKept(f fixture) {
	since := f.put(document("a", "")).Version
	f.commit(store.Batch{Deletes: []record.Key{key("a")}})
	for range store.KeptVersions - 1 {
		f.put(document("b", ""))
	}
	changes, latest, err := f.changes(since)
	f.must(err)
	f.equal(store.Change{Record: record.Record{Number: 1}, Deleted: true}, changes[0])
	_, _, err = f.changes(latest + 1)
	f.failsWith(store.ErrChangesGone, err)
}

func snapshotIsConsistent(f fixture) {
	before := f.put(document("a", "old"), document("b", "old"), document("c", "old")).Version
	var texts []string
	version, err := f.store.Snapshot(f.Context(), nil, func(r record.Record) error {
		f.put(document("c", "new"), document("d", "new"))
		texts = append(texts, r.Text)
		return nil
	})
	f.must(err)
	f.equal(before, version)
	f.equal([]string{"old", "old", "old"}, texts)
}
