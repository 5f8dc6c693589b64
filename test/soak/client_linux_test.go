//go:build privileged

package soak

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// retryLimit is how long a call is sent again while its outcome is unknown.
const retryLimit = 2 * recoveryBound

type object = map[string]any

// A call is a request, and the place for its reply.
type call struct {
	// route is like "POST /api/v1/query".
	route       string
	kind        access
	body, reply any
	// idempotencyKey is set by client.do.
	idempotencyKey string
}

// A client calls the engine as one tenant, and reports each error that no cause explains.
type client struct {
	tenant string
	server *server
	causes *causes
	report *report
}

// do reports whether a call succeeded. As the Python package does, it sends the call again after a broken
// connection or a 503. So a write for which it returns false has been refused, unless the run is over.
func (c client) do(ctx context.Context, request call) bool {
	if request.kind != reads {
		request.idempotencyKey = rand.Text()
	}
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		sent := time.Now()
		err := c.try(ctx, request)
		if ctx.Err() != nil {
			return false
		}
		c.report.count("requests")
		c.report.noteTime("reply", time.Since(sent))
		if err == nil {
			return true
		}
		c.account(request.route, sent, request.kind, err)
		if refusal, ok := errors.AsType[*wire.Problem](err); ok && refusal.Status != http.StatusServiceUnavailable {
			return false
		}
		if time.Since(began) > retryLimit {
			c.report.abort(fmt.Errorf("%s had no outcome in %v: %w", request.route, retryLimit, err))
		}
	}
}

// account counts an error under its cause, or fails the run.
func (c client) account(name string, sent time.Time, kind access, err error) {
	if cause := c.causes.explanation(sent, kind, err); cause != "" {
		c.report.count("errors explained by " + string(cause))
		return
	}
	code := "no reply"
	if refusal, ok := errors.AsType[*wire.Problem](err); ok {
		code = refusal.Code
	}
	c.fail(fmt.Sprintf("%s got %s, with %q under way", name, code, c.causes.since(sent)), "%v", err)
}

func (c client) fail(kind, format string, args ...any) {
	c.report.fail(kind, c.tenant+": "+fmt.Sprintf(format, args...))
}

// try sends a call once. A refusal is a *wire.Problem.
func (c client) try(ctx context.Context, request call) error {
	ctx, cancel := context.WithTimeout(ctx, recoveryBound)
	defer cancel()
	body, err := c.open(ctx, request)
	if err != nil {
		return err
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	if err != nil || request.reply == nil {
		return err
	}
	if err := json.Unmarshal(content, request.reply); err != nil {
		return &wire.Problem{Code: "an unreadable reply", Detail: err.Error()}
	}
	if tool, ok := request.reply.(*toolReply); ok {
		return tool.err()
	}
	return nil
}

// open returns the body of a successful reply.
func (c client) open(ctx context.Context, request call) (io.ReadCloser, error) {
	var content bytes.Buffer
	if request.body != nil {
		if err := json.MarshalWrite(&content, request.body, wire.Base64Vectors); err != nil {
			return nil, err
		}
	}
	method, path, _ := strings.Cut(request.route, " ")
	outgoing, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, &content)
	if err != nil {
		return nil, err
	}
	outgoing.Header = http.Header{
		"Authorization": {"Bearer " + c.server.tokens[c.tenant]},
		"Content-Type":  {"application/json"},
		"Accept":        {"application/json, text/event-stream"},
		// With no value, this is not sent. It lets Go send a request again if an idle connection has just been closed.
		wire.IdempotencyKeyHeader: strings.Fields(request.idempotencyKey),
	}
	response, err := c.server.http.Do(outgoing)
	if err != nil {
		return nil, err
	}
	if response.Header.Get(wire.ReplayedHeader) != "" {
		c.report.count("retries of writes that had taken effect")
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	detail, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	refusal := &wire.Problem{Status: response.StatusCode, Code: response.Status, Detail: string(detail)}
	_ = json.Unmarshal(detail, refusal) // what is not a problem is kept whole
	return nil, refusal
}

// callTool calls an MCP tool, and returns its text.
func (c client) callTool(ctx context.Context, kind access, name string, arguments object) (text string, ok bool) {
	var reply toolReply
	message := object{
		"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": object{"name": name, "arguments": arguments},
	}
	if !c.do(ctx, call{route: "POST " + wire.MCPPath, kind: kind, body: message, reply: &reply}) {
		return "", false
	}
	return reply.Result.Content[0].Text, true
}

type toolReply struct {
	Result struct {
		Content []struct {
			Text string `json:"text"`
		} `json:"content"`
		IsError bool `json:"isError"`
	} `json:"result"`
}

// err gives a tool's failure the form of the HTTP API's. A tool's has no code.
func (r *toolReply) err() error {
	if len(r.Result.Content) == 0 {
		return &wire.Problem{Code: "an empty result"}
	}
	if !r.Result.IsError {
		return nil
	}
	refusal := &wire.Problem{Code: "a tool's error", Detail: r.Result.Content[0].Text}
	if strings.Contains(refusal.Detail, record.ErrDiskFull.Error()) {
		refusal.Code = "disk_full"
	}
	return refusal
}
