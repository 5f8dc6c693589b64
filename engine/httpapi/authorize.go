package httpapi

import (
	"net/http"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/wire"
)

// What a route may ask for in place of a scope.
const (
	// public needs no key.
	public auth.Scope = "public"
	// anyScope needs a valid key, whatever its scopes.
	anyScope auth.Scope = "any"
)

func checkScope(key auth.Key, scope auth.Scope) error {
	if scope != anyScope && !key.Grants(scope) {
		return problem.Forbidden("this key lacks the %s scope", scope)
	}
	return nil
}

// An authorizer checks which tenants a key is for. If the route is for one tenant, it returns that tenant's id.
type authorizer func(key auth.Key, r *http.Request) (tenantID string, err error)

// noTenant is for a route that any tenant's key may use.
func noTenant(auth.Key, *http.Request) (string, error) { return "", nil }

// allTenants is for a route that acts on the whole server.
func allTenants(key auth.Key, _ *http.Request) (string, error) {
	if !key.ReachesAll() {
		return "", problem.Forbidden("this route needs an admin key for all tenants")
	}
	return "", nil
}

// tenantInHeader takes the tenant from X-Tenant-ID, or else from the key.
func tenantInHeader(key auth.Key, r *http.Request) (string, error) {
	switch ids := r.Header.Values(wire.TenantHeader); len(ids) {
	case 0:
		return checkTenant(key, key.DefaultTenant())
	case 1:
		return checkTenant(key, ids[0])
	default:
		return "", invalidTenant()
	}
}

// tenantInPath takes the tenant from {tenant} in the route's path.
func tenantInPath(key auth.Key, r *http.Request) (string, error) {
	return checkTenant(key, r.PathValue("tenant"))
}

// tenantToReadOrWrite is for a route that finds out only from the body which of the two scopes it needs.
func tenantToReadOrWrite(key auth.Key, r *http.Request) (string, error) {
	if !key.Grants(auth.Write) {
		if err := checkScope(key, auth.Read); err != nil {
			return "", err
		}
	}
	return tenantInHeader(key, r)
}

// tenantForMCP needs a key that can use some tool. Each call of a tool is then checked for that tool's scope.
func tenantForMCP(key auth.Key, r *http.Request) (string, error) {
	// MCP requires this check of every server.
	if new(http.CrossOriginProtection).Check(r) != nil {
		return "", problem.Forbidden("a web page of another origin may not use /mcp")
	}
	return tenantToReadOrWrite(key, r)
}

func checkTenant(key auth.Key, id string) (string, error) {
	if !auth.ValidTenant(id) {
		return "", invalidTenant()
	}
	if !key.Reaches(id) {
		return "", problem.New(http.StatusForbidden, "tenant_forbidden", "this key is not for tenant %s", id)
	}
	return id, nil
}

func invalidTenant() error {
	return problem.New(http.StatusBadRequest, "invalid_tenant", "name one tenant, by 1 to 64 letters, digits, _ or -")
}
