// Package tenantapi holds the handlers of the routes that act on one tenant.
//
// A handler runs only after the request's key, scope, tenant and rate have been checked. It is given that tenant and
// the request's input. It cannot reach the registry, the keys, another tenant or the connection.
package tenantapi

import (
	"context"
	"time"

	"crewmemory.dev/warm-operator/engine/audit"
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
	// KeepHistory is how long the tenant keeps history.
	KeepHistory time.Duration
	// ExpiryKey is the metadata key by which its unused documents expire. It is empty if they do not.
	ExpiryKey string
	Settings  *Settings
	// IsReadOnly means that the key cannot write. Only a route that takes any scope needs to ask.
	IsReadOnly bool
	// Audit writes the request's audit line, if it needs one.
	Audit audit.Trail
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

// Notes returns access to the tenant's notes. To save one, set its Options to WriteOptions.
func (r *Request) Notes() notes.Service { return notes.Service{Tenant: r.Tenant} }

// WriteOptions returns the tenant's limits, and the origin that the request's key and headers give a write.
func (r *Request) WriteOptions() (tenant.WriteOptions, error) {
	origin, err := r.Params.Origin()
	origin.KeyID = r.Audit.KeyID
	return tenant.WriteOptions{Quota: r.storageQuota(), Origin: &origin, KeepHistory: r.KeepHistory}, err
}

// storageQuota is the part of the quota that the store enforces.
func (r *Request) storageQuota() tenant.Quota {
	return tenant.Quota{Records: r.Quota.Records, Bytes: r.Quota.Bytes}
}

// auditAtomic is for an action that is done wholly or not at all. One that is refused leaves no line. One that may
// have been done does, because its retry could be a replay.
func (r *Request) auditAtomic(ctx context.Context, action audit.Action, count int64, err error) {
	if err == nil {
		r.Audit.Write(ctx, action, count, audit.Done)
	} else if tenant.IsInDoubt(err) {
		r.Audit.Write(ctx, action, 0, audit.Unknown)
	}
}

// auditTransfer is for an action that can stop midway.
func (r *Request) auditTransfer(ctx context.Context, action audit.Action, count int64, err error) {
	outcome := audit.Done
	if err != nil {
		outcome = audit.Failed
	}
	r.Audit.Write(ctx, action, count, outcome)
}
