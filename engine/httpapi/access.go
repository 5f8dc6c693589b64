package httpapi

import (
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (c *call) isPublic(r *route) bool {
	return r.scope == public || (r.scope == auth.Metrics && c.PublicMetrics)
}

func (c *call) authenticate() (auth.Key, error) {
	if c.NoAuth {
		// A page in the user's browser can reach loopback: directly, or by a name that it has rebound.
		host := (&url.URL{Host: c.Host}).Hostname()
		if c.Header.Get("Origin") != "" || (!strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback()) {
			return auth.Key{}, problem(http.StatusForbidden, "forbidden", "under --no-auth, a request must be for localhost and have no Origin")
		}
		return auth.Master(), nil
	}
	if values := c.Header.Values("Authorization"); len(values) == 1 {
		scheme, token, _ := strings.Cut(values[0], " ")
		if key, valid := c.Keys.Authenticate(strings.TrimSpace(token), time.Now()); valid && strings.EqualFold(scheme, "Bearer") {
			return key, nil
		}
	}
	return auth.Key{}, problem(http.StatusUnauthorized, "unauthorized", "send one valid API key, as Authorization: Bearer KEY")
}

func lacksScope(scope auth.Scope) error {
	return problem(http.StatusForbidden, "forbidden", "this key lacks the %s scope", scope)
}

// The functions below are what routes prepare with.

func (c *call) asAdminOfAll() error {
	if !c.key.ReachesAll() {
		return problem(http.StatusForbidden, "forbidden", "this route needs an admin key for all tenants")
	}
	return nil
}

func (c *call) onceReady() error {
	if c.registry = c.tenants.Load(); c.registry != nil {
		return nil
	} else if reason := c.notReady.Load(); reason != nil && errors.Is(*reason, record.ErrUnavailable) {
		return *reason
	}
	return problem(http.StatusServiceUnavailable, "not_ready", "the server is starting; see /readyz")
}

func (c *call) forTenant(ids ...string) error {
	if len(ids) != 1 || !auth.ValidTenant(ids[0]) {
		return problem(http.StatusBadRequest, "invalid_tenant", "name one tenant, by 1 to 64 letters, digits, _ or -")
	}
	if !c.key.Reaches(ids[0]) {
		return problem(http.StatusForbidden, "tenant_forbidden", "this key is not for tenant %s", ids[0])
	}
	c.tenantID = ids[0]
	return c.onceReady()
}

func (c *call) forTenantInPath() error { return c.forTenant(c.PathValue("tenant")) }

func (c *call) forTenantInHeader() error {
	if ids := c.Header.Values(wire.TenantHeader); len(ids) > 0 {
		return c.forTenant(ids...)
	}
	return c.forTenant(c.key.DefaultTenant())
}

// forRecords prepares the routes that use a tenant's store, and count against its rate.
func (c *call) forRecords() error {
	if err := c.enterTenant(); err != nil {
		return err
	}
	return c.checkRate()
}

func (c *call) enterTenant() error {
	if err := c.forTenantInHeader(); err != nil {
		return err
	}
	if c.key.ExpiresAt != nil && !c.key.ReachesAll() {
		c.metrics.expiringKeyUse.Store(c.tenantID, time.Now())
	}
	c.throttle = c.throttles.enter(c.tenantID)
	reply := c.throttle.replies.Reservation()
	c.quota = c.quotaOf(c.tenantID)
	// A slow write by a key that has since been revoked must not bring an erased tenant back.
	c.tenant = c.registry.Tenant(c.tenantID, reply, func() error {
		_, err := c.authenticate()
		return err
	})
	c.releases = append(c.releases, reply.Release, c.throttle.leave)
	return nil
}

func (s *Server) quotaOf(tenant string) auth.Quota { return s.Keys.Quota(tenant).Or(s.Quota) }
