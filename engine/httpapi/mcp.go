package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	// maxMessageBytes is twice the largest note, with every byte escaped.
	maxMessageBytes = 1 << 20
	// messageExpansion is high because the SDK reads a body twice, and copies it as it decodes each layer.
	messageExpansion = 16
)

// forTools leaves the scope and the rate to each call of a tool. A client shakes hands before
// every call, and understands a tool's error better than HTTP's.
func (c *call) forTools() error {
	if !c.key.Grants(auth.Read) && !c.key.Grants(auth.Write) {
		return lacksScope(auth.Read)
	}
	// MCP requires this check of every server.
	if new(http.CrossOriginProtection).Check(c.Request) != nil {
		return problem(http.StatusForbidden, "forbidden", "a web page of another origin may not use /mcp")
	}
	return c.enterTenant()
}

func (c *call) mcp() (any, error) {
	if err := c.openBodyUpTo(min(c.MaxBodyBytes, maxMessageBytes), messageExpansion); err != nil {
		return nil, err
	}
	message, err := io.ReadAll(&c.body)
	if err != nil {
		return nil, err
	}
	return &exchange{call: c, message: message}, checkMessage(message)
}

// checkMessage refuses what would take more memory than was lent: a batch, whose calls
// would run together, or a great many values, which the SDK decodes at many times their size.
func checkMessage(message []byte) error {
	// Bad text in the arguments is left for the tool to refuse.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(message), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	if decoder.PeekKind() != '{' {
		return invalidJSON("the body must be one JSON-RPC message, and not a batch")
	}
	for range wire.MaxMembers {
		if _, err := decoder.ReadToken(); err == io.EOF { //nolint:errorlint // a wrapped one is a message that was cut short
			return nil
		} else if err != nil {
			return decodingProblem(err)
		}
	}
	return tooLarge("the message has more than the limit of %d JSON tokens", wire.MaxMembers)
}

// An exchange is an MCP message that has been read, and how its answer went.
type exchange struct {
	call    *call
	message []byte
	outcome outcome
}

// answer returns only once the tool has, even if the client has gone, so the call's loans outlast it.
func (e *exchange) answer() outcome {
	request := e.call.WithContext(e.call.Context())
	request.Body, e.outcome.status = io.NopCloser(bytes.NewReader(e.message)), http.StatusOK
	e.call.tools.Serve(statusRecorder{e.call.response, &e.outcome.status}, request, e)
	return e.outcome
}

func (e *exchange) Grants(scope auth.Scope) bool { return e.call.key.Grants(scope) }

func (e *exchange) UseNotes(scope auth.Scope, work func(context.Context, notes.Service) error) error {
	c := e.call
	err := recovered(func() error {
		if !e.Grants(scope) {
			return lacksScope(scope)
		} else if err := c.checkRate(); err != nil {
			return err
		}
		return work(c.Context(), c.book())
	})
	if err == nil {
		return nil
	}
	p, isLogged := problemOf(err)
	if e.outcome.code = p.Code; isLogged {
		e.outcome.cause = err
		return fmt.Errorf("%s (request %s)", p.Detail, c.id)
	}
	return errors.New(p.Detail)
}

// recovered is for the SDK's goroutines, where a panic would end the server and not just its request.
func recovered(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}

type statusRecorder struct {
	http.ResponseWriter
	status *int
}

func (r statusRecorder) WriteHeader(status int) {
	*r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r statusRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
