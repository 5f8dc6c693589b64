//go:build privileged

package sqlite

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestTheLastNumberOutlivesAnErasureOnAFullDiskAndARestart(t *testing.T) {
	enginetest.InPrivateMounts(t, func() {
		volume := t.TempDir()
		enginetest.MountTmpfs(t, volume, "size=16m")
		data, other := filepath.Join(volume, "data"), filepath.Join(volume, "other")
		insert := store.Batch{Inserts: []record.Record{document("a", "", 2)}}
		d, err := Lock(data, slog.Default())
		must(t, err)
		s, err := d.Open(t.Context(), "a", storetest.Space, true)
		must(t, err)
		_, err = s.Commit(t.Context(), insert)
		must(t, errors.Join(err, s.Close()))
		if err := os.WriteFile(other, make([]byte, 16<<20), fileMode); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("the disk did not fill: %v", err)
		}
		must(t, errors.Join(d.Delete(t.Context(), "a", ""), d.Close(), os.Remove(other)))

		result, err := testStoreIn(t, lockDirectory(t, data)).Commit(t.Context(), insert)
		must(t, err)
		if result.Numbers[0] != 2 {
			t.Errorf("got the number %d", result.Numbers[0])
		}
	})
}
