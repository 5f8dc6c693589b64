//go:build privileged

package sqlite

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func storeOnSmallVolume(t *testing.T) (*Directory, testStore) {
	volume := t.TempDir()
	enginetest.MountTmpfs(t, volume, "size=32m")
	d := lockDirectory(t, filepath.Join(volume, "data"))
	return d, testStoreIn(t, d)
}

// spoolFor spools some of a tenant's export. It returns a function that reads all of it.
func spoolFor(t *testing.T, d *Directory, tenant string, bytes int) (read func() error) {
	pipe := d.Spool(tenant)
	_, err := pipe.Write(make([]byte, bytes))
	must(t, err)
	pipe.Finish()
	return func() (err error) {
		for err == nil {
			_, _, err = pipe.Next()
		}
		return err
	}
}

func megabytes(from, count int) (batch store.Batch) {
	for i := range count {
		batch.Puts = append(batch.Puts, document(fmt.Sprint(from+i), strings.Repeat("x", 1<<20), 2))
	}
	return batch
}

func TestAWriteTakesBackTheSpaceOfItsOwnOrALargerTenantsSpool(t *testing.T) {
	enginetest.InPrivateMounts(t, func() {
		for _, writer := range []string{"a", "smaller"} {
			d, s := storeOnSmallVolume(t)
			s.mustCommit(megabytes(0, 1))
			read := spoolFor(t, d, "a", 10<<20)
			opened, err := d.Open(t.Context(), writer, s.file.space, true)
			must(t, err)
			_, err = opened.Commit(t.Context(), megabytes(1, 6))
			must(t, errors.Join(err, opened.Close()))
			if err := read(); !errors.Is(err, record.ErrBusy) {
				t.Errorf("after a write by %s, the reader got %v", writer, err)
			}
		}
	})
}

func TestATenantThatFillsTheVolumeCutsNoSmallerTenantsExport(t *testing.T) {
	enginetest.InPrivateMounts(t, func() {
		d, s := storeOnSmallVolume(t)
		read := spoolFor(t, d, "smaller", 8<<20)
		var err error
		for i := 0; err == nil; i++ {
			_, err = s.Commit(t.Context(), megabytes(i, 1))
		}
		if readErr := read(); !errors.Is(err, record.ErrDiskFull) || !errors.Is(readErr, io.EOF) {
			t.Errorf("the writer got %v, and the reader %v", err, readErr)
		}
	})
}

func TestAskingForRoomCutsNoExport(t *testing.T) {
	enginetest.InPrivateMounts(t, func() {
		d, _ := storeOnSmallVolume(t)
		read := spoolFor(t, d, "a", 10<<20)
		must(t, d.CheckRoom(t.Context(), "a", 6<<20))
		if err := read(); !errors.Is(err, io.EOF) {
			t.Errorf("the reader got %v", err)
		}
	})
}

func TestWithNoRoomForASpoolASnapshotIsCutBeforeItsLogFillsTheVolume(t *testing.T) {
	enginetest.InPrivateMounts(t, func() {
		d, s := storeOnSmallVolume(t)
		put := store.Batch{Puts: []record.Record{document("a", strings.Repeat("x", 512<<10), 2)}}
		s.mustCommit(put)
		_, err := s.Snapshot(t.Context(), nil, func(record.Record) error {
			for d.disk.hasRoom(s.state.files.logBytes()) {
				put.Puts[0].Text = put.Puts[0].Text[1:] + "y"
				s.mustCommit(put)
			}
			_, err := d.Spool("a").Write(make([]byte, 32<<20))
			return err
		})
		if !errors.Is(err, errSlowReader) {
			t.Errorf("got %v", err)
		}
	})
}
