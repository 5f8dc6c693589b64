// Package httpapi serves the HTTP API that openapi.json describes, and MCP behind the same keys. It holds no storage logic.
package httpapi

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/mcp"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/reload"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Config is a server's settings. Only the watchers may be nil.
type Config struct {
	Dimension       int
	Model, Revision string
	MaxTopK         int
	MaxBatch        int
	MaxBodyBytes    int64
	// IsExactByDefault is for queries that name no index.
	IsExactByDefault bool
	// BodyTimeout is for receiving a body, and QueueTimeout for waiting until there is memory for it.
	BodyTimeout, QueueTimeout time.Duration
	// IdempotencyTTL is how long an Idempotency-Key is remembered.
	IdempotencyTTL time.Duration
	Memory         budget.Plan

	Keys *auth.Keyring
	// NoAuth lets in every request that does not come from a web page.
	NoAuth        bool
	PublicMetrics bool
	// Quota applies where the keys file gives none. RateBurst is 0 for one second's worth.
	Quota     auth.Quota
	RateBurst int

	KeysFile, Certificate *reload.Watcher
	Log                   *slog.Logger
}

// Server is an http.Handler. Until Serve is called it is alive, but not ready.
type Server struct {
	Config
	tenants atomic.Pointer[registry.Registry]
	// notReady says why /readyz fails, and is nil while it passes.
	notReady    atomic.Pointer[error]
	isStopping  atomic.Bool
	throttles   *throttles
	connections *connections
	metrics     *metrics
	tools       mcp.Handler
}

// New returns a server.
func New(config Config) *Server {
	s := &Server{Config: config, throttles: newThrottles(config.Memory, config.QueueTimeout), connections: newConnections(config.Memory.Connections)}
	s.metrics, s.tools = newMetrics(s), mcp.NewHandler()
	s.SetNotReady(errors.New("starting"))
	return s
}

// Serve makes the server ready, with these tenants.
func (s *Server) Serve(tenants *registry.Registry) {
	s.tenants.Store(tenants)
	s.notReady.Store(nil)
}

// SetNotReady makes /readyz fail with this reason.
func (s *Server) SetNotReady(reason error) { s.notReady.Store(&reason) }

// Stop makes /readyz fail, and replies close their connections, so that clients move to another replica between requests.
func (s *Server) Stop() {
	s.SetNotReady(errors.New("stopping"))
	s.isStopping.Store(true)
}

// A call is a request, and what its checks have found so far.
type call struct {
	*http.Request
	*Server
	response http.ResponseWriter
	id       string
	route    *route
	key      auth.Key
	registry *registry.Registry

	tenantID string
	tenant   tenant.Tenant
	quota    auth.Quota
	throttle *throttle
	body     body
	// isAborted means that a reply failed after its status had gone.
	isAborted bool
	// releases give back, once the reply has gone, what the call has borrowed.
	releases []func()
}

var requestIDPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Request: r, Server: s, response: w, id: r.Header.Get(wire.RequestIDHeader)}
	if !requestIDPattern.MatchString(c.id) {
		random := make([]byte, 8)
		rand.Read(random)
		c.id = hex.EncodeToString(random)
	}
	w.Header().Set(wire.RequestIDHeader, c.id)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	c.startBodyClock()
	if c.answer(); c.isAborted {
		panic(http.ErrAbortHandler) // a proper end would pass for success
	}
	c.discardBody()
}

func (c *call) answer() {
	start := time.Now()
	c.metrics.inFlight.Inc()
	defer func() {
		c.metrics.inFlight.Dec()
		for _, release := range c.releases {
			release()
		}
	}()
	reply, err := c.dispatch()
	outcome := c.send(reply, err)
	c.report(outcome, time.Since(start))
}

// dispatch checks, in the protocol's order: credentials, route, scope, tenant, rate.
func (c *call) dispatch() (_ any, err error) {
	var allowed []string
	if c.route, allowed = findRoute(c.Request); c.route != nil && c.isPublic(c.route) {
		c.key = auth.Master()
		return c.route.handle(c)
	}
	switch c.key, err = c.authenticate(); {
	case err != nil:
		return nil, err
	case c.route == nil && allowed == nil:
		return nil, problem(http.StatusNotFound, "not_found", "no such route; see /openapi.json")
	case c.route == nil:
		c.response.Header().Set("Allow", strings.Join(allowed, ", "))
		return nil, problem(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes %s", strings.Join(allowed, ", "))
	case c.route.scope != anyScope && !c.key.Grants(c.route.scope):
		return nil, lacksScope(c.route.scope)
	}
	if c.route.prepare != nil {
		if err := c.route.prepare(c); err != nil {
			return nil, err
		}
	}
	return c.route.handle(c)
}

// report names the route and not the path, which can hold a document's id.
func (c *call) report(o outcome, elapsed time.Duration) {
	path, level := "unmatched", slog.LevelInfo
	if c.route != nil {
		path = c.route.path
	}
	method := knownMethod(c.Method)
	c.metrics.observe(path, method, o, elapsed)
	attributes := []slog.Attr{
		slog.String("request_id", c.id), slog.String("method", method), slog.String("route", path),
		slog.Int("status", o.status), slog.Float64("duration_ms", float64(elapsed.Microseconds())/1000),
	}
	for _, known := range []slog.Attr{slog.String("tenant", c.tenantID), slog.String("key_id", c.key.ID), slog.String("code", o.code)} {
		if known.Value.String() != "" {
			attributes = append(attributes, known)
		}
	}
	if o.cause != nil {
		level, attributes = slog.LevelError, append(attributes, slog.Any("error", o.cause))
	} else if c.route != nil && (c.route.scope == public || c.route.scope == auth.Metrics) && (o.code == "" || o.code == "not_ready") {
		level = slog.LevelDebug
	}
	c.Log.LogAttrs(c.Context(), level, "request", attributes...)
}

func knownMethod(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions:
		return method
	}
	return "other"
}
