package tenant

import (
	"context"
	"sync"
)

// KeepOpen leases a tenant until release is called, and returns the lock of its index.
func KeepOpen(ctx context.Context, t Tenant) (indexLock sync.Locker, release func(), err error) {
	r := t.Reader.request
	lease, err := r.registry.Acquire(ctx, r.id)
	if err != nil {
		return nil, nil, err
	}
	return &lease.Tenant.view.mu, func() { r.registry.Release(lease) }, nil
}
