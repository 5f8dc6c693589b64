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
	parts [2]part
	// maxSmall is the largest reservation that comes from the small part.
	maxSmall int64
	// growing is held by the one reservation that waits for more while it has some. Two could wait for each other.
	growing *semaphore.Weighted
	timeout time.Duration
}

// NewPool returns a pool in which no wait for memory is longer than timeout.
func NewPool(size int64, timeout time.Duration) *Pool {
	return &Pool{
		parts:    [2]part{small: {size: size / 8 * 2, leavesRoom: true}, large: {size: size / 8 * 6}},
		maxSmall: size / 16,
		growing:  semaphore.NewWeighted(1),
		timeout:  timeout,
	}
}

// Largest is the most that any reservation can be.
func (p *Pool) Largest() int64 { return p.parts[large].size }

// Reserved is the sum of all reservations.
func (p *Pool) Reserved() int64 { return p.parts[small].usedBytes() + p.parts[large].usedBytes() }

// Account returns a new account.
func (p *Pool) Account() *Account {
	return &Account{pool: p, holdings: [2]holding{small: {part: &p.parts[small]}, large: {part: &p.parts[large]}}}
}

// Account limits one tenant's reservations to its share of a pool. It is safe for concurrent use.
type Account struct {
	pool     *Pool
	holdings [2]holding
}

// Reservation returns an empty reservation, for one goroutine.
func (a *Account) Reservation() *Reservation { return &Reservation{account: a} }

// Reservation is memory that one request holds.
type Reservation struct {
	account *Account
	// from is where the bytes came from, if there are any.
	from  *holding
	bytes int64
}

// Bytes is its size.
func (r *Reservation) Bytes() int64 { return r.bytes }

// Share is the most that the reservation can be while another account has as much.
func (r *Reservation) Share() int64 { return r.Largest() / 2 }

// Largest is the most that the reservation can be at all.
func (r *Reservation) Largest() int64 { return r.account.pool.Largest() }

// Estimate is Set for a size that may be far too high, so it takes no more than Share.
func (r *Reservation) Estimate(ctx context.Context, bytes int64) error {
	return r.Between(ctx, 0, bytes)
}

// Between is Set for a size that is known only roughly. It passes Share only for the least, and never passes Largest.
func (r *Reservation) Between(ctx context.Context, least, most int64) error {
	return r.Set(ctx, max(min(least, r.Largest()), min(most, r.Share())))
}

// Set makes the reservation this size, which must not pass Largest. It releases what it had
// first, so that no two requests wait for each other.
func (r *Reservation) Set(ctx context.Context, bytes int64) error {
	r.Release()
	if bytes == 0 {
		return nil
	}
	r.from = &r.account.holdings[large]
	if bytes <= r.account.pool.maxSmall {
		r.from = &r.account.holdings[small]
	}
	return r.grow(ctx, waiter{bytes: bytes})
}

// Cover grows an Estimate that Share has cut short, if the request turns out to hold more.
func (r *Reservation) Cover(ctx context.Context, bytes int64) error {
	pool := r.account.pool
	if min(bytes, r.Largest()) <= r.bytes || r.bytes < r.Share() {
		return nil
	}
	if !pool.growing.TryAcquire(1) {
		return errExhausted
	}
	defer pool.growing.Release(1)
	return r.grow(ctx, waiter{bytes: r.Largest() - r.bytes, isGrowth: true})
}

func (r *Reservation) grow(ctx context.Context, by waiter) error {
	if !r.from.acquire(ctx, by, r.account.pool.timeout) {
		r.Release()
		return errExhausted
	}
	r.bytes += by.bytes
	r.from.part.holders.note(ctx, r)
	return nil
}

// Release gives the memory back.
func (r *Reservation) Release() {
	if r.bytes > 0 {
		r.from.part.holders.forget(r)
		r.from.release(r.bytes)
		r.bytes = 0
	}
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
