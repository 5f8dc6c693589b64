// Package httpapi serves the HTTP API that openapi.json describes, and MCP behind the same keys.
//
// A request passes these steps, in the order that WARM's protocol gives. The first to fail decides the reply.
//
//  1. authenticate.go finds the request's key. Public routes skip this.
//  2. router.go refuses an unknown path or method. routes.go is the table of routes.
//  3. authorize.go checks the key's scope, and then its tenant.
//     connections.go then counts the request against its tenant's share of the connections.
//  4. gate.go checks that the server is ready and the tenant is within its rate, and builds a tenantapi.Request.
//  5. The handler reads the body with package input, and returns a value or an error.
//  6. Package reply sends that, and requestlog.go and metrics.go record how the request ended.
//
// No handler is given the Server. Those of a tenant's routes are in package tenantapi, and reach only that tenant.
// The others are in admin.go, info.go, readiness.go and scrape.go, and hold just what each needs.
package httpapi

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/connection"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/registry"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Server is an http.Handler. Until Serve is called it is alive, but not ready.
type Server struct {
	routes        router
	authenticator authenticator
	readiness     *readiness
	connections   *connection.Table
	metrics       *metrics
	log           requestLog
	bodyTimeout   time.Duration
	headerBytes   int
}

// New returns a server.
func New(config Config) *Server {
	readiness := newReadiness()
	connections := connection.NewTable(config.Memory.Connections)
	metrics := newMetrics(config, readiness, connections)
	return &Server{
		routes:        newRoutes(config, readiness, metrics),
		authenticator: newAuthenticator(config),
		readiness:     readiness,
		connections:   connections,
		metrics:       metrics,
		log:           requestLog{config.Log},
		bodyTimeout:   config.BodyTimeout,
		headerBytes:   config.Memory.HeaderBytes,
	}
}

// Serve makes the server ready, with these tenants.
func (s *Server) Serve(tenants *registry.Registry) { s.readiness.setReady(tenants) }

// SetNotReady makes /readyz fail with this reason.
func (s *Server) SetNotReady(reason error) { s.readiness.setNotReady(reason) }

// Stop makes /readyz fail and replies close their connections, so that clients move to another replica.
func (s *Server) Stop() { s.readiness.stop() }

// Listen returns an HTTP server, and the listener for it to serve. They share the plan's connections among the
// tenants. The sockets must have no TLS on them, and secure is nil for plain HTTP.
func (s *Server) Listen(
	sockets net.Listener, secure *tls.Config, headerTimeout time.Duration,
) (*http.Server, net.Listener) {
	server := &http.Server{
		Handler:           s,
		ReadHeaderTimeout: headerTimeout,
		MaxHeaderBytes:    s.headerBytes,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(s.log.logger.Handler(), slog.LevelWarn),
	}
	return server, s.connections.Listen(server, sockets, connection.Config{
		TLS: secure, HeaderTimeout: headerTimeout, OnEvict: s.metrics.connections.countEviction, Log: s.log.logger,
	})
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(wire.RequestIDHeader, requestID(r))
	w.Header().Set("X-Content-Type-Options", "nosniff")
	body := input.NewStream(w, r, s.bodyTimeout)
	conn := connection.FromContext(r.Context())
	outcome := s.answer(r, conn, body, reply.NewWriter(w, r, body, reply.Policy{
		Timeout:     2 * s.bodyTimeout,
		ShouldClose: func() bool { return conn.ShouldClose() || s.readiness.isStopping.Load() },
	}))
	if outcome.IsAborted {
		panic(http.ErrAbortHandler) // this cuts the connection, since a proper end would look like success
	}
	body.Drain()
}

// answer checks the request, runs its route's endpoint, and records how it ended.
func (s *Server) answer(r *http.Request, conn *connection.Conn, body *input.Stream, w *reply.Writer) reply.Outcome {
	start := time.Now()
	s.metrics.inFlight.Inc()
	defer s.metrics.inFlight.Dec()

	route, allowed := s.routes.find(r)
	who, err := s.checkAccess(r, route, allowed, w.Header())
	end, isOverShare := conn.BeginRequest(ownerOf(who))
	defer end()
	var outcome reply.Outcome
	switch {
	case err != nil:
		outcome = w.SendError(err)
	case isOverShare && !needsNoShare(route, who):
		s.metrics.connections.overShare.Inc()
		outcome = w.SendError(overShare(w.Header()))
	default:
		outcome = route.endpoint.serve(exchange{request: r, scope: route.scope, caller: who, body: body, reply: w})
	}
	if r.Context().Err() != nil {
		outcome = outcome.WithoutClient()
	}

	entry := newLogEntry(w.RequestID(), r.Method, route, who)
	elapsed := time.Since(start)
	s.metrics.observe(entry.route, entry.method, outcome, elapsed)
	s.log.write(r.Context(), entry, outcome, elapsed)
	return outcome
}

// checkAccess checks the key, the route, the scope and the tenant, in that order. The route is nil if none matched.
// With an error it still returns what it has found out about the caller, for the log.
func (s *Server) checkAccess(r *http.Request, route *route, allowed []string, header http.Header) (caller, error) {
	if route != nil && s.authenticator.isPublic(route.scope) {
		return caller{key: auth.Master(), isAnonymous: true}, nil
	}
	key, err := s.authenticator.authenticate(r)
	if err != nil {
		return caller{isAnonymous: true}, err
	}
	if route == nil {
		return caller{key: key}, noRoute(allowed, header)
	}
	if err := checkScope(key, route.scope); err != nil {
		return caller{key: key}, err
	}
	tenantID, err := route.endpoint.authorize(key, r)
	return caller{key: key, tenantID: tenantID}, err
}
