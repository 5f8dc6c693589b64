package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestMCPTakesOneMessageFromAKeyOfTheTenant(t *testing.T) {
	a, save := newAPIWithNotes(t, "p").overMCP(), toolCall("save_memory", `{"project": "p", "text": "refused"}`)
	a.gives(postMCP, " \n"+ping, pong)
	a.as("").overMCP().refuses(postMCP, save, 401, "unauthorized", "")
	a.as(otherKey, "acme").overMCP().refuses(postMCP, save, 403, "tenant_forbidden", "acme")
	a.as(otherKey).toolGives("get_observations", `{"ids": [1]}`, "No selected observations found.")
	a.as("master", "acme").toolGives("search", `{}`, `Found 1 result(s) matching "" (1 obs, 0 sessions, 0 prompts)`)
	for _, route := range []string{"GET /mcp", "DELETE /mcp"} {
		a.refuses(route, "", 405, "method_not_allowed", "takes POST")
	}
	for _, body := range []string{"[" + save + "]", " [" + save + "," + ping + "]", ""} {
		a.refuses(postMCP, body, 400, "invalid_json", "not a batch")
	}
	a.with("Origin", "https://page.example").refuses(postMCP, save, 403, "forbidden", "another origin")
	a.with("Sec-Fetch-Site", "cross-site").refuses(postMCP, save, 403, "forbidden", "another origin")
	a.with("Origin", "http://example.com").gives(postMCP, ping, pong) // httptest's own host
	a.lists("", "[1] then null of 1")
}

