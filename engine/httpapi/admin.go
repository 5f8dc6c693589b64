package httpapi

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/reload"
	"crewmemory.dev/warm-operator/engine/wire"
)

// listOwnTenants lists the tenants that have a store, among those that the caller's key is for.
func listOwnTenants(ctx context.Context, tenants *registry.Registry, who caller) (any, error) {
	ids, err := tenants.Tenants(ctx)
	ids = slices.DeleteFunc(ids, func(id string) bool { return !who.key.Reaches(id) })
	return wire.TenantList{Tenants: ids}, err
}

func listTenants(ctx context.Context, tenants *registry.Registry, _ caller) (any, error) {
	ids, err := tenants.Tenants(ctx)
	return wire.Tenants{Tenants: ids, Open: len(tenants.Status().Open)}, err
}

// listUsage reports a store that cannot be read in that tenant's entry. It fails only if the database is unavailable.
func listUsage(ctx context.Context, tenants *registry.Registry, _ caller) (any, error) {
	ids, err := tenants.Tenants(ctx)
	if err != nil {
		return nil, err
	}
	all := wire.Usage{Tenants: make(map[string]wire.TenantUsage, len(ids))}
	for _, id := range ids {
		usage, refusal := tenants.Usage(ctx, id)
		if errors.Is(refusal, record.ErrUnavailable) {
			return nil, refusal
		}
		if refusal == nil {
			refusal = tenants.Refusal(id)
		}
		entry := wire.TenantUsage{Records: usage.Records, Bytes: usage.Bytes}
		if refusal != nil {
			entry.Refusal = refusal.Error()
		}
		all.Tenants[id] = entry
	}
	return all, nil
}

func eraseTenant(_ context.Context, tenants *registry.Registry, who caller) (any, error) {
	existed, err := tenants.Erase(who.tenantID)
	if err == nil && !existed {
		return nil, problem.NoStore(who.tenantID)
	}
	return wire.DeletedOne{Deleted: true}, err
}

// A reloader answers the requests to read the keys file or the certificate now. A watcher is nil if there is no file.
type reloader struct {
	keys                  *auth.Keyring
	keysFile, certificate *reload.Watcher
}

func (r reloader) reloadKeys(caller) (any, error) {
	if err := reloadNow(r.keysFile, "--keys-file"); err != nil {
		return nil, err
	}
	return wire.KeysReloaded{Keys: r.keys.Len()}, nil
}

func (r reloader) reloadCertificate(caller) (any, error) {
	return wire.CertificateReloaded{Reloaded: true}, reloadNow(r.certificate, "--tls-cert")
}

func reloadNow(watcher *reload.Watcher, flag string) error {
	if watcher == nil {
		return problem.New(http.StatusConflict, "conflict", "the server has no %s", flag)
	}
	if err := watcher.Reload(); err != nil {
		return problem.Invalid("the last good version stays in force: %v", err)
	}
	return nil
}
