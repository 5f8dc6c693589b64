package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/mcp"
	"crewmemory.dev/warm-operator/engine/notes"
)

// mcpEndpoint leaves the checks of scope and rate to each call of a tool. A client shakes hands before every
// call, which must not use up its rate, and it understands a tool's error better than an HTTP status.
func mcpEndpoint(gate *tenantGate, tools mcp.Handler) endpoint {
	return gate.endpoint(tenantForMCP, func(x exchange, a *admission) reply.Outcome {
		ctx := x.request.Context()
		message, err := input.ReadMessage(ctx, a.request.Body)
		if err != nil {
			return x.reply.SendError(err)
		}
		service := a.request.Notes()
		if service.Options, err = a.request.WriteOptions(); err != nil {
			return x.reply.SendError(err)
		}
		request := x.request.WithContext(ctx)
		request.Body = io.NopCloser(bytes.NewReader(message))
		header := x.reply.Header()
		caller := &toolCaller{
			ctx:       ctx,
			requestID: x.reply.RequestID(),
			key:       x.caller.key,
			notes:     service,
			checkRate: func() error { return a.checkRate(header) },
			noteWrite: a.noteWrite,
		}
		// Serve returns only once the tool has, even if the client has gone. So the admission outlasts the tool.
		outcome := x.reply.Delegate(func(w http.ResponseWriter) { tools.Serve(w, request, caller) })
		outcome.Code = caller.errorCode
		outcome.Cause = caller.errorCause
		return outcome
	})
}

// A toolCaller is the mcp.Caller of one request. It reaches only the notes of the request's tenant.
type toolCaller struct {
	ctx       context.Context
	requestID string
	key       auth.Key
	notes     notes.Service
	checkRate func() error
	noteWrite func(result error)

	// A tool's error is sent with status 200, so the log and the metrics get it from here.
	errorCode  string
	errorCause error
}

func (c *toolCaller) Grants(scope auth.Scope) bool { return c.key.Grants(scope) }

func (c *toolCaller) UseNotes(scope auth.Scope, work func(context.Context, notes.Service) error) error {
	err := catchPanic(func() error {
		if err := checkScope(c.key, scope); err != nil {
			return err
		}
		if err := c.checkRate(); err != nil {
			return err
		}
		return work(c.ctx, c.notes)
	})
	if err == nil {
		return nil
	}
	if scope == auth.Write {
		c.noteWrite(err)
	}
	p, cause := problem.From(err)
	c.errorCode = p.Code
	c.errorCause = cause
	if cause != nil {
		return fmt.Errorf("%s (request %s)", p.Detail, c.requestID)
	}
	return errors.New(p.Detail)
}

// catchPanic is for the SDK's goroutines, where a panic would end the server and not just its request.
func catchPanic(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}
