// Package storetest is the contract that every store.Backend must pass.
package storetest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Space is what the suite makes its stores for.
var Space = store.Space{Dimension: 2, Model: "test", Revision: "1"}

// Run checks the contract, on a new and empty backend for each case.
func Run(t *testing.T, newBackend func(*testing.T) store.Backend) {
	for name, check := range map[string]func(fixture){
		"records survive reopening byte for byte": recordsSurviveReopening,
		"tenants are separate":                    tenantsAreSeparate,
		"another space is refused":                anotherSpaceIsRefused,
		"numbers never change or recur":           numbersNeverChangeOrRecur,
		"concurrent inserts agree on one record":  concurrentInsertsAgree,
		"a batch over quota leaves nothing":       quotaIsAtomic,
		"changes lead to the present":             changesLeadToThePresent,
		"lost history is reported":                lostHistoryIsReported,
		"a snapshot ignores later commits":        snapshotIsConsistent,
	} {
		t.Run(name, func(t *testing.T) {
			f := fixture{T: t, backend: newBackend(t)}
			f.store = f.open("acme")
			check(f)
		})
	}
}

type fixture struct {
	*testing.T
	backend store.Backend
	store   store.Store
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) equal(want, got any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Fatalf("(-want +got):\n%s", diff)
	}
}

func (f fixture) failsWith(want, got error) {
	f.Helper()
	if !errors.Is(got, want) {
		f.Fatalf("got error %v, want %v", got, want)
	}
}

func (f fixture) open(tenant string) store.Store {
	s, err := f.backend.Open(f.Context(), tenant, Space, true)
	f.must(err)
	f.Cleanup(func() { f.must(s.Close()) })
	return s
}

func (f fixture) commit(batch store.Batch) store.Result {
	f.Helper()
	result, err := f.store.Commit(f.Context(), batch)
	f.must(err)
	return result
}

func (f fixture) put(records ...record.Record) store.Result {
	f.Helper()
	return f.commit(store.Batch{Puts: records})
}

// contents lists the store as "number id text".
func (f fixture) contents() []string {
	var lines []string
	_, err := f.store.Snapshot(f.Context(), func(r record.Record) error {
		lines = append(lines, fmt.Sprint(r.Number, " ", r.ID, " ", r.Text))
		return nil
	})
	f.must(err)
	return lines
}

func key(id string) record.Key { return record.Key{Kind: record.Document, ID: id} }

func document(id, text string) record.Record {
	return record.Record{Key: key(id), Text: text, Metadata: []byte(`{}`), Vector: []float32{1, 2}}
}

func recordsSurviveReopening(f fixture) {
	records := []record.Record{
		{Key: key("a'; --"), Number: 1, Text: " 記憶\x00\r\n", Metadata: []byte(`{"n":1.50}`), Vector: []float32{-0.1, 3e38}},
		{Key: record.Key{Kind: record.Note, ID: "a'; --"}, Number: 2, Metadata: []byte(`{}`)},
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
			results[i], errs[i] = f.store.Commit(f.Context(), store.Batch{Inserts: []record.Record{document("a", "first")}})
		})
	}
	group.Wait()
	f.must(errors.Join(errs...))
	results = append(results, f.commit(store.Batch{Inserts: []record.Record{document("a", "late")}}))
	for _, result := range results {
		f.equal(store.Result{Version: 1, Numbers: []int64{1}}, result)
	}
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

func (f fixture) changes(since store.Version) ([]store.Change, store.Version, error) {
	var changes []store.Change
	version, err := f.store.Changes(f.Context(), since, func(c store.Change) error {
		changes = append(changes, c)
		return nil
	})
	return changes, version, err
}

func changesLeadToThePresent(f fixture) {
	since := f.put(document("same", ""), document("recreated", "old")).Version
	recreated := document("recreated", "new")
	latest := f.commit(store.Batch{Deletes: []record.Key{recreated.Key}, Puts: []record.Record{recreated}}).Version
	recreated.Number = 3
	changes, version, err := f.changes(since)
	f.must(err)
	f.equal([]store.Change{{Record: record.Record{Number: 2}, Deleted: true}, {Record: recreated}}, changes)
	f.equal(latest, version)
	version, err = f.store.Version(f.Context())
	f.must(err)
	f.equal(latest, version)
}

func lostHistoryIsReported(f fixture) {
	since := f.put(document("a", "")).Version
	f.commit(store.Batch{Deletes: []record.Key{key("a")}})
	for range store.History - 1 {
		f.put(document("b", ""))
	}
	changes, latest, err := f.changes(since)
	f.must(err)
	f.equal(store.Change{Record: record.Record{Number: 1}, Deleted: true}, changes[0])
	for _, unreachable := range []store.Version{since - 1, latest + 1} {
		_, _, err = f.changes(unreachable)
		f.failsWith(store.ErrHistoryGone, err)
	}
}

func snapshotIsConsistent(f fixture) {
	before := f.put(document("a", "old"), document("b", "old"), document("c", "old")).Version
	var texts []string
	version, err := f.store.Snapshot(f.Context(), func(r record.Record) error {
		f.put(document("c", "new"), document("d", "new"))
		texts = append(texts, r.Text)
		return nil
	})
	f.must(err)
	f.equal(before, version)
	f.equal([]string{"old", "old", "old"}, texts)
}
