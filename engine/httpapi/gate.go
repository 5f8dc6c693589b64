package httpapi

import (
	"log/slog"
	"net/http"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/httpapi/tenantapi"
	"crewmemory.dev/warm-operator/engine/httpapi/throttle"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// A tenantGate makes the endpoints of the routes that act on one tenant. It is the only place where a tenant is
// taken from the registry for a handler.
type tenantGate struct {
	readiness      *readiness
	authenticator  authenticator
	quotas         quotas
	refusals       *writeRefusals
	throttles      *throttle.Set
	metrics        *metrics
	settings       *tenantapi.Settings
	bodyLimits     input.Limits
	idempotencyTTL time.Duration
	log            *slog.Logger
}

func newTenantGate(config Config, readiness *readiness, throttles *throttle.Set, metrics *metrics) *tenantGate {
	return &tenantGate{
		readiness:     readiness,
		authenticator: newAuthenticator(config),
		quotas:        quotas{keys: config.Keys, defaults: config.Quota},
		refusals:      newWriteRefusals(config),
		throttles:     throttles,
		metrics:       metrics,
		settings: &tenantapi.Settings{
			Space: tenant.Space{
				Dimension: config.Dimension, Model: config.Model, Revision: config.Revision,
				FormerModels: config.FormerModels,
			},
			MaxTopK:          config.MaxTopK,
			MaxBatch:         config.MaxBatch,
			IsExactByDefault: config.IsExactByDefault,
		},
		bodyLimits: input.Limits{
			MaxBytes: config.MaxBodyBytes, MaxBatch: config.MaxBatch, Dimension: config.Dimension,
		},
		idempotencyTTL: config.IdempotencyTTL,
		log:            config.Log,
	}
}

// handle makes the endpoint of an ordinary route, which counts against the tenant's rate.
func (g *tenantGate) handle(handler tenantapi.Handler) endpoint {
	return g.endpoint(tenantInHeader, func(x exchange, a *admission) reply.Outcome {
		if err := a.checkRate(x.reply.Header()); err != nil {
			return x.reply.SendError(err)
		}
		return x.reply.Send(handler(x.request.Context(), &a.request))
	})
}

// handleWrite is handle for a route that takes an Idempotency-Key.
func (g *tenantGate) handleWrite(handler tenantapi.WriteHandler) endpoint {
	return g.endpoint(tenantInHeader, func(x exchange, a *admission) reply.Outcome {
		if err := a.checkRate(x.reply.Header()); err != nil {
			return x.reply.SendError(err)
		}
		idempotencyKeys := x.request.Header.Values(wire.IdempotencyKeyHeader)
		writer, err := tenantapi.NewWriter(&a.request, idempotencyKeys, g.idempotencyTTL)
		if err != nil {
			return x.reply.SendError(err)
		}
		value, err := handler(x.request.Context(), &a.request, writer)
		if !a.request.IsReadOnly {
			a.noteWrite(err)
		}
		g.metrics.ingested.Add(float64(writer.Ingested))
		if writer.Replayed {
			g.metrics.replays.Inc()
			x.reply.Header().Set(wire.ReplayedHeader, "true")
		}
		return x.reply.Send(value, err)
	})
}

// handleWriteOrDryRun is handleWrite for a route that a read-only key may use for a dry run.
// The route takes any scope, and its handler must check Request.IsReadOnly.
func (g *tenantGate) handleWriteOrDryRun(handler tenantapi.WriteHandler) endpoint {
	return endpoint{tenantToReadOrWrite, g.handleWrite(handler).serve}
}

// handleDownload makes the endpoint of a route whose reply is a file. It does not count against the rate,
// so that a crew that uses up its rate cannot stop its own backup.
func (g *tenantGate) handleDownload(handler tenantapi.DownloadHandler) endpoint {
	return g.endpoint(tenantInHeader, func(x exchange, a *admission) reply.Outcome {
		if x.request.Method == http.MethodHead {
			// net/http would have the whole file made, only to discard it.
			return x.reply.SendError(noRoute([]string{get}, x.reply.Header()))
		}
		return x.reply.SendFile(func(to *reply.Download) error { return handler(x.request.Context(), &a.request, to) })
	})
}

// endpoint admits the request, and keeps what it has reserved until serve has sent the reply.
func (g *tenantGate) endpoint(authorize authorizer, serve func(exchange, *admission) reply.Outcome) endpoint {
	return endpoint{authorize, func(x exchange) reply.Outcome {
		ctx, end := fair.Begin(x.request.Context(), x.caller.tenantID)
		defer end()
		x.request = x.request.WithContext(ctx)
		x.reply = x.reply.For(x.request)
		a, err := g.admit(x)
		if err != nil {
			return x.reply.SendError(err)
		}
		defer a.release()
		return serve(x, a)
	}}
}

func (g *tenantGate) admit(x exchange) (*admission, error) {
	tenants, err := g.readiness.registry()
	if err != nil {
		return nil, err
	}
	trail, err := x.auditTrail(g.log)
	if err != nil {
		return nil, err
	}
	key, id := x.caller.key, x.caller.tenantID
	if key.ExpiresAt != nil && !key.ReachesAll() {
		g.metrics.expiringKeyUse.Store(id, time.Now())
	}
	limits := g.throttles.Enter(id)
	replyMemory := limits.ReplyMemory.Reservation()
	// A slow write by a key that has since been revoked must not bring an erased tenant back.
	reauthorize := g.reauthorizer(x.request)
	// On the routes that take any scope, only a save over MCP has a large body.
	isWrite := x.scope == auth.Write || (x.scope == anyScope && key.Grants(auth.Write))
	retention := g.quotas.keys.Retention(id)
	request := tenantapi.Request{
		TenantID:    id,
		Tenant:      tenants.Tenant(id, replyMemory, reauthorize),
		Quota:       wire.Quota(g.quotas.of(id)),
		KeepHistory: retention.KeepHistory(),
		Settings:    g.settings,
		IsReadOnly:  !key.Grants(auth.Write),
		Audit:       trail,
		Reauthorize: reauthorize,
		Params:      input.NewParams(x.request),
		Body:        input.NewBody(x.body, g.bodyLimits, limits, isWrite),
	}
	if retention.KeepUnused() != 0 {
		request.ExpiryKey = retention.TimeKey
	}
	noteWrite := func(result error) { g.refusals.note(x.request.Context(), tenants, id, result) }
	return &admission{request: request, limits: limits, replyMemory: replyMemory, noteWrite: noteWrite}, nil
}

// reauthorizer returns a check that the request's key is still valid.
func (g *tenantGate) reauthorizer(r *http.Request) func() error {
	return func() error {
		_, err := g.authenticator.authenticate(r)
		return err
	}
}

// An admission is one request's access to its tenant, and what must be given back after the reply.
type admission struct {
	request     tenantapi.Request
	limits      *throttle.Tenant
	replyMemory *budget.Reservation
	noteWrite   func(result error)
}

func (a *admission) checkRate(header http.Header) error {
	return a.limits.Rate.Check(a.request.Quota.RequestsPerSecond, header)
}

func (a *admission) release() {
	a.request.Body.Release()
	a.replyMemory.Release()
	a.limits.Leave()
}
