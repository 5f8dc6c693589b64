package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

// failsOnLog fails the test for each error that is logged.
type failsOnLog struct{ t *testing.T }

func (f failsOnLog) Write(line []byte) (int, error) {
	if !strings.Contains(string(line), "msg=audit") {
		f.t.Errorf("logged: %s", line)
	}
	return len(line), nil
}

// abandon sends a request whose client leaves after a while.
func (a api) abandon(route, body string, after time.Duration) *httptest.ResponseRecorder {
	ctx, cancel := context.WithCancel(a.t.Context())
	defer time.AfterFunc(after, cancel).Stop()
	method, path, _ := strings.Cut(route, " ")
	request := httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body))
	request.Header = a.header.Clone()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	reply := httptest.NewRecorder()
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // as net/http does
			panic(cause)
		}
	}()
	a.server.ServeHTTP(reply, request)
	return reply
}

func TestAnAbandonedRequestIsNoServerErrorAndWritesAllOrNothing(t *testing.T) {
	const size = 40
	a := newAPI(t, func(c *Config) {
		c.Log = slog.New(slog.NewTextHandler(failsOnLog{t}, &slog.HandlerOptions{Level: slog.LevelError}))
	})
	// The delays double, so that on any machine some clients leave before, during and after the work.
	for round := range 18 {
		after := time.Microsecond << round
		documents := make([]string, size)
		for i := range documents {
			documents[i] = fmt.Sprintf(`{"id": "%d-%d", "vector": [1, 0], "metadata": {"round": %[1]d}}`, round, i)
		}
		written := a.abandon(batch, "["+strings.Join(documents, ",")+"]", after)
		var stored wire.Counted
		counted := a.body(count, fmt.Sprintf(`{"filter": {"round": %d}}`, round))
		enginetest.Must(t, json.Unmarshal([]byte(counted), &stored))
		if stored.Count != size && (stored.Count != 0 || written.Code == http.StatusOK) {
			t.Errorf("a batch of %d got %d, and stored %d", size, written.Code, stored.Count)
		}
		a.abandon(query, `{"query_vector": [1, 0]}`, after)
		a.abandon(patch, fmt.Sprintf(`{"all": true, "set": {"seen": %d}}`, round), after)
		a.abandon("GET /api/v1/export", "", after)
		a.abandon("POST /mcp", fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call",
			"params": {"name": "save_memory", "arguments": {"project": "p", "text": "note %d"}}}`, round), after)
	}
	failures := regexp.MustCompile(`status="5..".*|code="internal".*`)
	if counted := failures.FindAllString(a.as("master").body("GET /metrics", ""), -1); counted != nil {
		t.Errorf("counted as the server's errors: %q", counted)
	}
}
