package httpapi

import (
	"cmp"
	_ "embed"
	"errors"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/reload"
	"crewmemory.dev/warm-operator/engine/wire"
)

// OpenAPI describes the API.
//
//go:embed openapi.json
var OpenAPI []byte

func (*call) openAPI() (any, error) { return jsontext.Value(OpenAPI), nil }

func (*call) health() (any, error) { return wire.Health{Status: "ok"}, nil }

func (c *call) readiness() (any, error) {
	if reason := c.notReady.Load(); reason != nil {
		return nil, problem(http.StatusServiceUnavailable, "not_ready", "%v", *reason)
	}
	return wire.Health{Status: "ready"}, nil
}

func (c *call) info() (any, error) {
	info := wire.Info{
		InputDim: c.Dimension, MaxTopK: c.MaxTopK, EmbeddingModel: c.Model, EmbeddingRevision: c.Revision, Tenant: c.tenantID,
		Capabilities: wire.Capabilities(),
		Limits: wire.Limits{
			Batch: c.MaxBatch, Page: wire.MaxPage, DocumentIDs: wire.MaxIDs,
			IDBytes: record.MaxIDBytes, TextBytes: record.MaxTextBytes, MetadataBytes: record.MaxMetadataBytes,
			BodyBytes: c.MaxBodyBytes, ItemBytes: int(min(wire.MaxItemBytes, c.throttles.requests.Largest())),
			RequestBytes: wire.MaxRequestBytes, Nesting: wire.MaxNesting,
			FilterBytes: filter.MaxBytes, FilterConditions: filter.MaxConditions, InValues: filter.MaxInValues,
		},
	}
	for _, scope := range []auth.Scope{auth.Read, auth.Write, auth.Admin} {
		if c.key.Grants(scope) {
			info.Scopes = append(info.Scopes, string(scope))
		}
	}
	if c.key.Grants(auth.Admin) && c.key.ReachesAll() {
		info.KeysDigest = c.Keys.Digest()
	}
	return info, nil
}

func (c *call) reloadKeys() (any, error) {
	err := reloadNow(c.KeysFile, "--keys-file")
	return wire.KeysReloaded{Keys: c.Keys.Len()}, err
}

func (c *call) reloadCertificate() (any, error) {
	return wire.CertificateReloaded{Reloaded: true}, reloadNow(c.Certificate, "--tls-cert")
}

func reloadNow(files *reload.Watcher, flag string) error {
	if files == nil {
		return problem(http.StatusConflict, "conflict", "the server has no %s", flag)
	} else if err := files.Reload(); err != nil {
		return invalid("the last good version stays in force: %v", err)
	}
	return nil
}

func (c *call) listTenants() (any, error) {
	if err := c.onceReady(); err != nil {
		return nil, err
	}
	tenants, err := c.registry.Tenants(c.Context())
	return wire.Tenants{Tenants: tenants, Open: len(c.registry.Status().Open)}, err
}

func (c *call) usage() (any, error) {
	if err := c.onceReady(); err != nil {
		return nil, err
	}
	ids, err := c.registry.Tenants(c.Context())
	reply := wire.Usage{Tenants: make(map[string]wire.TenantUsage, len(ids))}
	for _, id := range ids {
		held, refusal := c.registry.Usage(c.Context(), id)
		if errors.Is(refusal, record.ErrUnavailable) {
			return nil, refusal
		}
		described := wire.TenantUsage{Records: held.Records, Bytes: held.Bytes}
		if refusal = cmp.Or(refusal, c.registry.Refusal(id)); refusal != nil {
			described.Refusal = refusal.Error()
		}
		reply.Tenants[id] = described
	}
	return reply, err
}

func (c *call) deleteTenant() (any, error) {
	existed, err := c.registry.Erase(c.tenantID)
	if err == nil && !existed {
		return nil, c.hasNoStore()
	}
	return wire.DeletedOne{Deleted: true}, err
}

func (c *call) hasNoStore() error {
	return problem(http.StatusNotFound, "not_found", "tenant %s has no store", c.tenantID)
}
