package sqlite

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
)

var must = enginetest.Must

func newDirectory(t *testing.T) *Directory {
	return lockDirectory(t, filepath.Join(t.TempDir(), "odd ?name#%41"))
}

func lockDirectory(t *testing.T, path string) *Directory {
	d, err := Lock(path, slog.Default())
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

// filesOf returns the paths of the tenant "a".
func filesOf(d *Directory) storeFiles { return filesIn(d.catalog.root.pathOf("a")) }

func TestContract(t *testing.T) {
	newBackend := func(t *testing.T) store.Backend { return newDirectory(t) }
	storetest.Run(t, newBackend)
	storetest.RunCache(t, newBackend)
}

func TestOneProcessHoldsADirectory(t *testing.T) {
	if _, err := Lock(newDirectory(t).disk.path, slog.Default()); !errors.Is(err, ErrLocked) {
		t.Fatalf("got %v, want ErrLocked", err)
	}
}

func TestARefusedStoreKeepsTheLogThatACrashLeft(t *testing.T) {
	live, crashed := newDirectory(t), newDirectory(t)
	s, err := live.Open(t.Context(), "a", storetest.Space, true)
	must(t, err)
	note := record.Record{Key: record.Key{Kind: record.Note, ID: "id"}, Metadata: []byte("{}")}
	_, err = s.Commit(t.Context(), store.Batch{Puts: []record.Record{note}})
	must(t, err)
	must(t, os.CopyFS(filepath.Join(crashed.disk.path, "tenants"), os.DirFS(filepath.Join(live.disk.path, "tenants"))))
	must(t, s.Close())
	files := func() []byte {
		path := filepath.Join(crashed.disk.path, "tenants", "61", "store.db")
		file, fileErr := os.ReadFile(path)
		log, logErr := os.ReadFile(path + "-wal")
		must(t, errors.Join(fileErr, logErr))
		return append(file, log...)
	}
	before := files()
	_, err = crashed.Open(t.Context(), "a", store.Space{Dimension: 9}, true)
	if !errors.Is(err, record.ErrIncompatible) {
		t.Fatalf("got %v, want ErrIncompatible", err)
	}
	if !bytes.Equal(before, files()) {
		t.Error("the refused store was changed")
	}
}

func TestBadFilesAreRefusedUntouched(t *testing.T) {
	const userVersionLastByte = 63 // in SQLite's file header
	vector := []float32{1.25, -7.5}
	raiseFormat := func(file []byte) []byte {
		file[userVersionLastByte]++
		return file
	}
	replace := func(old []byte) func([]byte) []byte {
		return func(file []byte) []byte { return bytes.ReplaceAll(file, old, bytes.Repeat([]byte{'x'}, len(old))) }
	}
	for name, c := range map[string]struct {
		change func(file []byte) []byte
		class  error
		cause  string
	}{
		"newer format":   {raiseFormat, record.ErrIncompatible, "format version 4"},
		"emptied":        {func([]byte) []byte { return nil }, record.ErrDamaged, "not a warm-server store"},
		"cut short":      {func(f []byte) []byte { return f[:len(f)/2] }, record.ErrDamaged, "malformed"},
		"not SQLite":     {replace([]byte("SQLite format")), record.ErrDamaged, "not a database"},
		"changed text":   {replace([]byte("Friday")), record.ErrDamaged, "record 1 fails its checksum"},
		"changed vector": {replace(record.EncodeVector(vector)), record.ErrDamaged, "record 1 fails its checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDirectory(t)
			s, err := d.Open(t.Context(), "a", storetest.Space, true)
			must(t, err)
			_, err = s.Commit(t.Context(), store.Batch{Puts: []record.Record{
				{
					Key:      record.Key{Kind: record.Document, ID: "id"},
					Text:     "Friday",
					Metadata: []byte("{}"),
					Vector:   vector,
				},
			}})
			must(t, errors.Join(err, s.Close()))
			path := filepath.Join(d.disk.path, "tenants", "61", "store.db")
			file, err := os.ReadFile(path)
			must(t, err)
			file = c.change(file)
			must(t, os.WriteFile(path, file, fileMode))

			s, err = d.Open(t.Context(), "a", storetest.Space, true)
			if err == nil {
				_, err = s.Snapshot(t.Context(), nil, func(record.Record) error { return nil })
				must(t, s.Close())
			}
			if !errors.Is(err, c.class) || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("got %v, want %v with %q", err, c.class, c.cause)
			}
			after, err := os.ReadFile(path)
			must(t, err)
			if !bytes.Equal(file, after) {
				t.Error("the refused file was changed")
			}
		})
	}
}

func TestALogLeftByARemovedStoreIsNotReplayed(t *testing.T) {
	s, d := newTestStore(t), newDirectory(t)
	s.mustCommit(store.Batch{Puts: []record.Record{document("old", "", 2)}})
	must(t, os.CopyFS(string(d.catalog.root), os.DirFS(string(s.catalog.root))))
	must(t, os.Remove(filesOf(d).database))
	made, err := d.Open(t.Context(), "a", storetest.Space, true)
	must(t, err)
	defer made.Close()
	if version, err := made.Version(t.Context()); version != 0 || err != nil {
		t.Errorf("the new store is at version %d: %v", version, err)
	}
}

func TestRowsThatHaveGoneAreDamage(t *testing.T) {
	s := newTestStore(t)
	s.mustCommit(store.Batch{Puts: []record.Record{document("a", "", 2), document("b", "", 2)}})
	must(t, s.file.writer.conn.Exec(`DELETE FROM records WHERE number = 2`))
	_, err := s.Snapshot(t.Context(), nil, func(record.Record) error { return nil })
	if !errors.Is(err, record.ErrDamaged) {
		t.Errorf("got %v, want ErrDamaged", err)
	}
}
