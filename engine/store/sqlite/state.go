package sqlite

import (
	"os"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

// storeState is what the process remembers about a store, whether it is open or not.
type storeState struct {
	files storeFiles
	disk  *disk

	// isVerified means that the store has been read whole, or written. Until then it may still be
	// refused as damaged, and a refused store must stay untouched, so nothing cleans it.
	isVerified atomic.Bool
	// needsScrub means that the files may hold deleted or replaced data. It mirrors files.scrubMarker.
	needsScrub atomic.Bool
	// needsCleanup asks the cleaner to visit the store: to scrub it, or only to empty its log.
	needsCleanup atomic.Bool
	// records is this store's part of the disk's count.
	records atomic.Int64
	// replacements is valid while the store is open.
	replacements replacements
	// checkpointer is used only by the store's writer, under its lock.
	checkpointer scrub.Checkpointer
}

func newStoreState(files storeFiles, disk *disk) *storeState {
	s := &storeState{files: files, disk: disk}
	s.reset()
	return s
}

// reset is for when the directory has another store, or none. The store must be closed.
func (s *storeState) reset() {
	s.checkpointer = scrub.Checkpointer{}
	s.setRecords(0)
	s.isVerified.Store(false)
	s.needsCleanup.Store(false)
	_, err := os.Stat(s.files.scrubMarker)
	s.needsScrub.Store(err == nil)
}

func (s *storeState) setRecords(count int64) { s.disk.addRecords(count - s.records.Swap(count)) }

// markVerified also asks for the cleanup that an earlier process left undone.
func (s *storeState) markVerified() {
	s.isVerified.Store(true)
	if s.needsScrub.Load() || s.files.logBytes() > 0 {
		s.needsCleanup.Store(true)
	}
}

// markNeedsScrub comes before the commit that deletes or replaces data. It ignores errors, because a delete must
// work on a full disk. Without the marker, scrubbing that a crash interrupts waits for the store's next write.
func (s *storeState) markNeedsScrub() {
	if !s.needsScrub.Swap(true) {
		_ = os.WriteFile(s.files.scrubMarker, nil, fileMode)
	}
}

// markClean is for when there is nothing left to scrub and the log is empty.
func (s *storeState) markClean() error {
	s.needsCleanup.Store(false)
	if s.needsScrub.Swap(false) {
		return os.RemoveAll(s.files.scrubMarker)
	}
	return nil
}
