package sqlite

import (
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/store"
)

// errAbandoned is what a queued commit is left with if the goroutine that took it panics.
var errAbandoned = errors.New("the commit was abandoned")

// queuedCommit is a batch that waits for the writer. Its result and err are set before done is closed.
type queuedCommit struct {
	batch  store.Batch
	result store.Result
	err    error
	done   chan struct{}
}

// commitQueue gathers the batches that arrive while the writer is busy.
type commitQueue struct {
	mu      sync.Mutex
	waiting []*queuedCommit
}

func (q *commitQueue) add(batch store.Batch) *queuedCommit {
	commit := &queuedCommit{batch: batch, err: errAbandoned, done: make(chan struct{})}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, commit)
	return commit
}

func (q *commitQueue) takeAll() []*queuedCommit {
	q.mu.Lock()
	defer q.mu.Unlock()
	group := q.waiting
	q.waiting = nil
	return group
}
