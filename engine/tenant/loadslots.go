package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/fair"
)

// LoadSlots bounds how many tenants load at once. Small stores have slots of their own, so they
// never wait for a large one. It is safe for concurrent use.
type LoadSlots struct {
	small, large *fair.Slots
	// maxSmall is the most bytes that a small store holds.
	maxSmall int64
}

// NewLoadSlots takes the memory for all open tenants.
func NewLoadSlots(limit int64) *LoadSlots {
	return &LoadSlots{small: fair.NewSlots(2), large: fair.NewSlots(int(MaxScans(limit))), maxSmall: limit / 32}
}

// acquire waits for the turn of the context's tenant, whose store holds this much.
func (s *LoadSlots) acquire(ctx context.Context, stored Usage) (release func(), err error) {
	if stored.Bytes <= s.maxSmall {
		return s.small.Acquire(ctx)
	}
	return s.large.Acquire(ctx)
}
