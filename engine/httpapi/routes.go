package httpapi

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/wire"
)

// What a route may ask for in place of a scope.
const (
	public   auth.Scope = "public"
	anyScope auth.Scope = "any"
)

type route struct {
	method, path string
	scope        auth.Scope
	handle       func(*Server, call) (any, error)
}

var routes = []route{
	{http.MethodGet, "/healthz", public, (*Server).health},
	{http.MethodGet, "/readyz", public, (*Server).readiness},
	{http.MethodGet, "/openapi.json", public, (*Server).openAPI},
	{http.MethodGet, "/api/v1/info", anyScope, (*Server).serverInfo},
	{http.MethodGet, "/api/v1/stats", auth.Read, (*Server).stats},
	{http.MethodPost, "/api/v1/index/maintain", auth.Write, (*Server).maintain},
	{http.MethodPost, "/api/v1/query", auth.Read, (*Server).query},
	{http.MethodGet, "/api/v1/documents", auth.Read, (*Server).listAll},
	{http.MethodPost, "/api/v1/documents", auth.Write, (*Server).putOne},
	{http.MethodPost, "/api/v1/documents/batch", auth.Write, (*Server).putBatch},
	{http.MethodPost, "/api/v1/documents/list", auth.Read, (*Server).listSelected},
	{http.MethodPost, "/api/v1/documents/delete", auth.Write, (*Server).deleteSelected},
	{http.MethodDelete, "/api/v1/documents/{id}", auth.Write, (*Server).deleteOne},
	{http.MethodGet, "/api/v1/documents/{id}/chunks/{index}", auth.Read, (*Server).chunk},
}

//go:embed openapi.json
var openAPIDocument []byte

// findRoute returns the request's route and sets its path values, or else returns the
// methods that its path allows. http.ServeMux would not do: it redirects ids like "..".
func findRoute(r *http.Request) (found *route, allowed []string) {
	// EscapedPath alone would turn %2F back into a slash in a path that is not fully escaped.
	segments := strings.Split(cmp.Or(r.URL.RawPath, r.URL.EscapedPath()), "/")
	for i := range routes {
		values, matches := routes[i].match(segments)
		if !matches {
			continue
		}
		if routes[i].method != r.Method {
			allowed = append(allowed, routes[i].method)
			continue
		}
		for name, value := range values {
			r.SetPathValue(name, value)
		}
		return &routes[i], nil
	}
	return nil, allowed
}

func (r route) match(segments []string) (map[string]string, bool) {
	pattern := strings.Split(r.path, "/")
	if len(pattern) != len(segments) {
		return nil, false
	}
	values := map[string]string{}
	for i, want := range pattern {
		segment, err := url.PathUnescape(segments[i])
		switch name := strings.Trim(want, "{}"); {
		case err != nil:
			return nil, false
		case name != want:
			values[name] = segment
		case segment != want:
			return nil, false
		}
	}
	return values, true
}

func (*Server) health(call) (any, error) { return wire.Health{Status: "ok"}, nil }

func (s *Server) readiness(call) (any, error) {
	if reason := s.notReady.Load(); reason != nil {
		return nil, problem(http.StatusServiceUnavailable, "not_ready", "%s", *reason)
	}
	return wire.Health{Status: "ready"}, nil
}

func (*Server) openAPI(call) (any, error) { return json.RawMessage(openAPIDocument), nil }

func (s *Server) serverInfo(c call) (any, error) {
	info := s.info
	if c.key.Grants(auth.Admin) && c.key.ReachesAll() {
		info.KeysDigest = s.keys.Digest()
	}
	return info, nil
}
