package httpapi

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"log/slog"
	"net/http"
	"regexp"
	"time"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/wire"
)

var requestIDPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// requestID returns the client's id for the request if it is safe to log, and otherwise a random one.
func requestID(r *http.Request) string {
	if id := r.Header.Get(wire.RequestIDHeader); requestIDPattern.MatchString(id) {
		return id
	}
	random := make([]byte, 8)
	rand.Read(random)
	return hex.EncodeToString(random)
}

// A logEntry is what the log and the metrics may say of a request.
type logEntry struct {
	requestID, method string
	// route is the route's pattern. The request's own path can hold a document's id.
	route           string
	tenantID, keyID string
	// isPolled is for probes and scrapes, which would flood the log.
	isPolled bool
}

func newLogEntry(requestID, method string, route *route, who caller) logEntry {
	entry := logEntry{
		requestID: requestID, method: knownMethod(method), route: "unmatched",
		tenantID: who.tenantID, keyID: who.key.ID,
	}
	if route != nil {
		entry.route = route.path
		entry.isPolled = route.scope == public || route.scope == auth.Metrics
	}
	return entry
}

// knownMethod keeps a client from making up values for a metric's label.
func knownMethod(method string) string {
	switch method {
	case get, post, put, del, http.MethodHead, http.MethodPatch, http.MethodOptions:
		return method
	}
	return "other"
}

// A requestLog writes one line for each request.
type requestLog struct{ logger *slog.Logger }

func (l requestLog) write(ctx context.Context, entry logEntry, outcome reply.Outcome, elapsed time.Duration) {
	const maxAttributes = 9
	attributes := append(make([]slog.Attr, 0, maxAttributes),
		slog.String("request_id", entry.requestID),
		slog.String("method", entry.method),
		slog.String("route", entry.route),
		slog.Int("status", outcome.Status),
		slog.Float64("duration_ms", float64(elapsed.Microseconds())/1000),
	)
	if entry.tenantID != "" {
		attributes = append(attributes, slog.String("tenant", entry.tenantID))
	}
	if entry.keyID != "" {
		attributes = append(attributes, slog.String("key_id", entry.keyID))
	}
	if outcome.Code != "" {
		attributes = append(attributes, slog.String("code", outcome.Code))
	}
	level := slog.LevelInfo
	if outcome.Cause != nil {
		level = slog.LevelError
		attributes = append(attributes, slog.Any("error", outcome.Cause))
	} else if entry.isPolled && (outcome.Code == "" || outcome.Code == "not_ready") {
		level = slog.LevelDebug
	}
	l.logger.LogAttrs(ctx, level, "request", attributes...)
}
