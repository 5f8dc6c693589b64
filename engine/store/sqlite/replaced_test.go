package sqlite

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func deleteTheNote(t *testing.T, d *Directory) {
	s, err := d.Open(t.Context(), "a", storetest.Space, false)
	must(t, err)
	_, err = s.Commit(t.Context(), store.Batch{Deletes: []record.Key{{Kind: record.Note, ID: "id"}}})
	must(t, err)
	must(t, s.Close())
}

// checkErased fails while any file of a data directory has the text.
func checkErased(dataDir, text string) error {
	files := os.DirFS(dataDir)
	return fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) == ".db-shm" {
			return err
		}
		content, err := fs.ReadFile(files, path)
		if bytes.Contains(content, []byte(text)) {
			return fmt.Errorf("%s has the text", path)
		}
		return err
	})
}

func TestDeletedTextLeavesAReplacedStoresFiles(t *testing.T) {
	const secret = "a secret"
	for name, next := range map[string]func(t *testing.T, d *Directory, replaced string) (dataDir string){
		"by itself": func(_ *testing.T, d *Directory, _ string) string { return d.disk.path },
		"after a crash": func(t *testing.T, d *Directory, _ string) string {
			crashed := t.TempDir()
			must(t, os.CopyFS(crashed, os.DirFS(d.disk.path)))
			lockDirectory(t, crashed)
			return crashed
		},
		"after an undo": func(t *testing.T, d *Directory, replaced string) string {
			_, err := d.Restore(t.Context(), "a", storetest.Space, replaced)
			must(t, err)
			return d.disk.path
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDirectory(t)
			old := publish(t, d, secret)
			publish(t, d, "new")
			if name == "after a crash" {
				d.stop()
			}
			deleteTheNote(t, d)
			dataDir := next(t, d, old.ID)
			enginetest.Eventually(t, func() error { return checkErased(dataDir, secret) })
		})
	}
}

func TestADamagedReplacedStoreStopsNoDeleteAndIsNamed(t *testing.T) {
	d := newDirectory(t)
	publish(t, d, "old")
	must(t, os.WriteFile(filesOf(d).database, []byte("no longer a database"), fileMode))
	damaged := publish(t, d, "new").Replaced.ID
	deleteTheNote(t, d)
	unreadable, err := d.ScanReplaced(t.Context(), "a", nil, 0, func(record.Record) {})
	if err != nil || !slices.Equal(unreadable, []string{damaged}) || textOf(t, d) != "" {
		t.Errorf("got %q and %v", unreadable, err)
	}
}
