package httpapi

import (
	"context"
	"errors"
	"sync"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/store"
)

// freedBytes is how much room a disk must gain to count as less full. Logs come and go by less.
func freedBytes(disk *store.Disk) int64 { return min(8<<20, disk.TotalBytes/16) }

// writeRefusals remembers each tenant's last write that was refused for lack of room. The totals alone do not show
// that: a tenant well below its quota of bytes may have no room for the next record.
type writeRefusals struct {
	quotas quotas

	mu   sync.Mutex
	last map[string]writeRefusal
}

// A writeRefusal has the circumstances in which a write was refused.
type writeRefusal struct {
	code  string
	usage store.Usage
	quota auth.Quota
	// disk is nil unless that is what was full.
	disk *store.Disk
	// room is what the tenant could still use of it.
	room int64
}

func newWriteRefusals(config Config) *writeRefusals {
	return &writeRefusals{quotas: quotas{keys: config.Keys, defaults: config.Quota}, last: map[string]writeRefusal{}}
}

// note takes the result of any write.
func (r *writeRefusals) note(ctx context.Context, tenants *registry.Registry, tenantID string, result error) {
	if !record.IsLackOfRoom(result) {
		return
	}
	usage, err := tenants.Usage(ctx, tenantID)
	if err != nil {
		return // the next refusal will do
	}
	refused, _ := problem.From(result)
	refusal := writeRefusal{code: refused.Code, usage: usage, quota: r.quotas.of(tenantID)}
	if errors.Is(result, record.ErrDiskFull) {
		refusal.disk, refusal.room = tenants.Disk(), tenants.Room(tenantID)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last[tenantID] = refusal
}

// standing returns the code of a tenant's last refusal, or "" if its circumstances have changed.
func (r *writeRefusals) standing(tenants *registry.Registry, tenantID string, usage store.Usage) string {
	r.mu.Lock()
	refusal := r.last[tenantID]
	r.mu.Unlock()
	hasMoreRoom := refusal.disk != nil && tenants.Room(tenantID) > refusal.room+freedBytes(refusal.disk)
	if hasMoreRoom || refusal.usage != usage || refusal.quota != r.quotas.of(tenantID) {
		return ""
	}
	return refusal.code
}
