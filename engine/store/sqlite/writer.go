package sqlite

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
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
	pool  *connectionPool
	queue commitQueue
	// committed holds the totals as of the last commit. They are read without the lock.
	committed atomic.Pointer[store.Totals]

	// lock guards the fields below, and the methods named ...Locked need it. It is a channel so that
	// a commit can stop waiting for it when another goroutine has committed its batch.
	lock chan struct{}
	conn *connection
	// journal is as of the last commit.
	journal journalSize
	// isConnected means that conn has opened the store, with the consent of the pool.
	isConnected, isClosed bool
	// endTurn gives back the turn that the holder of the lock has among all stores' writers.
	endTurn func()
	// overdraft is how much of the reserve deletes have claimed since the log was last empty.
	overdraft int64
	// checkpointAt is the size of log at which a commit next tries a checkpoint.
	checkpointAt int64
	// lastErasure is the last version that may have deleted or replaced a vector.
	lastErasure store.Version
}

func newWriter(state *storeState, pool *connectionPool, conn *connection, found header) *writer {
	w := &writer{
		state:        state,
		pool:         pool,
		lock:         make(chan struct{}, 1),
		conn:         conn,
		checkpointAt: checkpointBytes,
		lastErasure:  found.totals.Version,
		journal:      found.journal,
	}
	w.committed.Store(&found.totals)
	return w
}

func (w *writer) acquire() {
	w.lock <- struct{}{}
	w.awaitTurnLocked()
}

func (w *writer) awaitTurnLocked() {
	limit := w.state.limits.writers
	w.endTurn, _ = limit.awaitTurn(context.Background(), w.state.files.dir) // only the context can fail it
	limit.beginUse(w)
}

func (w *writer) release() {
	limit := w.state.limits.writers
	limit.endUse(w, w.isConnected && !w.isClosed)
	w.endTurn()
	<-w.lock
	limit.closeExcess()
}

// closeIfIdle empties the log first. Otherwise the store's last connection would, without erasing anything.
// A log that is long, or that cannot be emptied now, is the cleaner's work, after which the writer is idle again.
func (w *writer) closeIfIdle() {
	select {
	case w.lock <- struct{}{}:
		defer func() { <-w.lock }()
	default:
		return
	}
	size := w.state.files.logBytes()
	if !w.isConnected || w.isClosed || size >= checkpointBytes || !w.state.isVerified.Load() {
		return
	}
	if size > 0 {
		if emptied, err := w.plainCheckpointLocked(); err != nil || !emptied || w.state.files.logBytes() > 0 {
			return
		}
	}
	w.state.limits.writers.forget(w)
	_ = w.disconnectLocked() // nothing is left to write
	w.state.measure()
}

func (w *writer) totals() store.Totals { return *w.committed.Load() }

// connectLocked comes before any use of conn.
func (w *writer) connectLocked() error {
	if w.isConnected {
		return nil
	}
	return w.pool.admitWriter(func() error {
		if err := scrub.FinishFold(w.state.files.forFold()); err != nil {
			return classify(err)
		}
		found, err := readHeader(w.conn)
		if err != nil {
			return errors.Join(classifyOpening(w.state.files.dir, err), w.renewConnectionLocked())
		}
		// Opening the log again, as a restart does, may find a commit that had seemed to fail.
		w.committed.Store(&found.totals)
		w.journal = found.journal
		w.isConnected = true
		return nil
	})
}

// disconnectLocked closes conn until it is next needed.
func (w *writer) disconnectLocked() error {
	w.pool.dismissWriter()
	w.isConnected = false
	return w.renewConnectionLocked()
}

func (w *writer) renewConnectionLocked() error {
	conn, err := connect(w.state.files.database, readWrite)
	if err != nil {
		return err
	}
	old := w.conn
	w.conn = conn
	return old.close()
}

