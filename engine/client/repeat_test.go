package client

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"crewmemory.dev/warm-operator/engine/wire"
)

// closesKeptConnections answers the first request of each connection, and closes the connection at the second.
// To the client that is an idle connection that was closed just as it was used.
func closesKeptConnections(t *testing.T) (c *Client, dropped *atomic.Int64) {
	type usedKey struct{}
	dropped = new(atomic.Int64)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(usedKey{}).(*atomic.Bool).Swap(true) {
			dropped.Add(1)
			panic(http.ErrAbortHandler)
		}
		if r.Header.Values(wire.IdempotencyKeyHeader) != nil {
			t.Error("an Idempotency-Key was sent")
		}
		_, _ = io.WriteString(w, `{"result": {}}`)
	}))
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, usedKey{}, new(atomic.Bool))
	}
	server.Start()
	t.Cleanup(server.Close)
	c, err := New(Config{URL: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c, dropped
}

func TestACallOutlivesAKeptConnectionAndIsRepeatedOnlyIfThatIsSafe(t *testing.T) {
	ctx := t.Context()
	errorOf := func(_ any, err error) error { return err }
	for name, call := range map[string]struct {
		isRepeatable bool
		make         func(*Client) error
	}{
		"usage":   {true, func(c *Client) error { return errorOf(c.Usage(ctx)) }},
		"query":   {true, func(c *Client) error { return errorOf(c.Query(ctx, wire.Query{})) }},
		"count":   {true, func(c *Client) error { return errorOf(c.Count(ctx, wire.Selection{})) }},
		"put":     {true, func(c *Client) error { return c.Put(ctx) }},
		"MCP":     {true, func(c *Client) error { return c.MCP(ctx, "tools/list", nil, &struct{}{}) }},
		"delete":  {false, func(c *Client) error { return errorOf(c.Delete(ctx, wire.Selection{})) }},
		"restore": {false, func(c *Client) error { return errorOf(c.RestoreReplaced(ctx, "s")) }},
		"erase":   {false, func(c *Client) error { return c.EraseTenant(ctx, "t", "") }},
		"import":  {false, func(c *Client) error { return errorOf(c.Import(ctx, http.NoBody, true)) }},
	} {
		c, dropped := closesKeptConnections(t)
		for range 3 {
			if err := call.make(c); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		if wasRepeated := dropped.Load() > 0; wasRepeated != call.isRepeatable {
			t.Errorf("%s was sent again %d times", name, dropped.Load())
		}
	}
}
