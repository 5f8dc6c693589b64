package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

func problem(status int, code, format string, args ...any) *wire.Problem {
	detail := fmt.Sprintf(format, args...)
	return &wire.Problem{
		Type: "about:blank", Title: http.StatusText(status), Status: status, Code: code, Detail: detail,
		Summary: wire.ProblemSummary{Code: code, Message: detail},
	}
}

func problemOf(err error) *wire.Problem {
	if p, ok := errors.AsType[*wire.Problem](err); ok {
		return p
	}
	switch {
	case errors.Is(err, record.ErrInvalid):
		return problem(http.StatusUnprocessableEntity, "invalid_request", "%v", err)
	case errors.Is(err, record.ErrIncompatible):
		return problem(http.StatusConflict, "store_incompatible", "%v", err)
	case errors.Is(err, record.ErrDamaged):
		return problem(http.StatusInternalServerError, "store_damaged", "%v", err)
	case errors.Is(err, context.Canceled):
		return problem(http.StatusRequestTimeout, "request_timeout", "the client closed the request")
	default:
		// The cause may name paths and other tenants, so only the log gets it.
		return problem(http.StatusInternalServerError, "internal", "internal error; the server's log has the cause under this request id")
	}
}

func (s *Server) writeProblem(w http.ResponseWriter, requestID string, err error) {
	p := problemOf(err)
	p.RequestID, p.Instance = requestID, "urn:hms:request:"+requestID
	switch {
	case p.Status == http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case p.Status == http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	case p.Status == http.StatusInternalServerError, errors.Is(err, record.ErrIncompatible):
		s.log.Error("request failed", "request_id", requestID, "error", err)
	}
	s.write(w, p.Status, "application/problem+json", p)
}
