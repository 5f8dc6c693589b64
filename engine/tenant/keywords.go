package tenant

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
)

// Records come before their keywords. A tenant whose records leave no room for them drops them, and its
// searches then read texts from the store. Only a load builds them again.

var errNoRoomForKeywords = fmt.Errorf("%w: no room for the keywords", record.ErrMemoryFull)

// keywordSlack is a share of the tenants' memory. The follower cannot wait for memory, so it may pass
// the limit by this much. A load leaves this much free, so that the next write does not undo its work.
const keywordSlack = 16

// chargeKeywords returns a function for the follower to call as the keywords grow, beside records of this
// footprint. It fails once they must be dropped.
//
// One text can add megabytes, so they are charged as they grow. Otherwise the followers of several tenants
// could each count on the same free memory.
func chargeKeywords(m memory, records int64) func(footprint int64) error {
	limit := m.tracker.Limit()
	charged := m.charged(budget.ForKeywords)
	return func(footprint int64) error {
		growth := footprint - charged
		switch {
		case footprint > limit-storeFootprint-records:
			return errNoRoomForKeywords
		case growth < growthStep:
			return nil
		case m.tracker.Excess(m.charges, growth) > limit/keywordSlack:
			return errNoRoomForKeywords
		}
		charged = footprint
		m.set(budget.ForKeywords, charged)
		return nil
	}
}

// A keywordLoader adds the words of the records that a load has applied, and waits for their memory.
type keywordLoader struct {
	keywords *index.Keywords
	memory   memory
	reserve  func(footprint int64) error
}

func newKeywordLoader(ctx context.Context, keywords *index.Keywords, m memory) keywordLoader {
	return keywordLoader{keywords: keywords, memory: m, reserve: m.reserveAsItGrows(ctx, budget.ForKeywords)}
}

func (l keywordLoader) put(batch []index.Parsed) error {
	limit := l.memory.tracker.Limit()
	room := limit - limit/keywordSlack - l.memory.charged(budget.ForIndex)
	grown := func(footprint int64) error {
		if footprint > room {
			return errNoRoomForKeywords
		}
		return l.reserve(footprint)
	}
	for i := range batch {
		err := l.keywords.Put(&batch[i], grown)
		if errors.Is(err, record.ErrMemoryFull) {
			l.memory.set(budget.ForKeywords, 0)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// keywordRetry is how few bytes a tenant whose load had no room for its keywords must store, before
// another load is worth trying.
func keywordRetry(storedBytes int64) int64 { return storedBytes - storedBytes/8 }
