// Package fair shares what the server has little of among its tenants.
//
// A context says which tenant some work is for. [Slots] shares things that are held for a while, such as database
// connections.
package fair

import "context"

type tenantKey struct{}

// WithTenant marks the work that is done under a context as a tenant's.
func WithTenant(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, tenantKey{}, id)
}

// Tenant returns the tenant that work is for. It is empty for the server's own work, such as a probe.
func Tenant(ctx context.Context) string {
	id, _ := ctx.Value(tenantKey{}).(string)
	return id
}

// Yield is for each step of long work. It returns the context's error once the work should stop.
func Yield(ctx context.Context) error { return ctx.Err() }
