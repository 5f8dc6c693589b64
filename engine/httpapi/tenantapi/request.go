// Package tenantapi holds the handlers of the routes that act on one tenant.
//
// A handler runs only after the request's key, scope, tenant and rate have been checked. It is given that tenant and
// the request's input. It cannot reach the registry, the keys, another tenant or the connection.
package tenantapi

import (
	"context"

	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Handler returns a value to send as JSON. If it returns an error, the value is ignored.
type Handler func(ctx context.Context, r *Request) (any, error)

// WriteHandler is the Handler of a route that takes an Idempotency-Key. It writes through w, and not through r.Tenant.
type WriteHandler func(ctx context.Context, r *Request, w *Writer) (any, error)

// DownloadHandler writes its reply as a file.
type DownloadHandler func(ctx context.Context, r *Request, to *reply.Download) error

// Request is an authorised tenant, and what its client has sent.
type Request struct {
	TenantID string
	Tenant   tenant.Tenant
	Quota    wire.Quota
	Settings *Settings
	// Reauthorize fails once the request's key has been revoked. A request that can take long calls it as it goes.
	Reauthorize func() error

	Params input.Params
	Body   *input.Body
}

// Settings are the server's flags that handlers need. They are the same for all tenants, and never change.
type Settings struct {
	Space    tenant.Space
	MaxTopK  int
	MaxBatch int
	// IsExactByDefault is for queries that name no index.
	IsExactByDefault bool
}

// Notes returns access to the tenant's notes.
func (r *Request) Notes() notes.Service {
	return notes.Service{Tenant: r.Tenant, Quota: r.storageQuota()}
}

// storageQuota is the part of the quota that the store enforces.
func (r *Request) storageQuota() tenant.Quota {
	return tenant.Quota{Records: r.Quota.Records, Bytes: r.Quota.Bytes}
}