// writeLocked runs work in a transaction, and then tells the disk what that has left, and what it still owes.
func (w *writer) writeLocked(work func() error) error {
	if err := w.connectLocked(); err != nil {
		return err
	}
	defer w.measureLocked()
	return w.conn.Write(work)
}

func (w *writer) measureLocked() {
	var pages int64
	if w.isConnected {
		_ = w.conn.Get([]any{&pages}, `PRAGMA page_count`) // without it, the whole log counts as owed
	}
	w.state.setSize(w.totals().Records, pages, w.journal)
}

func (w *writer) migrate(from int) error {
	w.acquire()
	defer w.release()
	w.state.markNeedsScrub()
	return w.writeLocked(func() error { return migrate(w.conn, from, leastUsableFormat) })
}

// commit is a group commit: whoever gets the lock next commits the whole queue, with one sync.
func (w *writer) commit(batch store.Batch) (store.Result, error) {
	own := w.queue.add(batch)
	select {
	case <-own.done:
	case w.lock <- struct{}{}:
		w.awaitTurnLocked()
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
	mayOverdraw := w.mayOverdrawLocked()
	if err := w.connectLocked(); err != nil {
		return err
	}
	totals := w.totals()
	t := &transaction{
		conn: w.conn, state: w.state, version: totals.Version + 1, totals: totals, journal: w.journal,
		mayOverdraw: mayOverdraw,
	}
	err := w.commitTransactionLocked(t, work)
	if err == nil {
		w.overdraft += t.overdraft
		w.state.garbage.Add(t.garbage)
		w.state.isVerified.Store(true)
		w.checkpointIfLargeLocked()
	}
	// Even a transaction that failed may have left text in the log.
	w.state.needsCleanup.Store(w.state.isVerified.Load())
	return err
}

// mayOverdrawLocked keeps one store's deletes from using up the reserve while a reader pins its log.
func (w *writer) mayOverdrawLocked() bool {
	if w.overdraft == 0 || w.overdraft < w.state.disk.overdraftLimit() {
		return true
	}
	emptied, _ := w.checkpointLocked()
	return emptied
}

// commitTransactionLocked keeps the transaction's claims until the disk has been told what it owes.
func (w *writer) commitTransactionLocked(t *transaction, work func(*transaction) error) error {
	defer t.releaseDisk()
	defer w.measureLocked()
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
		w.journal = t.journal
	}
	return err
}

// transactIf is transact for work that says whether to commit. If it does not, the store does not count as written.
func (w *writer) transactIf(work func(*transaction) (commits bool, _ error)) error {
	errRollBack := errors.New("there is nothing to commit")
	err := w.transact(func(t *transaction) error {
		if commits, err := work(t); commits || err != nil {
			return err
		}
		return errRollBack
	})
	if errors.Is(err, errRollBack) {
		return nil
	}
	return err
}

// rehearse returns what commit would, and changes nothing.
func (w *writer) rehearse(batch store.Batch) (result store.Result, err error) {
	err = w.transactIf(func(t *transaction) (_ bool, err error) {
		result, err = t.apply(batch)
		return false, err
	})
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
	defer w.state.measure()
	return w.state.files.removeCache()
}

// cleanupStep does one bounded piece of the work that commits leave, and reports whether to call it again now.
// With no work left, it empties the log and marks the store clean. If a reader still needs the log, the store
// stays marked for cleanup. No step changes what readers see.
func (w *writer) cleanupStep() (more bool, err error) {
	w.acquire()
	defer w.release()
	// While a reader pins the log, more steps would only lengthen it.
	if w.isLogDue() {
		if emptied, err := w.checkpointLocked(); err != nil || !emptied {
			return false, err
		}
	}
	var worked bool
	room := scrub.Room(w.state.disk.room(floorForSmallDeletes) / backgroundSteps)
	err = w.writeLocked(func() (err error) {
		worked, err = scrub.Step(w.conn, room)
		if !worked && err == nil {
			worked, err = expireStep(w.conn, room)
		}
		return err
	})
	if err != nil {
		// The log may be what has filled the disk, and nothing else would empty it.
		_, checkpointErr := w.checkpointLocked()
		return false, errors.Join(err, checkpointErr)
	}
	if worked && !w.isLogDue() {
		return true, nil
	}
	if emptied, err := w.checkpointLocked(); err != nil || !emptied {
		return false, err
	}
	if worked {
		return true, nil
	}
	expiry, err := readExpiry(w.conn)
	if err != nil {
		return false, classify(err)
	}
	// The writer may now be idle for long, and another store can use the memory of its page cache.
	return false, errors.Join(w.state.markClean(expiry), w.conn.Exec(`PRAGMA shrink_memory`))
}

