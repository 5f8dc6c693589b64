// Package storetest is the contract that every store.Backend must pass.
package storetest

import (
	"testing"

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
		"an unnamed or renamed model is accepted":      unnamedAndRenamedModelsAreAccepted,
		"the inventory describes every store":          inventoryDescribesEveryStore,
		"numbers never change or recur":                numbersNeverChangeOrRecur,
		"concurrent inserts agree on one record":       concurrentInsertsAgree,
		"a batch over quota leaves nothing":            quotaIsAtomic,
		"changes lead to the present":                  changesLeadToThePresent,
		"recent changes are kept, future ones unknown": recentChangesAreKept,
		"a snapshot ignores later commits":             snapshotIsConsistent,
		"a snapshot skips the vectors that it may":     snapshotSkipsVectors,
		"vectors are those of a version":               vectorsAreThoseOfAVersion,
		"a repeated key sees its earlier changes":      repeatedKeysSeeEarlierChanges,
		"a large delete is one change":                 largeDeletesAreOneChange,
		"a patch changes only metadata":                patchChangesOnlyMetadata,
		"a refused batch fails no other":               refusalsFailNoOther,
		"a batch that is sent again takes effect once": retriesTakeEffectOnce,
		"a refused or expired batch is not replayed":   idempotencyRecordsExpire,
		"tenants can be listed, sized and deleted":     tenantsCanBeManaged,
		"a write lock commits or is released":          aWriteLockCommitsOrIsReleased,
		"a draft is unseen until it is published":      draftsAreUnseenUntilPublished,
		"replacing is asked for, and can be undone":    replacingIsAskedForAndCanBeUndone,
		"a delete reaches every replaced store":        deletesReachReplacedStores,
		"a refused or replayed delete reaches none":    refusedDeletesReachNoReplacedStore,
		"a draft can be read back":                     draftsCanBeRead,
		"skipped numbers are the caller's to give":     skippedNumbersCanBeGiven,
		"numbers go on after an erasure":               numbersGoOnAfterAnErasure,
		"numbers skip ahead after a loss":              numbersSkipAheadAfterALoss,
		"touches are read in order, a page at a time":  touchesAreReadInOrder,
		"compaction keeps the touches that follow it":  compactionKeepsWhatFollowsIt,
		"touches go with their store":                  touchesGoWithTheirStore,
		"a scan shows touches, in any memory":          scansShowTouchesInAnyMemory,
		"a scan outlasts a compaction of touches":      aScanThatACompactionOvertakesLosesNoTouch,
		"a patch is told from a put":                   patchesAreToldFromPuts,
		"numbers skip ahead after a swap":              numbersSkipAheadAfterASwap,
	})
	runHistory(t, newBackend)
}

// RunCache checks the contract of a backend whose stores have a Cache.
func RunCache(t *testing.T, newBackend func(*testing.T) store.Backend) {
	run(t, newBackend, map[string]func(fixture){
		"the cache keeps nothing of what is erased": cacheKeepsNothingOfWhatIsErased,
	})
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

func key(id string) record.Key { return record.Key{Kind: record.Document, ID: id} }

func document(id, text string) record.Record {
	return record.Record{Key: key(id), Text: text, Metadata: []byte(`{}`), Vector: []float32{1, 2}}
}
