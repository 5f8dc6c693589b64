package tenant

import (
	"context"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
)

// A purpose is something for which a resident is charged memory.
type purpose int

const (
	forIndex purpose = iota
	forWords
	forNoteWords
	// forLongText is for the copies of a long text, while its words are read.
	forLongText
	// forWrites is what writes under way may add to the index.
	forWrites
	purposes
)

// storeFootprint covers an open store's connections, with their caches full.
const storeFootprint = 5 << 18

// textCopies is how many copies of a text there are while it is read: the database's, the driver's and the record's.
const textCopies = 3

// wholeStoreReaders is how many loads, and how many exports and imports, may run at once. Nothing is charged for the
// record that each is reading, which may be of the largest size. There are two at least, so that one tenant stops no other.
func wholeStoreReaders(memory int64) int64 { return max(2, memory/4/(textCopies*record.MaxTextBytes)) }

// growthStep is how much something that is being built may grow before it is charged for that.
const growthStep = 256 << 10

func (l *lease) charge() int64 {
	return l.charges[forIndex] + l.charges[forWords] + l.charges[forNoteWords] + l.charges[forLongText] + l.charges[forWrites]
}

// checkFits refuses a write that would take one tenant past the budget, so whatever is accepted can be loaded
// again. A load may go half as far again, so that a store still opens for deleting after the limit is lowered.
func (g *Registry) checkFits(p purpose, charge int64) error {
	limit := g.config.Memory
	if p == forIndex {
		limit += limit / 2
	}
	if charge > limit {
		return fmt.Errorf("%w: a tenant may take %d MiB on this server; delete records, or raise its memory limit",
			record.ErrMemoryFull, g.config.Memory>>20)
	}
	return nil
}

// reserve charges r more, and closes other tenants to make room.
func (g *Registry) reserve(ctx context.Context, r *resident, p purpose, bytes int64) error {
	budget := g.config.Memory
	for {
		g.mu.Lock()
		held, changed := r.charge()-r.charges[forWrites], g.changed
		err := g.checkFits(p, held+bytes)
		switch {
		case err != nil:
		case r.isLeaving:
			err = errReopen
		case g.memoryUsed+bytes <= budget || g.memoryUsed == held:
			g.addCharge(r, p, bytes)
			g.mu.Unlock()
			return nil
		default:
			g.makeRoom(r, g.memoryUsed+bytes-budget)
		}
		g.mu.Unlock()
		if err == nil {
			err = await(ctx, changed, nil)
		}
		if err != nil {
			return err
		}
	}
}

// reserveAsItGrows returns a function to call with the size of something that is being built.
func (g *Registry) reserveAsItGrows(ctx context.Context, r *resident, p purpose, charged int64) func(size int64) error {
	return func(size int64) (err error) {
		if size >= charged+growthStep {
			err, charged = g.reserve(ctx, r, p, size-charged), size
		}
		return err
	}
}

func (g *Registry) refund(r *resident, p purpose, bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addCharge(r, p, -bytes)
}

func (g *Registry) addCharge(r *resident, p purpose, bytes int64) {
	g.memoryUsed += bytes
	r.charges[p] += bytes
	g.cache.Resize(g.config.Memory - g.memoryUsed)
	g.announce()
}

func (g *Registry) announce() {
	close(g.changed)
	g.changed = make(chan struct{})
}