// trimStep drops up to about this many bytes of the oldest history, in one bounded piece, and returns how many.
// It drops none while a reader pins the log, since that would free nothing.
func (w *writer) trimStep(bytes int64) (dropped int64, err error) {
	// Small entries may each dirty a page, so this keeps the step's log as small as that of a scrub.Step.
	const bytesPerStep = 128 << 10
	w.acquire()
	defer w.release()
	if emptied, err := w.checkpointLocked(); err != nil || !emptied || w.pool.hasLongRead() {
		return 0, err
	}
	room := scrub.Room(w.state.disk.room(floorForSmallDeletes) / backgroundSteps)
	err = w.transactLocked(func(t *transaction) (err error) {
		dropped, err = t.dropHistory(min(bytes, room.Scale(bytesPerStep)))
		return err
	})
	return dropped, err
}

// isLogDue reports whether the log must be emptied before a step of cleanup adds to it.
func (w *writer) isLogDue() bool {
	size := w.state.files.logBytes()
	return size >= checkpointBytes || (size > 0 && !w.state.disk.hasRoom(scrub.FullStep))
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

// checkpointLocked empties the log, by a fold if the volume has no room for SQLite's own way.
func (w *writer) checkpointLocked() (emptied bool, err error) {
	emptied, err = w.plainCheckpointLocked()
	if !errors.Is(err, record.ErrDiskFull) || w.state.files.logBytes() == 0 {
		return emptied, err
	}
	err = w.pool.whileClosed(func() error {
		defer w.measureLocked()
		if err := errors.Join(w.disconnectLocked(), os.RemoveAll(w.state.files.logIndex)); err != nil {
			return err
		}
		return classify(w.state.checkpointer.Fold(w.state.files.forFold()))
	})
	if err != nil {
		return false, err
	}
	return w.plainCheckpointLocked()
}

func (w *writer) plainCheckpointLocked() (emptied bool, err error) {
	// Waiting for that read would hold up the commits for nothing.
	if w.pool.hasLongRead() && w.state.files.logBytes() > 0 {
		return false, nil
	}
	if err := w.connectLocked(); err != nil {
		return false, err
	}
	defer w.measureLocked()
	disk := w.state.disk
	room := max(disk.room(floorForWrites), min(disk.room(floorForSmallDeletes)/4, checkpointBytes/4))
	emptied, err = w.state.checkpointer.Checkpoint(w.conn, w.state.files.log, room)
	if emptied {
		w.checkpointAt = checkpointBytes
		w.overdraft = 0
	}
	return emptied, classify(err)
}

// close empties the log, unless the store is not verified. A store that was refused keeps its log as it is: the
// connection opens the file only when it is first used, so closing it does nothing to the files.
func (w *writer) close() error {
	w.acquire()
	defer w.release()
	defer w.state.measure()
	w.isClosed = true
	if !w.state.isVerified.Load() {
		return w.conn.close()
	}
	emptied, err := w.plainCheckpointLocked()
	if errors.Is(err, record.ErrDiskFull) {
		err = nil // the cleaner opens the store again if it has a log
	} else if err == nil && !emptied {
		err = errors.New("a reader still needs the log")
	}
	return errors.Join(err, w.conn.close())
}
