package client

import (
	"context"
	"net/http"
	"net/url"

	"crewmemory.dev/warm-operator/engine/wire"
)

// Usage says what each tenant holds. It needs an admin key for all tenants.
func (c *Client) Usage(ctx context.Context) (wire.Usage, error) {
	return send[wire.Usage](ctx, c, http.MethodGet, "/api/v1/admin/usage", nil)
}

// EraseTenant deletes a tenant's store. The server answers 404 if there is none.
func (c *Client) EraseTenant(ctx context.Context, tenant string) error {
	_, err := send[wire.DeletedOne](ctx, c, http.MethodDelete, "/api/v1/admin/tenants/"+url.PathEscape(tenant), nil)
	return err
}

// Readiness asks the server's readiness probe. If that fails, the Detail of the *wire.Problem says why.
func (c *Client) Readiness(ctx context.Context) (wire.Health, error) {
	return send[wire.Health](ctx, c, http.MethodGet, "/readyz", nil)
}