func TestAKeyIsOfferedOnlyTheToolsThatItMayCall(t *testing.T) {
	const listTools = `{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`
	a := newAPI(t)
	for key, want := range map[string]string{
		acmeKey: "get_observations save_memory search timeline", readKey: "get_observations search timeline",
		writeKey: "save_memory",
	} {
		var names []string
		for _, tool := range a.as(key).result(listTools).Tools {
			names = append(names, tool.Name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: got %s, want %s", auth.TokenID(key), got, want)
		}
	}
	a.as(metricsKey).overMCP().refuses(postMCP, listTools, 403, "forbidden", "lacks the read scope")
	a.as(readKey).toolGives("save_memory", `{"project": "p", "text": "refused"}`,
		"error: this key lacks the write scope")
	a.as(writeKey).saves("p", "kept", 1)
	for _, tool := range []string{"search", "timeline", "get_observations"} {
		a.as(writeKey).toolGives(tool, `{"anchor": 1, "ids": [1]}`, "error: this key lacks the read scope")
	}
}

// A mesh or a port-forward arrives so, and the SDK refuses it by default.
func TestMCPOverLoopbackTakesAnyHostOnlyWithAKey(t *testing.T) {
	for noAuth, want := range map[bool]int{false: 200, true: 403} {
		a := newAPI(t, func(c *Config) { c.NoAuth = noAuth }).overMCP()
		listener := httptest.NewServer(a.server)
		t.Cleanup(listener.Close)
		request, err := http.NewRequest(http.MethodPost, listener.URL+wire.MCPPath, strings.NewReader(ping))
		enginetest.Must(t, err)
		request.Host, request.Header = "memory.crews.svc:8443", a.header
		reply, err := listener.Client().Do(request)
		enginetest.Must(t, err)
		body, err := io.ReadAll(reply.Body)
		enginetest.Must(t, cmp.Or(err, reply.Body.Close()))
		if reply.StatusCode != want {
			t.Errorf("NoAuth %v: got %d %s", noAuth, reply.StatusCode, body)
		}
	}
}

func TestOnlyCallsOfToolsCountAgainstTheRate(t *testing.T) {
	a := newAPI(t)
	a.setQuota(auth.Quota{RequestsPerSecond: 1e-4})
	shakeHands := func() {
		a.result(`{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}`)
		reply := a.overMCP().send(postMCP, `{"jsonrpc": "2.0", "method": "notifications/initialized"}`)
		if reply.Code != http.StatusAccepted {
			t.Errorf("got %d %s", reply.Code, reply.Body)
		}
		a.result(`{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`)
		a.result(ping)
	}
	shakeHands()
	a.saves("p", "kept", 1)
	shakeHands()
	a.toolGives("save_memory", `{"project": "p", "text": "refused"}`,
		"error: the tenant's limit is 0.0001 requests a second")
	a.toolGives("search", `{}`, "error: the tenant's limit is 0.0001 requests a second")
	a.refuses(allNotes, "", 429, "rate_limited", "0.0001")
	a.as(otherKey).saves("p", "kept", 1)
	a.counted(`warm_rate_limited_total 3`)
	a.setQuota(auth.Quota{})
	a.lists("", "[1] then null of 1")
}

func TestTheLogHasHowMCPWentAndNothingOfANote(t *testing.T) {
	var log bytes.Buffer
	a := newAPI(t, func(c *Config) {
		c.Log = slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	}).overMCP()
	save := toolCall("save_memory",
		`{"project": "secret", "title": "secret", "text": "secret", "metadata": {"platformSource": "secret"}}`)
	a.send(postMCP, save)
	a.send(postMCP, toolCall("search", `{"query": "secret", "project": "secret"}`))
	a.send(postMCP, toolCall("save_memory", `{"secret": "secret"}`))
	a.as(readKey).overMCP().send(postMCP, save)
	a.with("Content-Type", "text/plain").send(postMCP, save)
	a.with("Accept", "text/html").send(postMCP, save)
	a.send(postMCP, `{"secret": secret}`)
	a.send(allNotes+"?project=secret", "")
	a.send(allNotes+"/secret", "")
	a.send(removeNotes, `{"projects": ["secret"]}`)
	a.counted(`warm_http_errors_total{code="invalid_request"} 2`, `warm_http_errors_total{code="forbidden"} 1`,
		`warm_http_requests_total{method="POST",route="/mcp",status="200"} 4`,
		`warm_http_requests_total{method="POST",route="/mcp",status="400"} 2`,
		`warm_http_requests_total{method="POST",route="/mcp",status="415"} 1`)
	// The tenants log from goroutines of their own.
	a.tenants.Close()

	var got []string
	for line := range strings.Lines(log.String()) {
		var entry struct {
			Level, Route, Tenant, Code string
			Status                     int
		}
		enginetest.Must(t, json.Unmarshal([]byte(line), &entry))
		if entry.Route != "" && entry.Tenant == "acme" {
			got = append(got, strings.TrimSpace(fmt.Sprintln(entry.Level, entry.Route, entry.Status, entry.Code)))
		}
	}
	want := []string{
		"INFO /mcp 200", "INFO /mcp 200", "INFO /mcp 200 invalid_request", "INFO /mcp 200 forbidden", "INFO /mcp 415",
		"INFO /mcp 400", "INFO /mcp 400 invalid_json",
		"INFO /api/v1/notes 200", "INFO /api/v1/notes/{note} 422 invalid_request", "INFO /api/v1/notes/delete 200",
	}
	if !slices.Equal(got, want) || strings.Contains(log.String(), "secret") {
		t.Errorf("got %q\nwant %q\n%s", got, want, &log)
	}
}

func TestAMessageIsBoundedAboveTheLargestNote(t *testing.T) {
	a := newAPI(t).overMCP()
	metadata := `{"a":[` + strings.Repeat("[],", notes.MaxMetadataBytes/3-4) + `[]]}`
	text := strings.Repeat(`\u0061`, record.MaxNoteTextBytes)
	largest := `{"project": "p", "title": "t", "text": "` + text + `", "metadata": ` + metadata + `}`
	a.toolGives("save_memory", largest, "Saved memory #1: t. Project: p.")
	a.refuses(postMCP, toolCall("search", `{"query": "`+strings.Repeat("a", input.MaxMessageBytes)+`"}`),
		413, "payload_too_large", "1048576 bytes")
	a.refuses(postMCP, toolCall("search", `{"a": [`+strings.Repeat("1,", wire.MaxMembers)+`1]}`),
		413, "payload_too_large", "32768 JSON tokens")
	a.refuses(postMCP, strings.TrimSuffix(ping, "}"), 400, "invalid_json", "")
}

func TestAToolsPanicIsAnError(t *testing.T) {
	err := catchPanic(func() error { panic("broken") })
	if err == nil || !strings.HasPrefix(err.Error(), "panic: broken") {
		t.Errorf("got %v", err)
	}
}
