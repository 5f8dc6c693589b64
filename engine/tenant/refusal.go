package tenant

import (
	"context"
	"strings"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// CheckWrite returns the error that adding one small document would get now, or nil. It writes nothing and
// makes no store. It asks about memory, the disk and the quota in the order in which a write meets them.
func (t Tenant) CheckWrite(ctx context.Context, quota Quota) error {
	g := t.registry
	sample := []record.Record{smallDocument(g.config.Space.Dimension)}
	if err := t.use(ctx, func(r *resident) error {
		growth, err := r.growthOf(ctx, store.Batch{Puts: sample})
		if err != nil {
			return err
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		// The keyword indexes do not count, since a write that needs their memory drops them.
		return g.checkFits(forWrites, r.charges[forIndex]+growth)
	}); err != nil {
		return err
	}
	added := usageOf(sample)
	if err := g.backend.CheckRoom(ctx, t.id, added.Bytes); err != nil {
		return err
	}
	held, err := g.Usage(ctx, t.id)
	if err != nil {
		return err
	}
	return quota.Check(held, Usage{Records: held.Records + added.Records, Bytes: held.Bytes + added.Bytes})
}

// smallDocument has 1 KiB beside its vector. No stored document has its id, which has control characters, so it counts as new.
func smallDocument(dimension int) record.Record {
	const idBytes, textBytes, metadataBytes = 32, 480, 512
	return record.Record{
		Key:      documentKey(strings.Repeat("\x00", idBytes)),
		Text:     strings.Repeat("x", textBytes),
		Metadata: []byte(`{"k":"` + strings.Repeat("x", metadataBytes-len(`{"k":""}`)) + `"}`),
		Vector:   make([]float32, dimension),
	}
}
