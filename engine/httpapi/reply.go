package httpapi

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/wire"
)

// A handler returns a value to send as JSON, or one of these, a streamed, an *exchange or an http.Handler.
type (
	// cacheable is a reply with an ETag.
	cacheable struct{ reply any }
	// inBase64 is a reply whose vectors are in base64.
	inBase64 struct{ reply any }
)

var replyOptions = json.JoinOptions(wire.StoredMetadata, json.Deterministic(true))

// An outcome is how a call ended. Its cause is set if the log should have one.
type outcome struct {
	status int
	code   string
	cause  error
}

func (c *call) send(reply any, err error) outcome {
	// A client that stops reading must not keep the reply's memory.
	_ = http.NewResponseController(c.response).SetWriteDeadline(time.Now().Add(2 * c.BodyTimeout))
	if c.connections.isAwaited.Load() || c.isStopping.Load() {
		c.response.Header().Set("Connection", "close")
	}
	if err != nil {
		return c.sendProblem(err)
	}
	header, options := c.response.Header(), replyOptions
	switch kind := reply.(type) {
	case streamed:
		return outcome(kind)
	case *exchange:
		return kind.answer()
	case http.Handler:
		kind.ServeHTTP(c.response, c.Request)
		return outcome{status: http.StatusOK}
	case inBase64:
		reply, options = kind.reply, json.JoinOptions(options, wire.Base64Vectors)
	case cacheable:
		if reply = kind.reply; c.isCached(reply) {
			c.response.WriteHeader(http.StatusNotModified)
			return outcome{status: http.StatusNotModified}
		}
	}
	header.Set("Content-Type", "application/json")
	return outcome{status: http.StatusOK, cause: c.writeJSON(reply, options)}
}

// shortReply is the most that is gathered before any is sent. A connection's share of memory covers it.
const shortReply = 32 << 10

var replyBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, shortReply) }}

// writeJSON sends a short reply with its length. In chunks, it would cost both ends more system calls.
func (c *call) writeJSON(reply any, options json.Options) error {
	buffer := replyBuffers.Get().(*bufio.Writer)
	defer replyBuffers.Put(buffer)
	defer buffer.Reset(nil)
	buffer.Reset(c.response)
	if err := marshalReply(buffer, reply, options); err != nil {
		return err
	}
	// If the buffer has overflowed, the headers have gone, and this has no effect.
	c.response.Header().Set("Content-Length", strconv.Itoa(buffer.Buffered()))
	return buffer.Flush()
}

// isCached sets the reply's ETag, and reports whether the client has it.
func (c *call) isCached(reply any) bool {
	digest := sha256.New()
	err := json.MarshalWrite(digest, reply, replyOptions)
	tag := fmt.Sprintf(`"%x"`, digest.Sum(nil)[:16])
	c.response.Header().Set("ETag", "W/"+tag)
	c.response.Header().Set("Cache-Control", "no-cache")
	known := strings.Join(c.Header.Values("If-None-Match"), ",")
	return err == nil && (known == "*" || strings.Contains(known, tag))
}

func (c *call) sendProblem(err error) outcome {
	p, isLogged := problemOf(err)
	p.RequestID, p.Instance = c.id, "urn:hms:request:"+c.id
	header := c.response.Header()
	switch {
	case p.Status == http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case p.Status == http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	case p.Code == "quota_exceeded":
		header.Set("Retry-After", "60")
	}
	if c.isBodyArriving() {
		header.Set("Connection", "close")
	}
	content, _ := json.Marshal(p, replyOptions) // strings and a number cannot fail
	header.Set("Content-Type", "application/problem+json")
	// With its length known, the client has the whole reply while the rest of the body is discarded.
	header.Set("Content-Length", strconv.Itoa(len(content)))
	c.response.WriteHeader(p.Status)
	_, _ = c.response.Write(content) // the client has gone, and the log has the status
	if !isLogged {
		err = nil
	}
	return outcome{status: p.Status, code: p.Code, cause: err}
}
