package tenant

import (
	"context"
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
)

// These bound the records, and the text, that are fetched at once for their words, with no loan.
const (
	readStep      = 16
	readStepBytes = 512 << 10
)

// keywords is a keyword index. It is built by the first search of it and catches up only at
// later ones, so tenants that have none pay nothing, and only a write that needs its memory waits for it.
type keywords struct {
	purpose purpose

	mu    sync.Mutex
	index *keyword.Index
	// refusedAt, unless it is 0, is the charge for records at which they left no room for it.
	refusedAt int64
}

// updateKeywords runs follow, and reports whether the index is then current. If records need
// its memory it is not, and each search must read the store until some have been deleted.
func (r *resident) updateKeywords(k *keywords, follow func(context.Context) error) (bool, error) {
	g := r.registry
	g.mu.Lock()
	charge := r.charges[forIndex]
	g.mu.Unlock()
	if k.refusedAt > 0 && charge >= k.refusedAt {
		return false, nil
	}
	// As with a load, the work is kept for the retry of a client that gives up.
	err := follow(g.running)
	if k.refusedAt = 0; err != nil {
		k.index = nil
	}
	r.settleKeywords(k)
	if errors.Is(err, record.ErrMemoryFull) {
		k.refusedAt = charge
		return false, nil
	}
	return err == nil, err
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
