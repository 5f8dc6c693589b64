// Package storetest is the contract that every store.Backend must pass.
package storetest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Space is what the suite makes its stores for.
var Space = store.Space{Dimension: 2, Model: "test", Revision: "1"}

// Run checks the contract, on a new and empty backend for each case.
func Run(t *testing.T, newBackend func(*testing.T) store.Backend) {
	run(t, newBackend, map[string]func(fixture){
		"records survive reopening byte for byte":      recordsSurviveReopening,
		"the longest text comes back by every read":    longestTextComesBack,
		"a disk with room says so, and makes no store": roomIsCheckedWithoutAStore,
		"tenants are separate":                         tenantsAreSeparate,
		"another space is refused":                     anotherSpaceIsRefused,
		"numbers never change or recur":                numbersNeverChangeOrRecur,
		"concurrent inserts agree on one record":       concurrentInsertsAgree,
		"a batch over quota leaves nothing":            quotaIsAtomic,
		"changes lead to the present":                  changesLeadToThePresent,
		"history is kept, and the future is unknown":   historyIsKept,
		"a snapshot ignores later commits":             snapshotIsConsistent,
		"a snapshot skips the vectors that it may":     snapshotSkipsVectors,
		"vectors are those of a version":               vectorsAreThoseOfAVersion,
		"a patch changes only metadata":                patchChangesOnlyMetadata,
		"a refused batch fails no other":               refusalsFailNoOther,
		"a receipt makes a batch take effect once":     receiptsTakeEffectOnce,
		"a refused or expired batch leaves no receipt": receiptsAreNotKeptForEver,
		"tenants can be listed, sized and deleted":     tenantsCanBeManaged,
		"a hold commits or is let go":                  aHoldCommitsOrIsLetGo,
		"a draft is unseen until it is published":      draftsAreUnseenUntilPublished,
		"replacing is asked for, and can be undone":    replacingIsAskedForAndCanBeUndone,
		"numbers skip ahead after a swap":              numbersSkipAheadAfterASwap,
	})
}

// RunCache checks the contract of a backend whose stores have a Cache.
func RunCache(t *testing.T, newBackend func(*testing.T) store.Backend) {
	run(t, newBackend, map[string]func(fixture){"the cache keeps nothing of what is erased": cacheKeepsNothingOfWhatIsErased})
}

func run(t *testing.T, newBackend func(*testing.T) store.Backend, checks map[string]func(fixture)) {
	for name, check := range checks {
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
	_, err := f.store.Snapshot(f.Context(), nil, func(r record.Record) error {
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

func (f fixture) usage(tenant string) store.Usage {
	usage, err := f.backend.Usage(f.Context(), tenant, Space)
	f.must(err)
	return usage
}

func (f fixture) tenants() []string {
	tenants, err := f.backend.Tenants(f.Context())
	f.must(err)
	return tenants
}
