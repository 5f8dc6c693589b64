package sqlite

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

// storeState is what the process remembers about a store, whether it is open or not.
type storeState struct {
	files storeFiles
	disk  *account
	// limits is set for a tenant's own store.
	limits connectionLimits
	// isDraft means that the trimmer cannot reach the store's history.
	isDraft bool

	// isVerified means that the store has been read whole, or written. Until then it may still be
	// refused as damaged, and a refused store must stay untouched, so nothing cleans it.
	isVerified atomic.Bool
	// isRefused keeps the cleaner from reading a damaged store again and again.
	isRefused atomic.Bool
	// needsScrub means that the files may hold deleted or replaced data. It mirrors files.scrubMarker.
	needsScrub atomic.Bool
	// needsCleanup asks the cleaner to visit the store: to scrub it, or only to empty its log.
	needsCleanup atomic.Bool
	// expiry is when the cleaner should next drop idempotency records, in Unix milliseconds. It is 0 if there are none.
	expiry atomic.Int64
	// garbage is roughly how many bytes scrubbing will give back.
	garbage atomic.Int64
	// replacements is valid while the store is open.
	replacements replacements
	// checkpointer is used only by the store's writer, under its lock.
	checkpointer scrub.Checkpointer

	// mu guards the fields below, so that an older measurement cannot replace a newer one.
	mu sync.Mutex
	// These three are as of the last commit. They are 0 until the store's header has been read.
	records, pages, history int64
	logBytes                int64
	counted                 footprint
}

func newStoreState(files storeFiles, disk *account) *storeState {
	s := &storeState{files: files, disk: disk}
	s.reset()
	return s
}

// reset is for when the directory has another store, or none. The store must be closed.
func (s *storeState) reset() {
	s.checkpointer = scrub.Checkpointer{}
	s.setHeader(header{})
	s.isVerified.Store(false)
	s.isRefused.Store(false)
	s.needsCleanup.Store(false)
	s.needsScrub.Store(!isGone(s.files.scrubMarker))
	s.garbage.Store(0)
	if s.needsScrub.Load() {
		size, _ := sizeOf(s.files.database)
		s.garbage.Store(size)
	}
	if !isGone(s.files.folding) {
		s.checkpointer.SuspectAll()
		s.markNeedsScrub()
	}
}

// setHeader takes what a store that has no writer says of itself.
func (s *storeState) setHeader(found header) {
	s.expiry.Store(found.expiry)
	s.setSize(found.totals.Records, found.pages, found.journal)
}

func (s *storeState) setSize(records, pages int64, journal journalSize) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records, s.pages, s.history = records, pages, journal.droppable()
	s.measureLocked()
}

// measure tells the disk what the store's directory holds now.
func (s *storeState) measure() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.measureLocked()
}

func (s *storeState) measureLocked() {
	found := s.files.measure()
	s.logBytes = found.log
	// The file cannot grow by more than its log holds.
	next := footprint{owed: found.log, reserved: s.records * reservePerRecord}
	if s.pages > 0 {
		next.owed = min(found.log, max(0, s.pages*scrub.PageBytes-found.database))
	}
	if found.database > 0 && found.logIndex == 0 {
		next.reserved += logIndexBytes
	}
	if !s.isDraft && !s.isRefused.Load() {
		next.history = s.history
	}
	next.held = found.all + next.owed
	s.disk.update(&s.counted, next)
}

// uncount is for when the directory has gone, or is another storeState's.
func (s *storeState) uncount() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records, s.pages, s.history, s.logBytes = 0, 0, 0, 0
	s.disk.update(&s.counted, footprint{})
}

// measuredLog returns the size that the log last had.
func (s *storeState) measuredLog() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.logBytes
}

// droppable is about how much room dropping the store's history would make.
func (s *storeState) droppable() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counted.history
}

// reclaimable is roughly how much room cleaning the store would make.
func (s *storeState) reclaimable() int64 {
	return s.measuredLog() + s.garbage.Load()
}

func (s *storeState) hasExpired() bool {
	expiry := s.expiry.Load()
	return expiry > 0 && expiry <= time.Now().UnixMilli()
}

// isDue reports whether the cleaner has work here.
func (s *storeState) isDue() bool {
	if s.isRefused.Load() {
		return false
	}
	if s.needsCleanup.Load() || s.needsScrub.Load() || s.hasExpired() {
		return true
	}
	// A small log that a crash has left is not worth reading the whole store for, while there is room.
	log := s.measuredLog()
	return log >= checkpointBytes || (log > 0 && !s.disk.hasRoom(checkpointBytes))
}

func (s *storeState) refuse() {
	s.isRefused.Store(true)
	s.measure()
}

// markVerified also asks for the cleanup that an earlier process left undone.
func (s *storeState) markVerified() {
	s.isVerified.Store(true)
	if s.isRefused.Swap(false) {
		s.measure()
	}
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
func (s *storeState) markClean(expiry int64) error {
	s.expiry.Store(expiry)
	s.garbage.Store(0)
	s.needsCleanup.Store(false)
	if s.needsScrub.Swap(false) {
		return os.RemoveAll(s.files.scrubMarker)
	}
	return nil
}
