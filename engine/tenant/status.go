package tenant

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
	// CacheBytes is what cached vectors take of the budget, and VectorReads how many searches have read from stores.
	CacheBytes, VectorReads int64
}

// Status says which tenants are open.
func (g *Registry) Status() Status {
	g.mu.Lock()
	defer g.mu.Unlock()
	status := Status{Open: map[string]OpenTenant{}, MemoryBudget: g.config.Memory, Evictions: g.evictions}
	status.CacheBytes, status.VectorReads = g.cache.Bytes(), g.vectorReads.Load()
	for id, r := range g.residents {
		if r.charge() > 0 {
			status.Open[id] = OpenTenant{Documents: r.documents, Memory: r.charge()}
		}
	}
	return status
}
