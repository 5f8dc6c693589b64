package budget

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/record"
)

var errExhausted = fmt.Errorf("%w: other requests hold its memory; try again", record.ErrBusy)

// Small and large loans come from separate parts of a pool, so that searches do not queue behind bulk loads.
const (
	small = iota
	large
)

// Pool lends memory for the length of a request.
type Pool struct {
	parts [2]*semaphore.Weighted
	// shares is what one borrower may hold of each part: half, so that a stalled one holds up no other.
	shares    [2]int64
	smallLoan int64
	// exceeding is held by the one loan that waits for more while it has some.
	exceeding *semaphore.Weighted
	patience  time.Duration
}

// NewPool returns a pool whose borrowers wait no longer than patience.
func NewPool(size int64, patience time.Duration) *Pool {
	p := &Pool{
		shares: [2]int64{small: size / 8, large: size / 8 * 3}, smallLoan: min(size/16, 2<<20),
		exceeding: semaphore.NewWeighted(1), patience: patience,
	}
	for part, share := range p.shares {
		p.parts[part] = semaphore.NewWeighted(2 * share)
	}
	return p
}

// Largest is the most that any loan can be.
func (p *Pool) Largest() int64 { return 2 * p.shares[large] }

// Account is one tenant's account with a pool. It is safe for concurrent use.
type Account struct {
	pool   *Pool
	shares [2]*semaphore.Weighted
}

// Account returns a new account.
func (p *Pool) Account() *Account {
	return &Account{pool: p, shares: [2]*semaphore.Weighted{semaphore.NewWeighted(p.shares[small]), semaphore.NewWeighted(p.shares[large])}}
}

// Reservation returns an empty loan, for one goroutine.
func (b *Account) Reservation() *Reservation { return &Reservation{borrower: b} }

// Reservation is memory that one request holds.
type Reservation struct {
	borrower *Account
	bytes    int64
	held     []holding
}

type holding struct {
	from  *semaphore.Weighted
	bytes int64
}

// Share is the most that the loan can be without holding up other borrowers.
func (l *Reservation) Share() int64 { return l.borrower.pool.shares[large] }

// Largest is the most that the loan can be at all.
func (l *Reservation) Largest() int64 { return l.borrower.pool.Largest() }

// Estimate is Set for a size that may be far too high, so it takes no more than Share.
func (l *Reservation) Estimate(ctx context.Context, bytes int64) error {
	return l.Set(ctx, min(bytes, l.Share()))
}

// Set makes the loan this size, which must not pass Largest. It gives back what it had
// first, so that no two requests wait for each other.
func (l *Reservation) Set(ctx context.Context, bytes int64) error {
	l.Release()
	pool, part := l.borrower.pool, large
	if bytes <= pool.smallLoan {
		part = small
	}
	l.bytes = bytes
	if err := l.take(ctx, l.borrower.shares[part], min(bytes, pool.shares[part])); err != nil {
		return err
	}
	return l.take(ctx, pool.parts[part], bytes)
}

// Cover grows an Estimate that Share has cut short, if the request turns out to hold more.
func (l *Reservation) Cover(ctx context.Context, bytes int64) error {
	pool := l.borrower.pool
	if bytes <= l.Share() || l.bytes != l.Share() {
		return nil
	}
	if !pool.exceeding.TryAcquire(1) {
		return errExhausted
	}
	defer pool.exceeding.Release(1)
	l.bytes = l.Largest()
	return l.take(ctx, pool.parts[large], l.Share())
}

func (l *Reservation) take(ctx context.Context, from *semaphore.Weighted, bytes int64) error {
	if !Acquire(ctx, from, bytes, l.borrower.pool.patience) {
		l.Release()
		return errExhausted
	}
	l.held = append(l.held, holding{from, bytes})
	return nil
}

// Release gives the memory back.
func (l *Reservation) Release() {
	for _, h := range l.held {
		h.from.Release(h.bytes)
	}
	l.bytes, l.held = 0, l.held[:0]
}

// Acquire reports whether it got bytes from a semaphore, waiting no longer than patience.
func Acquire(ctx context.Context, from *semaphore.Weighted, bytes int64, patience time.Duration) bool {
	if from.TryAcquire(bytes) {
		return true
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return from.Acquire(waiting, bytes) == nil
}
