package input

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/httpapi/throttle"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// How many times its size a body can take once it is decoded.
const (
	documentExpansion = 3
	requestExpansion  = 8
)

// LargestRequest is the most bytes of a body with no documents, if one body may reserve this much. Such a body
// is held whole while it arrives, so it must fit in a tenant's share.
func LargestRequest(reservation int64) int64 { return min(wire.MaxRequestBytes, reservation/2) }

// Limits are the bounds on a body that the server's flags set. Package wire has the fixed ones.
type Limits struct {
	MaxBytes  int64
	MaxBatch  int
	Dimension int
}

// Body reads one request's body under its tenant's memory budget. It can be read once, and reserves nothing until then.
type Body struct {
	stream   *Stream
	limits   Limits
	throttle *throttle.Tenant
	isWrite  bool

	reader limitedReader
	memory *budget.Reservation
	// inFlight is the size that the tenant's BodyLimiter has admitted, if it was asked.
	inFlight int64
}

// NewBody returns the body of a request that writes, or of one that reads. The caller must call Release.
func NewBody(stream *Stream, limits Limits, tenant *throttle.Tenant, isWrite bool) *Body {
	return &Body{stream: stream, limits: limits, throttle: tenant, isWrite: isWrite}
}

// Release gives back what reading the body has reserved. Call it once the reply has been sent.
func (b *Body) Release() {
	if b.memory != nil {
		b.memory.Release()
	}
	if b.inFlight > 0 {
		b.limiter().Release(b.inFlight)
	}
}

// ReadAll returns a body that holds no documents, without decoding it.
func (b *Body) ReadAll(ctx context.Context) ([]byte, error) {
	if err := b.open(ctx, b.limits.MaxBytes, requestExpansion); err != nil {
		return nil, err
	}
	return b.readWhole()
}

// readWhole takes a buffer of the body's size, where a decoder would double one again and again.
// The buffer starts no larger than the reservation.
func (b *Body) readWhole() ([]byte, error) {
	size := min(max(b.stream.request.ContentLength, 0), b.memory.Bytes())
	content := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := content.ReadFrom(&b.reader)
	return content.Bytes(), err
}

// Upload returns the body with no limit on its size, for a caller that holds only a part at a time.
// Each read first calls reauthorize, and stops waiting when ctx ends.
func (b *Body) Upload(ctx context.Context, reauthorize func() error) io.Reader {
	return fair.Reader(ctx, upload{ctx: ctx, stream: b.stream, reauthorize: reauthorize})
}

// Digest identifies a request that has an Idempotency-Key, by its method, its path and as much of the body as was read.
// Stores keep it, so its form must not change.
func (b *Body) Digest() []byte {
	request := b.stream.request
	identity := fmt.Appendf(nil, "%s %q ", request.Method, request.URL.Path)
	if b.reader.digest != nil {
		identity = b.reader.digest.Sum(identity)
	}
	sum := sha256.Sum256(identity)
	return sum[:]
}

// open waits until there is memory for the body, which takes expansion times its size once it is decoded.
func (b *Body) open(ctx context.Context, maxBytes, expansion int64) error {
	request := b.stream.request
	if request.ContentLength > maxBytes {
		return bodyTooLarge(maxBytes)
	}
	b.memory = b.throttle.RequestMemory.Reservation()
	b.reader = limitedReader{source: request.Body, stream: b.stream, maxBytes: maxBytes, checkItem: b.checkRequestSize}
	if request.Header.Get(wire.IdempotencyKeyHeader) != "" {
		b.reader.digest = sha256.New()
	}

	// A small body, or the start of a large one, is read before anything is reserved. So a client that stalls
	// there holds nothing that others need.
	b.stream.isStarted = true
	size, headBytes := request.ContentLength, min(request.ContentLength, smallBody)
	if size < 0 {
		size, headBytes = maxBytes, smallBody+1
	}
	head := bytes.NewBuffer(make([]byte, 0, min(max(request.ContentLength, 0), smallBody)+bytes.MinRead))
	if _, err := head.ReadFrom(io.LimitReader(request.Body, headBytes)); err != nil {
		return readProblem(err)
	}
	if request.ContentLength > smallBody || head.Len() > smallBody {
		b.reader.source = io.MultiReader(head, request.Body)
		return b.admitLarge(ctx, size, expansion)
	}
	b.reader.source = head
	b.stream.isExhausted = true
	if err := fair.Yield(ctx); err != nil {
		return err
	}
	return b.memory.Estimate(ctx, expansion*int64(head.Len()))
}

// admitLarge waits for the tenant's turn to send a large body, and then for memory.
func (b *Body) admitLarge(ctx context.Context, size, expansion int64) error {
	b.reader.source = fair.Reader(ctx, b.reader.source)
	defer b.stream.excuseWait(time.Now())
	if err := b.limiter().Acquire(ctx, size); err != nil {
		return err
	}
	b.inFlight = size
	return b.memory.Estimate(ctx, expansion*size)
}

func (b *Body) cover(ctx context.Context, bytes int64) error {
	defer b.stream.excuseWait(time.Now())
	return b.memory.Cover(ctx, bytes)
}

func (b *Body) limiter() throttle.BodyLimiter {
	if b.isWrite {
		return b.throttle.WriteBodies
	}
	return b.throttle.ReadBodies
}

// openDocuments is open for a body that is a document, or holds some.
func (b *Body) openDocuments(ctx context.Context) error {
	if err := b.open(ctx, b.limits.MaxBytes, documentExpansion); err != nil {
		return err
	}
	b.reader.checkItem = func(bytes int64) error { return b.coverDocument(ctx, bytes) }
	return nil
}

// coverDocument reserves memory for the JSON of one document, since the decoder holds a text whole, with its escapes.
func (b *Body) coverDocument(ctx context.Context, bytes int64) error {
	if bytes > wire.MaxItemBytes {
		const detail = "a document is over the limit of %d bytes of JSON; its text may have %d bytes"
		return problem.TooLarge(detail, wire.MaxItemBytes, record.MaxTextBytes)
	}
	if largest := b.memory.Largest(); bytes > largest {
		return problem.TooLarge("this server's memory limit allows %d bytes of JSON for one document; "+
			"send less text or fewer escapes, or raise the limit", largest)
	}
	return b.cover(ctx, bytes)
}

// coverBatch reserves memory for all the documents that have been decoded so far.
func (b *Body) coverBatch(ctx context.Context, bytes int64) error {
	if largest := b.memory.Largest(); bytes > largest {
		const detail = "this server's memory limit allows %d bytes of documents in a batch; send smaller ones"
		return problem.TooLarge(detail, largest)
	}
	return b.cover(ctx, bytes)
}

func (b *Body) checkRequestSize(bytes int64) error {
	if bytes > wire.MaxRequestBytes {
		const detail = "a request without documents is over the limit of %d bytes of JSON"
		return problem.TooLarge(detail, wire.MaxRequestBytes)
	}
	if largest := LargestRequest(b.memory.Largest()); bytes > largest {
		return problem.TooLarge("this server's memory limit allows %d bytes of JSON in a request without documents; "+
			"send a shorter filter, or raise the limit", largest)
	}
	return nil
}
