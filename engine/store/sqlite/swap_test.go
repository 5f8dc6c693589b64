package sqlite

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
	must(t, draft.Add(t.Context(), []record.Record{{Key: record.Key{Kind: record.Note, ID: "id"}, Number: 1, Text: text, Metadata: []byte("{}")}}))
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
	entries, err := d.entries()
	must(t, err)
	return len(entries)
}

func TestARestartFinishesASwapOrForgetsIt(t *testing.T) {
	for renames, want := range []string{"old", "new", "new"} {
		live, crashed := newDirectory(t), t.TempDir()
		old := publish(t, live, "old")
		incoming := draftOf(t, live, "new").(draft)
		tenants := filepath.Join(crashed, "tenants")
		must(t, os.CopyFS(tenants, os.DirFS(live.tenantsPath())))
		home := filepath.Join(tenants, "61")
		for _, step := range [][2]string{
			{filepath.Join(tenants, filepath.Base(incoming.home.path)), home + nextSuffix},
			{home, fmt.Sprintf(replacedFormat, home, time.Now().UnixMicro(), old.ID)},
		}[:renames] {
			must(t, os.Rename(step[0], step[1]))
		}
		restarted := lockDirectory(t, crashed)
		if got, left := textOf(t, restarted), directories(t, restarted); got != want || left != 1+min(renames, 1) {
			t.Fatalf("after %d renames: got %q and %d directories, want %q", renames, got, left, want)
		}
		if renames > 0 {
			_, err := restarted.Restore(t.Context(), "a", storetest.Space, old.ID)
			if must(t, err); textOf(t, restarted) != "old" {
				t.Errorf("after %d renames, the old store is lost", renames)
			}
		}
	}
}

func TestADamagedStoreCanBeReplacedAndIsKeptAsItWas(t *testing.T) {
	d := newDirectory(t)
	publish(t, d, "old")
	damage := []byte("no longer a database")
	must(t, os.WriteFile(d.home("a").file(), damage, fileMode))
	swap := publish(t, d, "new")
	kept, err := d.shelfOf("a")
	must(t, err)
	if _, err := d.Restore(t.Context(), "a", storetest.Space, swap.Replaced.ID); err == nil || textOf(t, d) != "new" {
		t.Error("the damaged store came back")
	}
	file, err := os.ReadFile(filepath.Join(kept[0].path, storeName))
	if must(t, err); !slices.Equal(file, damage) {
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
		found, err := d.shelfOf("a")
		must(t, err)
		must(t, os.Rename(found[0].path, fmt.Sprintf(replacedFormat, found[0].homePath, time.Now().Add(-c.age).UnixMicro(), found[0].ID)))
		replaced, err := d.Replaced(t.Context(), "a")
		must(t, err)
		if must(t, d.discardAll(shelved.isExpired)); len(replaced) != c.kept || directories(t, d) != 1+c.kept {
			t.Errorf("after %s: %d are listed, and there are %d directories", c.age, len(replaced), directories(t, d))
		}
	}
}
