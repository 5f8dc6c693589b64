package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	// reachTimeout is for connecting, and for listing tools, which opens no tenant.
	reachTimeout = 3 * time.Second
	// callTimeout is under CrewAI's 30 seconds, after which it would send the call again.
	callTimeout = 25 * time.Second
)

// Relay serves one client until it leaves, and passes each call on, once, to the server that
// locate names. It asks locate every time, so that a key replaced in a mount takes effect.
func Relay(ctx context.Context, transport sdk.Transport, locate func() (client.Config, error)) error {
	err := newServer(remote{locate, ctx}).Run(ctx, transport)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // the relay was asked to stop
	}
	return err
}

// remote has no state, so it starts at once and outlives any outage of the server.
type remote struct {
	locate func() (client.Config, error)
	// running is cancelled when the relay stops. That ends the calls under way, which the SDK would wait for.
	running context.Context
}

// allowedTools lists every tool if the server cannot be asked, since clients ask only once.
// A call of one then says what is wrong.
func (r remote) allowedTools(ctx context.Context) (names []string) {
	var list struct {
		Tools []struct {
			Name string `json:"name"`
		} `json:"tools"`
	}
	if r.send(ctx, reachTimeout, "tools/list", struct{}{}, &list) != nil {
		for _, t := range tools {
			names = append(names, t.name)
		}
	}
	for _, t := range list.Tools {
		names = append(names, t.Name)
	}
	return names
}

func (r remote) call(ctx context.Context, t tool, arguments []byte) *sdk.CallToolResult {
	if _, err := parseArguments(arguments); err != nil {
		return errorResult(err.Error())
	}
	parameters := struct {
		Name      string         `json:"name"`
		Arguments jsontext.Value `json:"arguments,omitempty"`
	}{t.name, arguments}
	var result sdk.CallToolResult
	err := r.send(ctx, callTimeout, "tools/call", parameters, &result)
	if err == nil && len(result.Content) == 0 {
		err = errors.New("the reply is not that of warm-server; check WARM_URL")
	}
	if err == nil {
		return &sdk.CallToolResult{Content: result.Content, IsError: result.IsError}
	}
	if errors.Is(err, errNoReply) && t.scope == auth.Write {
		return errorResult(err.Error() + "; the note may have been saved, and saving it again is safe")
	}
	return errorResult(err.Error())
}

var errNoReply = errors.New("no reply")

// send makes a connection of its own. One kept while a laptop slept might hang, and a save must not be retried.
func (r remote) send(ctx context.Context, timeout time.Duration, method string, parameters, result any) error {
	config, err := r.locate()
	if err != nil {
		return err
	}
	config.ConnectTimeout = reachTimeout
	server, err := client.New(config)
	if err != nil {
		return err
	}
	defer server.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(r.running, cancel)()
	var isConnected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { isConnected.Store(true) }}
	ctx = httptrace.WithClientTrace(ctx, trace)
	switch err := server.MCP(ctx, method, parameters, result); {
	case err == nil:
		return nil
	case client.Status(err) != 0:
		return fmt.Errorf("warm-server refused the call: %s", rewordProblem(err))
	case !isConnected.Load():
		return fmt.Errorf("cannot reach warm-server at %s: %w", config.URL, rootCause(err))
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w from warm-server at %s in %v", errNoReply, config.URL, timeout)
	default:
		return fmt.Errorf("%w from warm-server at %s: %w", errNoReply, config.URL, rootCause(err))
	}
}

// rewordProblem turns advice about HTTP headers and paths into advice about the relay's variables.
func rewordProblem(err error) string {
	switch problem, _ := errors.AsType[*wire.Problem](err); problem.Code {
	case "unauthorized":
		return "WARM_API_KEY is not a valid key; use the one that is now in the tenant's Secret"
	case "tenant_forbidden":
		return problem.Detail + "; name one of its tenants in WARM_TENANT_ID"
	case "not_found":
		return "it has no such route; leave /mcp and any other path off WARM_URL, or upgrade the server"
	default:
		return problem.Detail
	}
}

// rootCause drops the layers of an error that only repeat the address, or name a library.
func rootCause(err error) error {
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		return operation.Err
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
