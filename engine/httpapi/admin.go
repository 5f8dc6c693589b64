package httpapi

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/reload"
	"crewmemory.dev/warm-operator/engine/retention"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
)

// listOwnTenants lists the tenants that have a store, among those that the caller's key is for.
// It refuses on the wrong storage, where a backup of all that it lists would seem to succeed.
func listOwnTenants(ctx context.Context, tenants *registry.Registry, who caller, _ input.Params) (any, error) {
	inventory, err := inventoryFor(ctx, tenants, who.key)
	if err != nil {
		return nil, err
	}
	var list wire.TenantList
	for _, stored := range inventory.Stores {
		if who.key.Reaches(stored.Tenant) {
			list.Tenants = append(list.Tenants, stored.Tenant)
		}
	}
	if who.key.ReachesAll() {
		list.Digest = inventory.Digest()
	}
	return list, tenants.CheckStorage(inventory.StorageID)
}

// inventoryFor makes a key for some tenants take turns with others like it. The operator's key does not wait.
func inventoryFor(ctx context.Context, tenants *registry.Registry, key auth.Key) (store.Inventory, error) {
	if !key.ReachesAll() {
		ctx = fair.WithTenant(ctx, strings.Join(key.Tenants, ","))
	}
	return tenants.Inventory(ctx)
}

func listTenants(ctx context.Context, tenants *registry.Registry, _ caller, _ input.Params) (any, error) {
	ids, err := tenants.Tenants(ctx)
	return wire.Tenants{Tenants: ids, Open: len(tenants.Status().Open)}, err
}

// listUsage returns a handler that reports a store that cannot be read in that tenant's entry.
// It fails only if the storage is unavailable.
func listUsage(refusals *writeRefusals, sweeper *retention.Sweeper) registryHandler {
	return func(ctx context.Context, tenants *registry.Registry, _ caller, _ input.Params) (any, error) {
		inventory, err := tenants.Inventory(ctx)
		if err != nil {
			return nil, err
		}
		disk := tenants.Disk()
		all := wire.Usage{
			Tenants:   make(map[string]wire.TenantUsage, len(inventory.Stores)),
			StorageID: inventory.StorageID, Digest: inventory.Digest(), Disk: (*wire.Disk)(disk),
			IsThrashing: tenants.IsThrashing(),
		}
		for _, stored := range inventory.Stores {
			expired := sweeper.Expired(stored)
			entry := wire.TenantUsage{
				Records: stored.Records, Bytes: stored.Bytes, Store: stored.ID,
				WritesRefused: refusals.standing(tenants, stored.Tenant, stored.Usage),
				Expired:       expired.Documents, LastExpiry: expired.Last.UTC(),
			}
			if stored.Refusal != nil {
				entry.Refusal = stored.Refusal.Error()
			}
			all.Tenants[stored.Tenant] = entry
		}
		return all, nil
	}
}

func eraseEndpoint(readiness *readiness, log *slog.Logger) endpoint {
	return endpoint{tenantInPath, func(x exchange) reply.Outcome {
		trail, err := x.auditTrail(log)
		if err != nil {
			return x.reply.SendError(err)
		}
		tenants, err := readiness.registry()
		if err != nil {
			return x.reply.SendError(err)
		}
		return x.reply.Send(eraseTenant(x.request.Context(), tenants, trail, input.NewParams(x.request)))
	}}
}

func eraseTenant(ctx context.Context, tenants *registry.Registry, trail audit.Trail, params input.Params) (any, error) {
	query, err := params.Query()
	if err != nil {
		return nil, err
	}
	// An empty id is most likely an unset variable, so it does not mean any store.
	if ids, isNamed := query["store"]; isNamed && (len(ids) > 1 || ids[0] == "") {
		return nil, problem.Invalid("store must be the id of one store")
	}
	// A store that cannot be counted can still be erased.
	held, _ := tenants.Tenant(trail.Tenant, nil, nil).Usage(ctx)
	existed, err := tenants.Erase(ctx, trail.Tenant, query.Get("store"))
	if err != nil {
		return nil, err
	}
	if !existed {
		return nil, problem.NoStore(trail.Tenant)
	}
	trail.Write(ctx, audit.EraseTenant, held.Records, audit.Done)
	return wire.DeletedOne{Deleted: true}, nil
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
