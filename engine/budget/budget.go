// Package budget divides the server's memory between tenants, requests and replies.
package budget

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/record"
)

// Plan is a division of memory. What it leaves is for the program itself and for garbage.
type Plan struct {
	// Tenants is for open stores and their indexes.
	Tenants int64
	// Requests is for bodies being decoded and committed, and Replies for records being sent.
	Requests, Replies int64
	// Heap is the limit for Go's collector. SQLite allocates outside it.
	Heap int64
}

// Divide plans for a process that may use limit bytes.
func Divide(limit int64) Plan {
	const program, least = 24 << 20, 16 << 20
	usable := max(limit-program, least)
	return Plan{Tenants: usable / 2, Requests: usable / 8, Replies: usable / 8, Heap: usable / 8 * 7}
}

// Pool lends memory for the length of a request. A quarter of it is kept for small loans,
// so that searches never queue behind bulk loads.
type Pool struct {
	small, large       *semaphore.Weighted
	smallLoan, largest int64
	patience           time.Duration
}

// NewPool returns a pool whose borrowers wait no longer than patience.
func NewPool(size int64, patience time.Duration) *Pool {
	largest := size - size/4
	return &Pool{
		small: semaphore.NewWeighted(size / 4), large: semaphore.NewWeighted(largest),
		smallLoan: min(size/16, 2<<20), largest: largest, patience: patience,
	}
}

// Loan returns an empty loan, for one goroutine.
func (p *Pool) Loan() *Loan { return &Loan{pool: p} }

// Loan is memory that one request holds.
type Loan struct {
	pool  *Pool
	from  *semaphore.Weighted
	bytes int64
}

// Largest is the most that the loan can be.
func (l *Loan) Largest() int64 { return l.pool.largest }

// Set makes the loan this size, or Largest if that is less. It gives back what it had
// first, so that no two requests wait for each other.
func (l *Loan) Set(ctx context.Context, bytes int64) error {
	l.Release()
	bytes = min(bytes, l.pool.largest)
	from := l.pool.large
	if bytes <= l.pool.smallLoan {
		from = l.pool.small
	}
	if !from.TryAcquire(bytes) {
		waiting, cancel := context.WithTimeout(ctx, l.pool.patience)
		defer cancel()
		if from.Acquire(waiting, bytes) != nil {
			return fmt.Errorf("%w: other requests hold its memory; try again", record.ErrBusy)
		}
	}
	l.from, l.bytes = from, bytes
	return nil
}

// Release gives the memory back.
func (l *Loan) Release() {
	if l.from != nil {
		l.from.Release(l.bytes)
		l.from = nil
	}
}
