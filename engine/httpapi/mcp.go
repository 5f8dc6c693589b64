package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/notes"
)

// mcpExpansion is high because the SDK reads a body twice, and copies it as it decodes each layer.
const mcpExpansion = 16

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
	if err := c.openBody(mcpExpansion); err != nil {
		return nil, err
	}
	message, err := io.ReadAll(&c.body)
	if err != nil {
		return nil, err
	} else if jsontext.Value(message).Kind() != '{' {
		// The calls of a batch would run together, on the memory that was lent for one.
		return nil, invalidJSON("the body must be one JSON-RPC message, and not a batch")
	}
	return &exchange{call: c, message: message}, nil
}

// An exchange is an MCP message that has been read, and how its answer went.
type exchange struct {
	call    *call
	message []byte
	outcome outcome
}

func (e *exchange) answer() outcome {
	request := e.call.WithContext(e.call.Context())
	request.Body, e.outcome.status = io.NopCloser(bytes.NewReader(e.message)), http.StatusOK
	e.call.tools.Serve(statusRecorder{e.call.response, &e.outcome.status}, request, e)
	return e.outcome
}

func (e *exchange) Grants(scope auth.Scope) bool { return e.call.key.Grants(scope) }

func (e *exchange) UseNotes(scope auth.Scope, work func(context.Context, notes.Book) error) error {
	c, err := e.call, lacksScope(scope)
	if e.Grants(scope) {
		if err = c.checkRate(); err == nil {
			err = work(c.Context(), c.book())
		}
	}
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

type statusRecorder struct {
	http.ResponseWriter
	status *int
}

func (r statusRecorder) WriteHeader(status int) {
	*r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r statusRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
