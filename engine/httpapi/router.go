package httpapi

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
)

// A router finds a request's route. http.ServeMux would not do, because it redirects ids such as "..".
type router []route

// find returns the request's route and sets its path values. If there is none, it returns the path's methods.
func (routes router) find(r *http.Request) (found *route, allowed []string) {
	const maxSegments = 8
	// EscapedPath alone would turn %2F back into a slash in a path that is not fully escaped.
	path := cmp.Or(r.URL.RawPath, r.URL.EscapedPath())
	if strings.HasPrefix(path, memoryAPIPrefix) {
		return &memoryAPI, nil
	}
	segments := make([]string, 0, maxSegments)
	for escaped := range strings.SplitSeq(path, "/") {
		segment, err := url.PathUnescape(escaped)
		if err != nil || len(segments) == maxSegments {
			return nil, nil
		}
		segments = append(segments, segment)
	}
	for i := range routes {
		candidate := &routes[i]
		if !matchPath(candidate.path, segments, func(string, string) {}) {
			continue
		}
		if candidate.method == r.Method || (candidate.method == get && r.Method == http.MethodHead) {
			matchPath(candidate.path, segments, r.SetPathValue)
			return candidate, nil
		}
		allowed = append(allowed, candidate.method)
	}
	return nil, allowed
}

// matchPath reports whether segments fit a route's path. It calls bind for each {name} in the path.
func matchPath(pattern string, segments []string, bind func(name, value string)) bool {
	if strings.Count(pattern, "/")+1 != len(segments) {
		return false
	}
	for _, segment := range segments {
		want, rest, _ := strings.Cut(pattern, "/")
		if strings.HasPrefix(want, "{") {
			bind(strings.Trim(want, "{}"), segment)
		} else if segment != want {
			return false
		}
		pattern = rest
	}
	return true
}

// noRoute is the error for a request that matches no route. It sets Allow if the path has other methods.
func noRoute(allowed []string, header http.Header) error {
	if allowed == nil {
		return problem.NotFound("no such route; see /openapi.json")
	}
	methods := strings.Join(allowed, ", ")
	header.Set("Allow", methods)
	return problem.New(http.StatusMethodNotAllowed, "method_not_allowed", "this route takes %s", methods)
}
