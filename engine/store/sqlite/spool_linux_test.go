//go:build privileged

package sqlite

import (
	"errors"
	"fmt"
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

func TestAWriteTakesBackTheSpaceOfASpool(t *testing.T) {
	enginetest.InPrivateMounts(t, func() {
		d, s := storeOnSmallVolume(t)
		pipe := d.Spool("other")
		_, err := pipe.Write(make([]byte, 10<<20))
		must(t, err)
		pipe.Finish()
		var batch store.Batch
		for i := range 6 {
			batch.Puts = append(batch.Puts, document(fmt.Sprint(i), strings.Repeat("x", 1<<20), 2))
		}
		s.mustCommit(batch)
		for err == nil {
			_, _, err = pipe.Next()
		}
		if !errors.Is(err, record.ErrBusy) || d.disk.spools.Bytes() > 0 {
			t.Errorf("the reader got %v, and %d bytes are spooled", err, d.disk.spools.Bytes())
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
