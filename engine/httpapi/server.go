// Package httpapi serves the HTTP API that openapi.json describes. It holds no storage logic.
package httpapi

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

const requestIDHeader = "X-Request-Id"

var requestIDPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// Server is an http.Handler. Until Serve is called it is alive, but not ready.
type Server struct {
	info    wire.Info
	keys    *auth.Keyring
	log     *slog.Logger
	tenants atomic.Pointer[tenant.Registry]
	// notReady says why /readyz fails, and is nil while it passes.
	notReady atomic.Pointer[string]
}

// New returns a server with the limits in info.
func New(info wire.Info, keys *auth.Keyring, log *slog.Logger) *Server {
	s := &Server{info: info, keys: keys, log: log}
	s.SetNotReady("starting")
	return s
}

// Serve makes the server ready, with these tenants.
func (s *Server) Serve(tenants *tenant.Registry) {
	s.tenants.Store(tenants)
	s.notReady.Store(nil)
}

// SetNotReady makes /readyz fail with this reason.
func (s *Server) SetNotReady(reason string) { s.notReady.Store(&reason) }

// A call is a request that has passed its route's checks.
type call struct {
	*http.Request
	key      auth.Key
	tenantID string
	tenant   *tenant.Tenant
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	requestID := r.Header.Get(requestIDHeader)
	if !requestIDPattern.MatchString(requestID) {
		random := make([]byte, 8)
		rand.Read(random)
		requestID = hex.EncodeToString(random)
	}
	w.Header().Set(requestIDHeader, requestID)
	r.Body = http.MaxBytesReader(w, r.Body, wire.MaxBodyBytes)

	reply, err := s.dispatch(w.Header(), r)
	if err != nil {
		s.writeProblem(w, requestID, err)
		return
	}
	s.write(w, http.StatusOK, "application/json", reply)
}

// dispatch checks, in the protocol's order: credentials, route, scope, tenant.
func (s *Server) dispatch(header http.Header, r *http.Request) (any, error) {
	route, allowed := findRoute(r)
	if route != nil && route.scope == public {
		return route.handle(s, call{Request: r})
	}
	key, ok := s.authenticate(r)
	switch {
	case !ok:
		return nil, problem(http.StatusUnauthorized, "unauthorized", "send one valid API key, as Authorization: Bearer KEY")
	case route == nil && allowed == nil:
		return nil, problem(http.StatusNotFound, "not_found", "no such route; see /openapi.json")
	case route == nil:
		header.Set("Allow", strings.Join(allowed, ", "))
		return nil, problem(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes %s", header.Get("Allow"))
	case route.scope != anyScope && !key.Grants(route.scope):
		return nil, problem(http.StatusForbidden, "forbidden", "this key lacks the %s scope", route.scope)
	}
	tenantID, err := tenantOf(r, key)
	if err != nil {
		return nil, err
	}
	tenants := s.tenants.Load()
	if tenants == nil {
		return nil, problem(http.StatusServiceUnavailable, "not_ready", "the server is starting; see /readyz")
	}
	return route.handle(s, call{Request: r, key: key, tenantID: tenantID, tenant: tenants.Tenant(tenantID)})
}

func (s *Server) authenticate(r *http.Request) (auth.Key, bool) {
	values := r.Header.Values("Authorization")
	if len(values) != 1 {
		return auth.Key{}, false
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return auth.Key{}, false
	}
	return s.keys.Authenticate(strings.TrimSpace(token), time.Now())
}

func tenantOf(r *http.Request, key auth.Key) (string, error) {
	id := key.DefaultTenant()
	if values := r.Header.Values(wire.TenantHeader); len(values) > 0 {
		if id = values[0]; len(values) > 1 || !auth.ValidTenant(id) {
			return "", problem(http.StatusBadRequest, "invalid_tenant", "send one %s of 1 to 64 letters, digits, _ or -", wire.TenantHeader)
		}
	}
	if !key.Reaches(id) {
		return "", problem(http.StatusForbidden, "tenant_forbidden", "this key is not for tenant %s", id)
	}
	return id, nil
}

func (s *Server) write(w http.ResponseWriter, status int, contentType string, body any) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil {
		s.log.Warn("reply not sent", "request_id", w.Header().Get(requestIDHeader), "error", err)
	}
}
