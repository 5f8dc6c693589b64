package sqlite

import (
	"context"
	"errors"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A submission is a batch that waits to be committed, with all others that wait.
type submission struct {
	batch  store.Batch
	result store.Result
	err    error
	done   chan struct{}
}

// Commit does not give up when ctx ends, as it could not then say whether the batch took effect.
func (s *fileStore) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	s.home.directory.countRecords()
	result, err := s.submit(batch)
	if errors.Is(err, record.ErrDiskFull) {
		s.home.directory.reclaim(ctx)
		return s.submit(batch)
	}
	return result, err
}

// submit shares one sync between batches: whoever next gets the writer commits the whole queue.
func (s *fileStore) submit(batch store.Batch) (store.Result, error) {
	own := &submission{batch: batch, err: errors.New("the commit was abandoned"), done: make(chan struct{})}
	s.queueLock.Lock()
	s.queue = append(s.queue, own)
	s.queueLock.Unlock()
	select {
	case <-own.done:
	case s.writerTurn <- struct{}{}:
		defer func() { <-s.writerTurn }()
		s.commitQueue()
	}
	if own.err != nil {
		return store.Result{}, own.err
	}
	return own.result, nil
}

func (s *fileStore) commitQueue() {
	s.queueLock.Lock()
	group := s.queue
	s.queue = nil
	s.queueLock.Unlock()
	defer func() {
		for _, member := range group {
			close(member.done)
		}
	}()
	if len(group) > 0 && s.commit(group) != nil && len(group) > 1 {
		// One batch that is refused must not fail the others.
		for i := range group {
			_ = s.commit(group[i : i+1]) // the member has the error
		}
	}
}

func (s *fileStore) commit(group []*submission) error {
	err := s.transact(func(t *transaction) (err error) {
		for _, member := range group {
			if member.result, err = t.apply(member.batch); err != nil {
				return err
			}
		}
		return nil
	})
	for _, member := range group {
		member.err = err
	}
	return err
}

// transact needs the writer's turn.
func (s *fileStore) transact(work func(*transaction) error) error {
	t := transaction{connection: s.writer, home: s.home, totals: *s.totals.Load()}
	t.next = t.totals.version + 1
	defer t.releaseDisk()
	err := t.write(func() error {
		if err := work(&t); err != nil {
			return err
		}
		if t.erasesVector {
			s.lastErasure = t.next
			if err := s.dropCache(); err != nil {
				return err
			}
		}
		return t.saveTotals()
	})
	if err == nil {
		s.totals.Store(&t.totals)
		s.home.isSound.Store(true)
		s.checkpointIfLarge()
		s.home.setRecords(t.totals.Records)
	}
	// Even a transaction that failed may have left text in the log.
	s.home.isDue.Store(s.home.isSound.Load())
	return err
}

// A hold has nothing to do, since the directory's lock keeps other processes out.
type hold struct{ store.Committer }

func (s *fileStore) Lock(context.Context) (store.WriteLock, error) { return hold{s}, nil }

func (hold) Release() {}
