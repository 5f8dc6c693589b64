package budget

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
)

var errExhausted = fmt.Errorf("%w: other requests hold its memory; try again", record.ErrBusy)

// Small and large reservations come from separate parts of a pool, so that searches do not queue behind bulk loads.
const (
	small = iota
	large
)

// Pool is memory that requests reserve while they run.
type Pool struct {
	parts [2]*semaphore.Weighted
	// shares is what one account may hold of each part. It is half, so that a stalled account holds up no other.
	shares [2]int64
	// maxSmall is the largest reservation that comes from the small part.
	maxSmall int64
	// growing is held by the one reservation that waits for more while it has some. Two could wait for each other.
	growing *semaphore.Weighted
	timeout time.Duration
}

// NewPool returns a pool in which no wait for memory is longer than timeout.
func NewPool(size int64, timeout time.Duration) *Pool {
	p := &Pool{
		shares:   [2]int64{small: size / 8, large: size / 8 * 3},
		maxSmall: min(size/16, 2<<20),
		growing:  semaphore.NewWeighted(1),
		timeout:  timeout,
	}
	for part, share := range p.shares {
		p.parts[part] = semaphore.NewWeighted(2 * share)
	}
	return p
}

// Largest is the most that any reservation can be.
func (p *Pool) Largest() int64 { return 2 * p.shares[large] }

// Account returns a new account.
func (p *Pool) Account() *Account {
	a := &Account{pool: p}
	for part, share := range p.shares {
		a.shares[part] = semaphore.NewWeighted(share)
	}
	return a
}

// Account limits one tenant's reservations to its share of a pool. It is safe for concurrent use.
type Account struct {
	pool   *Pool
	shares [2]*semaphore.Weighted
}

// Reservation returns an empty reservation, for one goroutine.
func (a *Account) Reservation() *Reservation { return &Reservation{account: a} }

// Reservation is memory that one request holds.
type Reservation struct {
	account  *Account
	bytes    int64
	acquired []acquisition
}

type acquisition struct {
	from  *semaphore.Weighted
	bytes int64
}

// Share is the most that the reservation can be without holding up other accounts.
func (r *Reservation) Share() int64 { return r.account.pool.shares[large] }

// Largest is the most that the reservation can be at all.
func (r *Reservation) Largest() int64 { return r.account.pool.Largest() }

// Estimate is Set for a size that may be far too high, so it takes no more than Share.
func (r *Reservation) Estimate(ctx context.Context, bytes int64) error {
	return r.Set(ctx, min(bytes, r.Share()))
}

// Set makes the reservation this size, which must not pass Largest. It releases what it had
// first, so that no two requests wait for each other.
func (r *Reservation) Set(ctx context.Context, bytes int64) error {
	r.Release()
	pool := r.account.pool
	part := large
	if bytes <= pool.maxSmall {
		part = small
	}
	r.bytes = bytes
	if err := r.acquire(ctx, r.account.shares[part], min(bytes, pool.shares[part])); err != nil {
		return err
	}
	return r.acquire(ctx, pool.parts[part], bytes)
}

// Cover grows an Estimate that Share has cut short, if the request turns out to hold more.
func (r *Reservation) Cover(ctx context.Context, bytes int64) error {
	pool := r.account.pool
	if bytes <= r.Share() || r.bytes != r.Share() {
		return nil
	}
	if !pool.growing.TryAcquire(1) {
		return errExhausted
	}
	defer pool.growing.Release(1)
	r.bytes = r.Largest()
	return r.acquire(ctx, pool.parts[large], r.Share())
}

func (r *Reservation) acquire(ctx context.Context, from *semaphore.Weighted, bytes int64) error {
	if !Acquire(ctx, from, bytes, r.account.pool.timeout) {
		r.Release()
		return errExhausted
	}
	r.acquired = append(r.acquired, acquisition{from, bytes})
	return nil
}

// Release gives the memory back.
func (r *Reservation) Release() {
	for _, a := range r.acquired {
		a.from.Release(a.bytes)
	}
	r.bytes = 0
	r.acquired = r.acquired[:0]
}

// Acquire reports whether it got bytes from a semaphore, waiting no longer than timeout.
func Acquire(ctx context.Context, from *semaphore.Weighted, bytes int64, timeout time.Duration) bool {
	if from.TryAcquire(bytes) {
		return true
	}
	fair.Pause(ctx)
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return from.Acquire(waiting, bytes) == nil
}
