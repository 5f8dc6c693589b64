package postgres

import (
	"slices"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
)

func touch(t *testing.T, s store.Store) {
	t.Helper()
	for frame := range store.EncodeTouches(s.ID(), slices.Values([]record.Touch{{Number: 1, Time: "2026-01-01"}})) {
		must(t, s.Touches().Append(t.Context(), frame))
	}
}

func TestTouchesShareARowAndDoNotWaitForTheStoresLock(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	s := open(t, d)
	lock, err := open(t, d).Lock(t.Context())
	must(t, err)
	defer lock.Release()
	for range 20 {
		touch(t, s)
	}
	if rows := countRows(t, d, "warm_touches"); rows != 1 {
		t.Errorf("the touches take %d rows", rows)
	}
}

func TestTouchesAreDeletedWhoeverErasesTheirStore(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	other, err := d.Open(t.Context(), "other", storetest.Space, true)
	must(t, err)
	touch(t, other)
	for name, erase := range map[string]func(){
		"this version": func() { must(t, d.Delete(t.Context(), "a", "")) },
		"version 0.2.0": func() {
			exec(t, d, `DELETE FROM warm.stores WHERE tenant = 'a'`)
			must(t, d.Cleanup(t.Context()))
		},
	} {
		touch(t, open(t, d))
		erase()
		if rows := countRows(t, d, "warm_touches"); rows != 1 {
			t.Errorf("after an erasure by %s, there are %d rows", name, rows)
		}
	}
	exec(t, d, `DROP TABLE warm.warm_touches`)
	must(t, d.Delete(t.Context(), "other", ""))
}
