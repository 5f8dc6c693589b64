package httpapi

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	// tinyBody is about what a connection's own buffers take. A body this small is read
	// before anything is borrowed, so that a stalled client holds nothing that others need.
	tinyBody = 32 << 10
	// readStep bounds how far the decoder reads ahead, which is how exactly an item's size is known.
	readStep = 32 << 10
)

// A body is a reader that stops at the first byte past a limit, so that a decoder never holds more.
type body struct {
	source io.Reader
	limit  int64
	// checkItem refuses an item whose JSON has grown to this size, or waits for the memory that it needs.
	checkItem func(bytes int64) error
	// digest is set if the request has an Idempotency-Key.
	digest hash.Hash
	loan   *budget.Reservation

	total, item, members   int64
	depth, deepest         int
	inString, afterEscape  bool
	isStarted, isExhausted bool
	// failure is kept because the decoder wraps it in its own errors.
	failure error
}

// startItem gives the next document its own allowance.
func (b *body) startItem() { b.item, b.members = 0, 0 }

func (b *body) Read(into []byte) (int, error) {
	n, err := b.source.Read(into[:min(len(into), readStep)])
	b.total, b.item = b.total+int64(n), b.item+int64(n)
	b.scan(into[:n])
	switch {
	case b.total > b.limit:
		b.failure = bodyTooLarge(b.limit)
	case b.members > wire.MaxMembers:
		// The decoder keeps every name, to find repeats, at many times its size.
		b.failure = tooLarge("a document, or a request without documents, has more than the limit of %d object members", wire.MaxMembers)
	case b.deepest > wire.MaxNesting:
		b.failure = problem(http.StatusBadRequest, "nesting_too_deep", "the body is nested deeper than the limit of %d", wire.MaxNesting)
	case errors.Is(err, io.EOF):
		b.isExhausted = true
	case err != nil:
		b.failure = readProblem(err)
	}
	if b.failure == nil {
		b.failure = b.checkItem(b.item)
	}
	if b.failure != nil {
		return 0, b.failure
	}
	if b.digest != nil {
		b.digest.Write(into[:n])
	}
	return n, err
}

// scan follows the structure of the JSON, as far as the limits need it.
func (b *body) scan(data []byte) {
	for len(data) > 0 {
		if b.inString {
			data = b.passQuote(data)
			continue
		}
		switch data[0] {
		case '"':
			b.inString = true
		case ':':
			b.members++
		case '{', '[':
			b.depth++
			b.deepest = max(b.deepest, b.depth)
		case '}', ']':
			b.depth--
		}
		data = data[1:]
	}
}

// passQuote returns what follows the next quote in a string, which ends there unless the quote is escaped.
// Most of a body is base64, and this crosses it many bytes at a time.
func (b *body) passQuote(data []byte) []byte {
	text, rest, hasQuote := bytes.Cut(data, []byte{'"'})
	backslashes := len(text) - len(bytes.TrimRight(text, `\`))
	if backslashes == len(text) && b.afterEscape {
		backslashes++
	}
	isEscaped := backslashes%2 == 1
	b.inString, b.afterEscape = isEscaped || !hasQuote, isEscaped && !hasQuote
	return rest
}

func checkRequestJSON(bytes int64) error {
	if bytes > wire.MaxRequestBytes {
		return tooLarge("a request without documents is over the limit of %d bytes of JSON", wire.MaxRequestBytes)
	}
	return nil
}

// checkDocumentJSON holds a document to the loan, since the decoder keeps a text whole, with its escapes.
func (c *call) checkDocumentJSON(bytes int64) error {
	switch largest := c.body.loan.Largest(); {
	case bytes > wire.MaxItemBytes:
		return tooLarge("a document is over the limit of %d bytes of JSON; its text may have %d bytes", wire.MaxItemBytes, record.MaxTextBytes)
	case bytes > largest:
		return tooLarge("this server's memory limit allows %d bytes of JSON for one document; send less text or fewer escapes, or raise the limit", largest)
	}
	return c.body.loan.Cover(c.Context(), bytes)
}

func bodyTooLarge(limit int64) error {
	return tooLarge("the body is over the limit of %d bytes", limit)
}

func readProblem(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return problem(http.StatusRequestTimeout, "request_timeout", "the body took too long to arrive")
	}
	return problem(http.StatusBadRequest, "invalid_body", "the body was cut short")
}

// startBodyClock must not be called once the body has ended: a deadline would then cancel the request.
func (c *call) startBodyClock() {
	if c.ContentLength != 0 {
		_ = http.NewResponseController(c.response).SetReadDeadline(time.Now().Add(c.BodyTimeout))
	}
}

// openBody waits until there is memory for the body, which takes expansion times its size once decoded.
func (c *call) openBody(expansion int64) error { return c.openBodyUpTo(c.MaxBodyBytes, expansion) }

func (c *call) openBodyUpTo(limit, expansion int64) error {
	size := c.ContentLength
	if size > limit {
		return bodyTooLarge(limit)
	}
	c.body = body{source: c.Body, limit: limit, checkItem: checkRequestJSON, loan: c.throttle.requests.Reservation()}
	c.releases = append(c.releases, c.body.loan.Release)
	if c.Header.Get(wire.IdempotencyKeyHeader) != "" {
		c.body.digest = sha256.New()
	}
	if size <= tinyBody {
		c.body.isStarted = true
		head := bytes.NewBuffer(make([]byte, 0, max(size, 0)+bytes.MinRead))
		if _, err := head.ReadFrom(io.LimitReader(c.Body, tinyBody+1)); err != nil {
			return readProblem(err)
		} else if head.Len() <= tinyBody {
			c.body.source, c.body.isExhausted = head, true
			return c.body.loan.Estimate(c.Context(), expansion*int64(head.Len()))
		}
		c.body.source, size = io.MultiReader(head, c.Body), limit
	}
	if err := c.enterBodyLane(size); err != nil {
		return err
	}
	if err := c.body.loan.Estimate(c.Context(), expansion*size); err != nil {
		return err
	}
	c.body.isStarted = true
	c.startBodyClock() // the wait was not the client's doing
	return nil
}

// digest identifies a request whose body, if the route takes one, has been read.
func (c *call) digest() []byte {
	identity := fmt.Appendf(nil, "%s %q ", c.Method, c.URL.Path)
	if c.body.digest != nil {
		identity = c.body.digest.Sum(identity)
	}
	sum := sha256.Sum256(identity)
	return sum[:]
}

// isBodyArriving reports whether more of the body may be unread than net/http will discard.
func (c *call) isBodyArriving() bool {
	return !c.body.isExhausted && (c.ContentLength < 0 || c.ContentLength > tinyBody)
}

// discardBody lets a client that is still sending get to its reply, where closing would reset it.
// The body's clock bounds the wait.
func (c *call) discardBody() {
	awaitsContinue := c.Header.Get("Expect") != "" && !c.body.isStarted
	if c.isBodyArriving() && !awaitsContinue {
		_ = http.NewResponseController(c.response).Flush()
		_, _ = io.Copy(io.Discard, c.Body)
	}
}
