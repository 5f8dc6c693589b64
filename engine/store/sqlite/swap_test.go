package sqlite

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
)

func draftOf(t *testing.T, d *Directory, text string) store.Draft {
	draft, err := d.Draft(t.Context(), "a", storetest.Space)
	must(t, err)
	t.Cleanup(func() { must(t, draft.Close()) })
	note := record.Record{Key: record.Key{Kind: record.Note, ID: "id"}, Number: 1, Text: text, Metadata: []byte("{}")}
	must(t, draft.Add(t.Context(), []record.Record{note}))
	return draft
}

func publish(t *testing.T, d *Directory, text string) store.Swap {
	swap, err := draftOf(t, d, text).Publish(t.Context(), true)
	must(t, err)
	return swap
}

func textOf(t *testing.T, d *Directory) (text string) {
	s, err := d.Open(t.Context(), "a", storetest.Space, false)
	must(t, err)
	_, err = s.Snapshot(t.Context(), nil, func(r record.Record) error { text += r.Text; return nil })
	must(t, err)
	must(t, s.Close())
	return text
}

func directories(t *testing.T, d *Directory) int {
	entries, err := d.catalog.root.names()
	must(t, err)
	return len(entries)
}

func TestARestartFinishesASwapOrForgetsIt(t *testing.T) {
	for renames, want := range []string{"old", "new", "new"} {
		live, crashed := newDirectory(t), t.TempDir()
		old := publish(t, live, "old")
		incoming := draftOf(t, live, "new").(draft)
		tenants := filepath.Join(crashed, "tenants")
		must(t, os.CopyFS(tenants, os.DirFS(string(live.catalog.root))))
		target := filepath.Join(tenants, "61")
		for _, step := range [][2]string{
			{filepath.Join(tenants, filepath.Base(incoming.file.state.files.dir)), target + nextSuffix},
			{target, replacedPath(target, time.Now(), old.ID)},
		}[:renames] {
			must(t, os.Rename(step[0], step[1]))
		}
		restarted := lockDirectory(t, crashed)
		if got, left := textOf(t, restarted), directories(t, restarted); got != want || left != 1+min(renames, 1) {
			t.Fatalf("after %d renames: got %q and %d directories, want %q", renames, got, left, want)
		}
		if renames > 0 {
			_, err := restarted.Restore(t.Context(), "a", storetest.Space, old.ID)
			must(t, err)
			if textOf(t, restarted) != "old" {
				t.Errorf("after %d renames, the old store is lost", renames)
			}
		}
	}
}

func TestADamagedStoreCanBeReplacedAndIsKeptAsItWas(t *testing.T) {
	d := newDirectory(t)
	publish(t, d, "old")
	damage := []byte("no longer a database")
	must(t, os.WriteFile(filesOf(d).database, damage, fileMode))
	swap := publish(t, d, "new")
	kept, err := d.replaced.findKept("a")
	must(t, err)
	if _, err := d.Restore(t.Context(), "a", storetest.Space, swap.Replaced.ID); err == nil || textOf(t, d) != "new" {
		t.Error("the damaged store came back")
	}
	file, err := os.ReadFile(filepath.Join(kept[0].path, databaseName))
	must(t, err)
	if !slices.Equal(file, damage) {
		t.Error("the damaged store was changed")
	}
}

func TestAReplacedStoreIsKeptForADay(t *testing.T) {
	d := newDirectory(t)
	publish(t, d, "old")
	publish(t, d, "new")
	for _, c := range []struct {
		age  time.Duration
		kept int
	}{{23 * time.Hour, 1}, {24 * time.Hour, 0}} {
		found, err := d.replaced.findKept("a")
		must(t, err)
		must(t, os.Rename(found[0].path, replacedPath(found[0].tenantPath, time.Now().Add(-c.age), found[0].id)))
		replaced, err := d.Replaced(t.Context(), "a")
		must(t, err)
		must(t, d.replaced.erase(replacedDir.isExpired))
		if len(replaced) != c.kept || directories(t, d) != 1+c.kept {
			t.Errorf("after %s: %d are listed, and there are %d directories", c.age, len(replaced), directories(t, d))
		}
	}
}

func TestATenantKeepsItsStoreThroughoutASwap(t *testing.T) {
	d := newDirectory(t)
	publish(t, d, "first")
	swapping, stop := context.WithCancel(t.Context())
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		for swapping.Err() == nil {
			if tenants, err := d.Tenants(swapping); err != nil || !slices.Equal(tenants, []string{"a"}) {
				t.Errorf("the tenants are %v: %v", tenants, err)
				return
			}
			if usage, err := d.Usage(swapping, "a", storetest.Space); err != nil || usage.Records != 1 {
				t.Errorf("the usage is %+v: %v", usage, err)
				return
			}
		}
	})
	for range 20 {
		publish(t, d, "next")
	}
}
