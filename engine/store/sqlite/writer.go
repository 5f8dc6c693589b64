package sqlite

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

const (
	// checkpointBytes is the size of log at which a checkpoint is due.
	checkpointBytes = 2 << 20
	// maxLogBytes applies instead while the disk has plenty of room. A bulk load changes the same pages of
	// the index of ids in batch after batch, and a longer log lets it copy them once.
	maxLogBytes = 32 << 20
)

// writer makes every change to an open store: commits, cleanup and checkpoints.
type writer struct {
	state *storeState
	queue commitQueue
	// committed holds the totals as of the last commit. They are read without the lock.
	committed atomic.Pointer[store.Totals]

	// lock guards the fields below, and the methods named ...Locked need it. It is a channel so that
	// a commit can stop waiting for it when another goroutine has committed its batch.
	lock chan struct{}
	conn *connection
	// checkpointAt is the size of log at which a commit next tries a checkpoint.
	checkpointAt int64
	// lastErasure is the last version that may have deleted or replaced a vector.
	lastErasure store.Version
}

func newWriter(state *storeState, conn *connection, totals store.Totals) *writer {
	w := &writer{
		state:        state,
		lock:         make(chan struct{}, 1),
		conn:         conn,
		checkpointAt: checkpointBytes,
		lastErasure:  totals.Version,
	}
	w.committed.Store(&totals)
	return w
}

func (w *writer) acquire() { w.lock <- struct{}{} }
func (w *writer) release() { <-w.lock }

func (w *writer) totals() store.Totals { return *w.committed.Load() }

// commit is a group commit: whoever gets the lock next commits the whole queue, with one sync.
func (w *writer) commit(batch store.Batch) (store.Result, error) {
	own := w.queue.add(batch)
	select {
	case <-own.done:
	case w.lock <- struct{}{}:
		defer w.release()
		w.commitQueueLocked()
	}
	if own.err != nil {
		return store.Result{}, own.err
	}
	return own.result, nil
}

func (w *writer) commitQueueLocked() {
	group := w.queue.takeAll()
	if len(group) == 0 {
		return
	}
	defer func() {
		for _, member := range group {
			close(member.done)
		}
	}()
	committed := w.commitGroupLocked(group)
	if !committed && len(group) > 1 {
		// One batch that is refused must not fail the others, so each gets a transaction of its own.
		for i := range group {
			w.commitGroupLocked(group[i : i+1])
		}
	}
}

// commitGroupLocked commits all of the batches or none, and gives each its outcome.
func (w *writer) commitGroupLocked(group []*queuedCommit) (committed bool) {
	err := w.transactLocked(func(t *transaction) (err error) {
		for _, member := range group {
			member.result, err = t.apply(member.batch)
			if err != nil {
				return err
			}
		}
		return nil
	})
	for _, member := range group {
		member.err = err
	}
	return err == nil
}

// transact commits what work does, without going through the queue.
func (w *writer) transact(work func(*transaction) error) error {
	w.acquire()
	defer w.release()
	return w.transactLocked(work)
}

func (w *writer) transactLocked(work func(*transaction) error) error {
	t := newTransaction(w.conn, w.state, w.totals())
	defer t.releaseDisk()
	err := w.conn.Write(func() error {
		if err := work(t); err != nil {
			return err
		}
		// The cache goes before the commit, so that no crash leaves the code of a deleted vector.
		if t.erasesVector {
			w.lastErasure = t.version
			if err := w.state.files.removeCache(); err != nil {
				return err
			}
		}
		return t.saveTotals()
	})
	if err == nil {
		w.committed.Store(&t.totals)
		w.state.isVerified.Store(true)
		w.checkpointIfLargeLocked()
		w.state.setRecords(t.totals.Records)
	}
	// Even a transaction that failed may have left text in the log.
	w.state.needsCleanup.Store(w.state.isVerified.Load())
	return err
}

