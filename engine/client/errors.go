package client

import (
	"errors"
	"net/url"

	"crewmemory.dev/warm-operator/engine/wire"
)

// ErrCannotMerge means that the server lacks wire.CapabilityMerge. It has been sent nothing.
var ErrCannotMerge = errors.New("the server is too old to merge; upgrade it, or replace the tenant's records")

// Status returns the HTTP status with which the server refused a call, or 0 for any other error.
func Status(err error) int {
	if problem, ok := errors.AsType[*wire.Problem](err); ok {
		return problem.Status
	}
	return 0
}

// IsRateLimited reports whether a call was over the tenant's rate or its share of connections, and so had no effect.
func IsRateLimited(err error) bool { return hasCode(err, "rate_limited") }

// IsDataLost reports whether a call was refused because the tenant should have a store, and has none.
func IsDataLost(err error) bool { return hasCode(err, wire.CodeDataLost) }

// IsRunNotFound reports whether a call was refused because the tenant knows no run of that id.
func IsRunNotFound(err error) bool { return hasCode(err, wire.CodeRunNotFound) }

// IsRouteNotFound reports whether one of the calls in history.go reached a server that is too old to have it.
func IsRouteNotFound(err error) bool { return hasCode(err, "not_found") }

func hasCode(err error, code string) bool {
	problem, ok := errors.AsType[*wire.Problem](err)
	return ok && problem.Code == code
}

// WithoutURL drops the request's URL from an error. With Config.Dial, that is not where the request went.
func WithoutURL(err error) error {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	}
	return err
}
