package mcp

import (
	"context"
	"net/http"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/notes"
)

// Caller is the sender of one HTTP request, whose key has been accepted.
type Caller interface {
	Grants(auth.Scope) bool
	// UseNotes runs work on the notes of the caller's tenant, if its key has the scope. The
	// error is worded for the caller.
	UseNotes(scope auth.Scope, work func(context.Context, notes.Service) error) error
}

// Handler is a stateless server for MCP's streamable HTTP. It checks no credentials.
type Handler struct{ streamable http.Handler }

// NewHandler returns a handler.
func NewHandler() Handler {
	server := newServer(local{})
	options := &sdk.StreamableHTTPOptions{
		Stateless: true, JSONResponse: true,
		// A mesh or a port-forward arrives on loopback under the Service's name, which the SDK takes for DNS
		// rebinding. A rebound web page has no key, and under --no-auth the server checks Host itself.
		DisableLocalhostProtection: true,
	}
	return Handler{sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, options)}
}

type callerKey struct{}

// Serve answers a request that holds one message.
func (h Handler) Serve(w http.ResponseWriter, r *http.Request, caller Caller) {
	h.streamable.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
}

// local runs the tools in this process. A tool is given only the notes of its caller's tenant.
type local struct{}

func callerOf(ctx context.Context) Caller { return ctx.Value(callerKey{}).(Caller) }

func (local) allowedTools(ctx context.Context) (names []string) {
	for _, t := range tools {
		if callerOf(ctx).Grants(t.scope) {
			names = append(names, t.name)
		}
	}
	return names
}

func (local) call(ctx context.Context, t tool, raw []byte) *sdk.CallToolResult {
	var text string
	err := callerOf(ctx).UseNotes(t.scope, func(ctx context.Context, service notes.Service) (err error) {
		text, err = t.call(ctx, service, raw)
		return err
	})
	if err != nil {
		return errorResult(err.Error())
	}
	return textResult(text)
}
