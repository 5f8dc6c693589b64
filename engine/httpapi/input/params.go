package input

import (
	"net/http"
	"net/url"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
)

// Params gives a request's path and query parameters, and the headers that say who makes it. It gives nothing else.
type Params struct{ request *http.Request }

// NewParams returns the parameters of a request that has been routed.
func NewParams(request *http.Request) Params { return Params{request} }

// Path returns the segment that matched {name} in the route's path.
func (p Params) Path(name string) string { return p.request.PathValue(name) }

// Query parses the query string. Unlike URL.Query it refuses a bad one: dropping a cursor would restart a listing.
func (p Params) Query() (url.Values, error) {
	values, err := url.ParseQuery(p.request.URL.RawQuery)
	if err != nil {
		return nil, problem.Invalid("the query string must be percent-encoded")
	}
	return values, nil
}
