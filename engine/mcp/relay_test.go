package mcp

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func saveThroughRelay(t *testing.T, locate func() (client.Config, error)) string {
	near, far := sdk.NewInMemoryTransports()
	ended := make(chan error)
	go func() { ended <- Relay(t.Context(), far, locate) }()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil)
	enginetest.Must(t, err)
	save := &sdk.CallToolParams{Name: "save_memory", Arguments: map[string]any{"text": "a"}}
	result, err := session.CallTool(t.Context(), save)
	enginetest.Must(t, errors.Join(err, session.Close(), <-ended))
	if !result.IsError {
		t.Errorf("%+v is no error", result)
	}
	return result.Content[0].(*sdk.TextContent).Text
}

func TestTheRelaySendsOnceAndNamesWhatWentWrong(t *testing.T) {
	answer := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}
	}
	abort := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	starting := answer(503, `{"status":503,"code":"not_ready","detail":"starting\u001b[2K"}`)
	const unsure = "; the note may have been saved, and saving it again is safe"
	for want, handler := range map[string]http.HandlerFunc{
		"refused the call: WARM_API_KEY is not a valid key": answer(401, `{"status":401,"code":"unauthorized"}`),
		"leave /mcp and any other path off WARM_URL":        answer(404, `{"status":404,"code":"not_found"}`),
		"refused the call: starting [2K":                    starting,
		"307 Temporary Redirect" + unsure:                   answer(307, ""),
		"502 Bad Gateway" + unsure:                          answer(502, "<html>"),
		"the reply is not that of warm-server":              answer(200, `{"result":{}}`),
		"EOF" + unsure:                                      abort,
	} {
		var requests atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			_, _ = io.Copy(io.Discard, r.Body)
			handler(w, r)
		}))
		got := saveThroughRelay(t, func() (client.Config, error) { return client.Config{URL: server.URL}, nil })
		server.Close()
		if !strings.Contains(got, want) || requests.Load() != 1 {
			t.Errorf("got %q after %d requests, want %q", got, requests.Load(), want)
		}
	}
}

func TestStoppingTheRelayEndsACallUnderWay(t *testing.T) {
	running, stop := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		stop()
		<-r.Context().Done()
	}))
	defer server.Close()
	relay := remote{func() (client.Config, error) { return client.Config{URL: server.URL}, nil }, running}
	if err := relay.send(t.Context(), callTimeout, "ping", nil, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestTheRelaySendsNothingToAServerThatItDoesNotTrust(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a request arrived")
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	got := saveThroughRelay(t, func() (client.Config, error) { return client.Config{URL: server.URL}, nil })
	if !strings.HasPrefix(got, "cannot reach warm-server at "+server.URL+": tls: failed to verify certificate") ||
		strings.Contains(got, "saved") {
		t.Errorf("got %q", got)
	}
}
