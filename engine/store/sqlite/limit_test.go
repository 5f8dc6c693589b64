package sqlite

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func TestIdleStoresGiveBackTheirConnectionsAndGoOnWorking(t *testing.T) {
	d := newDirectory(t)
	d.stop()
	d.LimitConnections(0)
	kept, deleted := document("kept", "stays", 2), document("deleted", "a secret", 2)
	var stores []testStore
	for i := range 3 * leastConnections {
		s := openTenant(t, d, fmt.Sprint(i))
		s.mustCommit(store.Batch{Puts: []record.Record{kept, deleted}})
		stores = append(stores, s)
	}
	for _, s := range stores {
		s.mustCommit(store.Batch{Deletes: []record.Key{deleted.Key}})
		if found, err := s.Fetch(
			t.Context(),
			[]record.Key{kept.Key, deleted.Key},
			true,
		); err != nil ||
			len(found) != 1 {
			t.Errorf("%s has %d records: %v", s.tenant, len(found), err)
		}
	}
	// Taking every place waits for the writers that are being closed in the background.
	closers := stores[0].state.limits.writers.closers
	for range cap(closers) {
		closers <- struct{}{}
	}
	var readers, writers int
	for _, s := range stores {
		readers += len(s.pool.idle)
		if s.file.writer.isConnected {
			writers++
		}
	}
	if readers != leastConnections || writers != leastConnections {
		t.Errorf("%d readers and %d writers are open, want %d of each", readers, writers, leastConnections)
	}

	d.Cleanup(t.Context())
	for _, s := range stores {
		file, err := os.ReadFile(s.state.files.database)
		must(t, err)
		if bytes.Contains(file, []byte(deleted.Text)) || s.state.files.logBytes() > 0 {
			t.Errorf("%s has not erased what was deleted", s.tenant)
		}
	}
}