// rehearse returns what commit would, and changes nothing.
func (w *writer) rehearse(batch store.Batch) (result store.Result, err error) {
	errRollBack := errors.New("it was only a rehearsal")
	err = w.transact(func(t *transaction) error {
		result, err = t.apply(batch)
		return cmp.Or(err, errRollBack)
	})
	if errors.Is(err, errRollBack) {
		err = nil
	}
	return result, err
}

// skipAhead prepares the store to replace one that has given record numbers up to lastNumber.
func (w *writer) skipAhead(lastNumber int64) error {
	return w.transact(func(t *transaction) error {
		t.totals.LastNumber = store.SkipAhead(t.totals.LastNumber, lastNumber, time.Now())
		t.totals.Version = t.version
		return nil
	})
}

// unlessErasedSince runs work between commits. It returns store.ErrConflict instead if a
// vector has been deleted or replaced after the version.
func (w *writer) unlessErasedSince(version store.Version, work func() error) error {
	w.acquire()
	defer w.release()
	if w.lastErasure > version {
		return store.ErrConflict
	}
	return work()
}

func (w *writer) removeCache() error {
	w.acquire()
	defer w.release()
	return w.state.files.removeCache()
}

// cleanupStep does one bounded piece of the work that commits leave, and reports whether to call it again now.
// With no work left, it empties the log and marks the store clean. If a reader still needs the log, the store
// stays marked for cleanup. No step changes what readers see.
func (w *writer) cleanupStep() (more bool, err error) {
	w.acquire()
	defer w.release()
	var worked bool
	err = w.conn.Write(func() (err error) {
		worked, err = scrub.Step(w.conn)
		if !worked && err == nil {
			worked, err = expireStep(w.conn)
		}
		return err
	})
	if err != nil {
		// The log may be what has filled the disk, and nothing else would empty it.
		_, checkpointErr := w.checkpointLocked()
		return false, errors.Join(err, checkpointErr)
	}
	if worked && w.state.files.logBytes() < checkpointBytes {
		return true, nil
	}
	if emptied, err := w.checkpointLocked(); err != nil || !emptied {
		return false, err
	}
	if worked {
		return true, nil
	}
	// The writer may now be idle for long, and another store can use the memory of its page cache.
	return false, errors.Join(w.state.markClean(), w.conn.Exec(`PRAGMA shrink_memory`))
}

// checkpointIfDue empties a log that is long or may hold deleted text. It leaves errors for the cleaner to meet.
func (w *writer) checkpointIfDue() {
	size := w.state.files.logBytes()
	if w.state.isVerified.Load() && (size >= checkpointBytes || (size > 0 && w.state.needsScrub.Load())) {
		w.acquire()
		defer w.release()
		_, _ = w.checkpointLocked()
	}
}

// checkpointIfLargeLocked ignores errors. The cleaner meets them again, and logs them.
func (w *writer) checkpointIfLargeLocked() {
	// A checkpoint grows the file by as much as the log, and other stores may be putting theirs off too.
	const plenty = 32
	size := w.state.files.logBytes()
	if size < w.checkpointAt || (size < maxLogBytes && w.state.disk.hasRoom(plenty*size)) {
		return
	}
	if emptied, err := w.checkpointLocked(); err != nil || !emptied {
		w.checkpointAt = 2 * size
	}
}

func (w *writer) checkpointLocked() (emptied bool, err error) {
	emptied, err = w.state.checkpointer.Checkpoint(w.conn, w.state.files.log)
	if emptied {
		w.checkpointAt = checkpointBytes
	}
	return emptied, classify(err)
}

// close empties the log, unless the store is not verified. A store that was refused keeps its log as it is: the
// connection opens the file only when it is first used, so closing it does nothing to the files.
func (w *writer) close() error {
	w.acquire()
	defer w.release()
	if !w.state.isVerified.Load() {
		return w.conn.close()
	}
	emptied, err := w.checkpointLocked()
	if err == nil && !emptied {
		err = errors.New("a reader still needs the log")
	}
	return errors.Join(err, w.conn.close())
}
