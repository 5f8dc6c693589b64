// Package reply sends the answer to a request: JSON, an error, or a file.
package reply

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Cacheable marks a value that is sent with an ETag, or as 304 if the client has it already.
type Cacheable struct{ Value any }

// Base64 marks a value whose vectors are sent in base64.
type Base64 struct{ Value any }

// Outcome is how a request ended, for the log and the metrics.
type Outcome struct {
	Status int
	// Code is the error's code, if there was an error.
	Code string
	// Cause is set if the log should have the error itself.
	Cause error
	// IsAborted means that the reply failed after its status was sent, so the connection must be cut.
	IsAborted bool
}

// WithoutClient is the outcome of a request whose client has gone. Work that is stopped midway can fail in any way,
// which is no fault of the server's. A fault that the engine has recognised is still reported.
func (o Outcome) WithoutClient() Outcome {
	switch o.Code {
	case "internal", "server_busy", "database_unavailable":
	case "":
		if o.Cause == nil {
			return o
		}
	default:
		return o
	}
	stopped, _ := problem.From(context.Canceled)
	return Outcome{Status: stopped.Status, Code: stopped.Code, IsAborted: o.IsAborted}
}

// Policy is what the server decides about a reply.
type Policy struct {
	// Timeout is for the client to read a reply, or one piece of a Download.
	Timeout time.Duration
	// ShouldClose reports whether a reply should close its connection.
	ShouldClose func() bool
}

// Writer sends the one reply to a request.
type Writer struct {
	response http.ResponseWriter
	request  *http.Request
	body     *input.Stream
	policy   Policy
}

// NewWriter takes a response whose request id header has been set.
func NewWriter(response http.ResponseWriter, request *http.Request, body *input.Stream, policy Policy) *Writer {
	return &Writer{response: response, request: request, body: body, policy: policy}
}

// For returns a writer for the same request with another context.
func (w *Writer) For(request *http.Request) *Writer {
	return NewWriter(w.response, request, w.body, w.policy)
}

// Header returns the reply's headers.
func (w *Writer) Header() http.Header { return w.response.Header() }

// RequestID names the request, to the client and in the log.
func (w *Writer) RequestID() string { return w.Header().Get(wire.RequestIDHeader) }

var jsonOptions = json.JoinOptions(wire.StoredMetadata, json.Deterministic(true))

// Send takes what a handler returns. It sends the error if there is one, and otherwise the value as JSON.
func (w *Writer) Send(value any, err error) Outcome {
	if err != nil {
		return w.SendError(err)
	}
	w.begin()
	options := jsonOptions
	switch marked := value.(type) {
	case Base64:
		value = marked.Value
		options = json.JoinOptions(options, wire.Base64Vectors)
	case Cacheable:
		value = marked.Value
		if isCached := w.setETag(value); isCached {
			w.response.WriteHeader(http.StatusNotModified)
			return Outcome{Status: http.StatusNotModified}
		}
	}
	return Outcome{Status: http.StatusOK, Cause: w.writeJSON(value, options)}
}

// SendError sends an error in the form of RFC 9457.
func (w *Writer) SendError(err error) Outcome {
	w.begin()
	p, cause := problem.From(err)
	p.RequestID = w.RequestID()
	p.Instance = "urn:hms:request:" + p.RequestID
	header := w.Header()
	switch {
	case p.Status == http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case p.Status == http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	case p.Code == "quota_exceeded":
		header.Set("Retry-After", "60")
	}
	if w.body.IsArriving() {
		header.Set("Connection", "close")
	}
	content, _ := json.Marshal(p, jsonOptions) // strings and a number cannot fail
	header.Set("Content-Type", "application/problem+json")
	// With its length known, the client has the whole reply while the rest of its body is discarded.
	header.Set("Content-Length", strconv.Itoa(len(content)))
	w.response.WriteHeader(p.Status)
	_, _ = w.response.Write(content) // this fails only if the client has gone
	return Outcome{Status: p.Status, Code: p.Code, Cause: cause}
}

// Delegate lets a library's handler write the reply.
func (w *Writer) Delegate(serve func(http.ResponseWriter)) Outcome {
	w.begin()
	recorder := &statusRecorder{ResponseWriter: w.response, status: http.StatusOK}
	serve(recorder)
	return Outcome{Status: recorder.status}
}

// SendFile sends what write writes. If write fails before its first byte, the client gets an ordinary error.
func (w *Writer) SendFile(write func(*Download) error) Outcome {
	download := &Download{response: w.response, timeout: w.policy.Timeout}
	err := write(download)
	if err == nil {
		return Outcome{Status: http.StatusOK}
	}
	if !download.isStarted {
		return w.SendError(err)
	}
	p, cause := problem.From(err)
	return Outcome{Status: p.Status, Code: p.Code, Cause: cause, IsAborted: true}
}

func (w *Writer) begin() {
	// A client that stops reading must not keep the reply's memory.
	_ = http.NewResponseController(w.response).SetWriteDeadline(time.Now().Add(w.policy.Timeout))
	if w.policy.ShouldClose() {
		w.Header().Set("Connection", "close")
	}
}

// BufferBytes is the most of a reply that is gathered before any is sent. A connection's share of memory covers it.
const BufferBytes = 32 << 10

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, BufferBytes) }}

// writeJSON sends a short reply with its length. Chunks would cost both ends more system calls.
func (w *Writer) writeJSON(value any, options json.Options) error {
	w.Header().Set("Content-Type", "application/json")
	buffer := buffers.Get().(*bufio.Writer)
	defer buffers.Put(buffer)
	defer buffer.Reset(nil)
	to := &struct{ io.Writer }{fair.Writer(w.request.Context(), w.response)}
	buffer.Reset(to)
	if err := marshal(buffer, value, options); err != nil {
		return err
	}
	// If the buffer has overflowed, the headers have been sent, and this has no effect.
	w.Header().Set("Content-Length", strconv.Itoa(buffer.Buffered()))
	// Nothing follows the last piece, so it need not wait for another turn.
	fair.Pause(w.request.Context())
	to.Writer = w.response
	return buffer.Flush()
}

// setETag also reports whether the client has this version of the reply.
func (w *Writer) setETag(value any) (isCached bool) {
	digest := sha256.New()
	err := json.MarshalWrite(digest, value, jsonOptions)
	tag := fmt.Sprintf(`"%x"`, digest.Sum(nil)[:16])
	w.Header().Set("ETag", "W/"+tag)
	w.Header().Set("Cache-Control", "no-cache")
	known := strings.Join(w.request.Header.Values("If-None-Match"), ",")
	return err == nil && (known == "*" || strings.Contains(known, tag))
}

type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (r *statusRecorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r *statusRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
