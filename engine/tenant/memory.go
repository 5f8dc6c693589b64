package tenant

import (
	"context"
	"fmt"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

// A purpose is something for which a resident is charged memory.
type purpose int

const (
	forIndex purpose = iota
	forWords
	// forWrites is what writes under way may add to the index.
	forWrites
	purposes
)

// storeFootprint covers an open store's connections, with their caches full.
const storeFootprint = 5 << 18

func (l *lease) charge() int64 {
	return l.charges[forIndex] + l.charges[forWords] + l.charges[forWrites]
}

// reserve charges r more, and closes other tenants to make room. Writes are refused where
// r alone would pass the budget, so whatever is accepted can be loaded again. A load may go
// half as far again, so that a store still opens for deleting after the limit is lowered.
func (g *Registry) reserve(ctx context.Context, r *resident, p purpose, bytes int64) error {
	budget, ceiling := g.config.Memory, g.config.Memory
	if p == forIndex {
		ceiling += budget / 2
	}
	for {
		g.mu.Lock()
		held, changed := r.charges[forIndex]+r.charges[forWords], g.changed
		var err error
		switch {
		case held+bytes > ceiling:
			err = fmt.Errorf("%w: a tenant may take %d MiB on this server; delete records, or raise its memory limit",
				record.ErrMemoryFull, budget>>20)
		case r.isLeaving:
			err = errReopen
		case g.memoryUsed+bytes <= budget || g.memoryUsed == held:
			g.addCharge(r, p, bytes)
			g.mu.Unlock()
			return nil
		default:
			g.evict(r, g.memoryUsed+bytes-budget)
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
	const step = 256 << 10
	return func(size int64) (err error) {
		if size >= charged+step {
			err, charged = g.reserve(ctx, r, p, size-charged), size
		}
		return err
	}
}

// settle sets a charge to what is really held.
func (g *Registry) settle(r *resident, p purpose, bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addCharge(r, p, bytes-r.charges[p])
}

func (g *Registry) refund(r *resident, p purpose, bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addCharge(r, p, -bytes)
}

func (g *Registry) addCharge(r *resident, p purpose, bytes int64) {
	g.memoryUsed += bytes
	r.charges[p] += bytes
	g.announce()
}

func (g *Registry) announce() {
	close(g.changed)
	g.changed = make(chan struct{})
}

// evict frees memory for r. A tenant that has yet to serve its first request yields only to an
// older one like it. So the oldest always gets through, and two never close each other for ever.
func (g *Registry) evict(r *resident, bytes int64) {
	for _, other := range g.residents {
		if other.isLeaving {
			bytes -= other.charge()
		}
	}
	for bytes > 0 {
		victim := g.leastUsed(func(other *resident) bool {
			return other != r && (other.founders == 0 || (r.founders > 0 && other.arrival > r.arrival))
		})
		if victim == nil {
			return
		}
		bytes -= victim.charge()
		g.evictions++
		g.dismiss(victim)
	}
}

// leastUsed prefers a tenant with no requests, and then the one whose last request is oldest.
func (g *Registry) leastUsed(eligible func(*resident) bool) (least *resident) {
	for _, r := range g.residents {
		if r.isLeaving || r.charge() == 0 || !eligible(r) {
			continue
		}
		if least == nil || (r.users == 0 && least.users > 0) || ((r.users == 0) == (least.users == 0) && r.lastUsed.Before(least.lastUsed)) {
			least = r
		}
	}
	return least
}

func (g *Registry) closeSurplus() {
	for len(g.residents) > g.config.MaxOpen && g.countOpen() > g.config.MaxOpen {
		idle := g.leastUsed(func(r *resident) bool { return r.users == 0 })
		if idle == nil {
			return
		}
		g.evictions++
		g.dismiss(idle)
	}
}

func (g *Registry) countOpen() (open int) {
	for _, r := range g.residents {
		if !r.isLeaving && r.charge() > 0 {
			open++
		}
	}
	return open
}

func (g *Registry) closeIdle() {
	for {
		select {
		case <-g.running.Done():
			return
		case <-time.After(g.config.IdleTimeout / 4):
		}
		g.mu.Lock()
		for _, r := range g.residents {
			if r.users == 0 && !r.isLeaving && time.Since(r.lastUsed) >= g.config.IdleTimeout {
				g.evictions++
				g.dismiss(r)
			}
		}
		g.mu.Unlock()
	}
}

// OpenTenant is the size of an open tenant's index, and the memory that it is charged.
type OpenTenant struct {
	Documents int
	Memory    int64
}

// Status describes a registry at one moment.
type Status struct {
	Open map[string]OpenTenant
	// MemoryBudget is for all open tenants together.
	MemoryBudget int64
	// Evictions counts the tenants that were closed for being idle, or to make room.
	Evictions int64
}

// Status says which tenants are open.
func (g *Registry) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := Status{Open: map[string]OpenTenant{}, MemoryBudget: g.config.Memory, Evictions: g.evictions}
	for id, r := range g.residents {
		if r.charge() > 0 {
			status.Open[id] = OpenTenant{Documents: r.documents, Memory: r.charge()}
		}
	}
	return status
}
