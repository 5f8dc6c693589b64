package sqlite

import (
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func TestSnapshotsThatFollowEachOtherDoNotPinTheLog(t *testing.T) {
	t.Parallel()
	s := newTestStore(t)
	replace := func(text string) { s.mustCommit(store.Batch{Puts: []record.Record{document("a", text, 2)}}) }
	replace("first secret")
	for _, next := range []string{"second", "third"} {
		_, err := s.Snapshot(t.Context(), nil, func(record.Record) error {
			if size := s.state.files.logBytes(); size > 0 && s.state.needsScrub.Load() {
				t.Errorf("a snapshot began with %d bytes of log", size)
			}
			replace(strings.Repeat(next, 100))
			return nil
		})
		must(t, err)
	}
}
