package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
)

const (
	// storeFootprint covers what any open tenant has: its structs, its goroutine and its buffers.
	// The back end keeps its connections within a budget of their own.
	storeFootprint = 64 << 10
	// textCopies counts the copies of a text while it is read: the database's, the driver's and the record's.
	textCopies = 3
	// growthStep is how much something that is being built may grow before it is charged for that.
	growthStep = 256 << 10
)

// MaxScans is how many loads may run at once with this much memory for tenants.
// A record of the largest size is read before it can be charged.
// It is at least two, so that one tenant cannot stop another.
func MaxScans(limit int64) int64 { return max(2, limit/4/(textCopies*record.MaxTextBytes)) }

// memory is one open tenant's use of the budget.
type memory struct {
	tracker   *budget.Tracker
	charges   *budget.Charges
	lifecycle *lifecycle
}

// reserve has other tenants closed to make room, and waits for that. It returns
// record.ErrMemoryFull if the tenant would be too large even alone.
func (m memory) reserve(ctx context.Context, purpose budget.Purpose, bytes int64) error {
	isReserved, err := m.tracker.Reserve(ctx, m.charges, purpose, bytes, m.lifecycle.owner.MakeRoom)
	if err == nil && !isReserved {
		return m.lifecycle.reopen("it is closing, and needs more memory")
	}
	return err
}

// reserveAsItGrows returns a function to call with the size of something that is being built.
func (m memory) reserveAsItGrows(ctx context.Context, purpose budget.Purpose) func(size int64) error {
	charged := m.charged(purpose)
	return func(size int64) error {
		growth := size - charged
		if growth < growthStep {
			return nil
		}
		charged = size
		return m.reserve(ctx, purpose, growth)
	}
}

func (m memory) tryReserve(purpose budget.Purpose, bytes int64) bool {
	return m.tracker.TryReserve(m.charges, purpose, bytes)
}

func (m memory) release(purpose budget.Purpose, bytes int64) {
	if bytes > 0 {
		m.tracker.Release(m.charges, purpose, bytes)
	}
}

func (m memory) set(purpose budget.Purpose, bytes int64) { m.tracker.Set(m.charges, purpose, bytes) }

func (m memory) charged(purpose budget.Purpose) int64 { return m.tracker.Charged(m.charges, purpose) }

func (m memory) allowsGrowth(growth int64) bool { return m.tracker.AllowsGrowth(m.charges, growth) }

// allowsRewrite reports whether a value may take the place of another with no reservation. That adds little or
// nothing to the index, so a tenant that is full may go on doing it until it is a little past the limit.
func (m memory) allowsRewrite() bool {
	const slack = 16
	return m.charged(budget.ForIndex) <= m.tracker.Limit()+m.tracker.Limit()/slack
}

// makeRoomIfOver has other tenants closed if the index has grown past the limit with nothing reserved.
func (m memory) makeRoomIfOver() {
	if m.tracker.NeedsRoom(m.charges) {
		m.lifecycle.owner.MakeRoom(0)
	}
}
