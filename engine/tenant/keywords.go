package tenant

import (
	"sync"

	"crewmemory.dev/warm-operator/engine/keyword"
)

// readStep is how many records are fetched at once for their words, with no loan.
const readStep = 16

// keywords is a keyword index. It is built by the first search of it and catches up only at
// later ones, so tenants that have none pay nothing, and only a write that needs its memory waits for it.
type keywords struct {
	purpose purpose

	mu    sync.Mutex
	index *keyword.Index
	// isTooLarge means that records need its memory, and each search reads the store instead.
	isTooLarge bool
}

// dropKeywords frees the index for the sake of records.
func (r *resident) dropKeywords(k *keywords) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.index = nil
	r.settleKeywords(k)
}

func (r *resident) settleKeywords(k *keywords) {
	var footprint int64
	if k.index != nil {
		footprint = k.index.Footprint()
	}
	g := r.registry
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addCharge(r, k.purpose, footprint-r.charges[k.purpose])
}
