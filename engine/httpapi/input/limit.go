package input

import (
	"bytes"
	"errors"
	"hash"
	"io"
	"net/http"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/wire"
)

// ReadStep bounds how far the decoder reads ahead, and so how far past a limit a body is read.
const ReadStep = 32 << 10

// A limitedReader fails at the first read that passes a limit, so that a decoder never holds more.
// Some limits are for each item: one document, or a whole request that has no documents.
type limitedReader struct {
	source   io.Reader
	stream   *Stream
	maxBytes int64
	// checkItem refuses an item whose JSON has grown to this size, or waits for the memory that it needs.
	checkItem func(bytes int64) error
	// digest is set if the request has an Idempotency-Key.
	digest hash.Hash

	totalBytes, itemBytes int64
	structure             structureScanner
	// failure is kept because the decoder wraps it in errors of its own.
	failure error
}

// startItem gives the next document its own allowance.
func (r *limitedReader) startItem() {
	r.itemBytes = 0
	r.structure.members = 0
}

func (r *limitedReader) Read(into []byte) (int, error) {
	n, err := r.source.Read(into[:min(len(into), ReadStep)])
	r.totalBytes += int64(n)
	r.itemBytes += int64(n)
	r.structure.scan(into[:n])
	r.failure = r.check(err)
	if r.failure != nil {
		return 0, r.failure
	}
	if r.digest != nil {
		r.digest.Write(into[:n])
	}
	return n, err
}

// check follows each read, and is given that read's error.
func (r *limitedReader) check(readErr error) error {
	switch {
	case r.failure != nil:
		return r.failure
	case r.totalBytes > r.maxBytes:
		return bodyTooLarge(r.maxBytes)
	case r.structure.members > wire.MaxMembers:
		// To find repeats, the decoder keeps every name, at many times its size.
		const detail = "a document, or a request without documents, has more than the limit of %d object members"
		return problem.TooLarge(detail, wire.MaxMembers)
	case r.structure.maxDepth > wire.MaxNesting:
		const detail = "the body is nested deeper than the limit of %d"
		return problem.New(http.StatusBadRequest, "nesting_too_deep", detail, wire.MaxNesting)
	case errors.Is(readErr, io.EOF):
		r.stream.isExhausted = true
	case readErr != nil:
		return readProblem(readErr)
	}
	return r.checkItem(r.itemBytes)
}

func bodyTooLarge(maxBytes int64) error {
	return problem.TooLarge("the body is over the limit of %d bytes", maxBytes)
}

// A structureScanner counts the object members and the nesting of JSON that arrives in pieces. It validates nothing.
type structureScanner struct {
	members         int64
	depth, maxDepth int
	inString        bool
	// afterEscape means that the last piece ended in a string, with a backslash that escapes the next byte.
	afterEscape bool
}

func (s *structureScanner) scan(data []byte) {
	for len(data) > 0 {
		if s.inString {
			data = s.skipPastQuote(data)
			continue
		}
		switch data[0] {
		case '"':
			s.inString = true
		case ':':
			s.members++
		case '{', '[':
			s.depth++
			s.maxDepth = max(s.maxDepth, s.depth)
		case '}', ']':
			s.depth--
		}
		data = data[1:]
	}
}

// skipPastQuote returns what follows the next quote in a string. The string ends there unless the quote is escaped.
// Most of a body is base64, and this crosses it many bytes at a time.
func (s *structureScanner) skipPastQuote(data []byte) []byte {
	text, rest, hasQuote := bytes.Cut(data, []byte{'"'})
	backslashes := len(text) - len(bytes.TrimRight(text, `\`))
	if backslashes == len(text) && s.afterEscape {
		backslashes++
	}
	isEscaped := backslashes%2 == 1
	s.inString = isEscaped || !hasQuote
	s.afterEscape = isEscaped && !hasQuote
	return rest
}
