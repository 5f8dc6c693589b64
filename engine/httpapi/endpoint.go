package httpapi

import (
	"context"
	"log/slog"
	"net/http"

	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/registry"
)

// An endpoint connects a handler to HTTP. The functions that make one decide what the handler is given:
// plain and withRegistry here, and the methods of tenantGate.
type endpoint struct {
	// authorize runs after the check of the scope, and serve only if it passes.
	authorize authorizer
	serve     func(exchange) reply.Outcome
}

// A caller is the sender of a request.
type caller struct {
	key auth.Key
	// tenantID is empty unless the route is for one tenant, and the key is for that tenant.
	tenantID string
	// isAnonymous means that no key was accepted, or that the route needs none.
	isAnonymous bool
}

// An exchange is an authorised request, and the means to answer it.
type exchange struct {
	request *http.Request
	// scope is the route's.
	scope  auth.Scope
	caller caller
	body   *input.Stream
	reply  *reply.Writer
}

// auditTrail fails if the request names its caller badly.
func (x exchange) auditTrail(log *slog.Logger) (audit.Trail, error) {
	claimed, err := input.NewParams(x.request).Caller()
	return audit.Trail{Log: log, Actor: audit.Actor{
		Tenant: x.caller.tenantID, KeyID: x.caller.key.ID, RequestID: x.reply.RequestID(), ClaimedCaller: claimed,
	}}, err
}

// plain makes an endpoint whose handler is told only who is calling.
func plain(authorize authorizer, handle func(caller) (any, error)) endpoint {
	return endpoint{authorize, func(x exchange) reply.Outcome { return x.reply.Send(handle(x.caller)) }}
}

// A registryHandler can reach every tenant, so it must itself keep to those of the caller's key.
type registryHandler func(ctx context.Context, tenants *registry.Registry, who caller, params input.Params) (any, error)

// withRegistry makes an endpoint that answers 503 until the server has its storage.
func withRegistry(readiness *readiness, authorize authorizer, handle registryHandler) endpoint {
	return endpoint{authorize, func(x exchange) reply.Outcome {
		tenants, err := readiness.registry()
		if err != nil {
			return x.reply.SendError(err)
		}
		return x.reply.Send(handle(x.request.Context(), tenants, x.caller, input.NewParams(x.request)))
	}}
}
