// Package input reads what a request sends: its parameters, and its body.
//
// A body passes through three layers. Stream is the bytes on the connection, with their deadline. Body waits
// for the tenant's turn and for memory, and then stops at the first byte past a limit. The Decode functions
// turn a Body into one of the types of package wire.
package input

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
)

// smallBody is about what a connection's own buffers take. net/http discards an unread body of this size by itself.
const smallBody = 32 << 10

// Stream follows how much of a request's body has arrived. Every request has one, even if its body is never read.
type Stream struct {
	request  *http.Request
	response http.ResponseWriter
	timeout  time.Duration
	deadline time.Time

	isStarted, isExhausted bool
}

// NewStream starts the time that the client has to send its body.
func NewStream(response http.ResponseWriter, request *http.Request, timeout time.Duration) *Stream {
	s := &Stream{request: request, response: response, timeout: timeout}
	s.resetDeadline()
	return s
}

func (s *Stream) resetDeadline() { s.setDeadline(time.Now().Add(s.timeout)) }

// setDeadline must not be called once the body has ended, because a read deadline would then cancel the request.
func (s *Stream) setDeadline(deadline time.Time) {
	s.deadline = deadline
	if s.request.ContentLength != 0 {
		_ = http.NewResponseController(s.response).SetReadDeadline(deadline)
	}
}

// excuseWait keeps the server's own wait from counting against the client. A refusal needs that too, for Drain.
func (s *Stream) excuseWait(since time.Time) {
	if waited := time.Since(since); waited >= time.Millisecond && !s.isExhausted {
		s.setDeadline(s.deadline.Add(waited))
	}
}

// interruptOn makes a read fail when ctx ends. The function that it returns must be called after the read.
func (s *Stream) interruptOn(ctx context.Context) (wasInterrupted func() bool) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		_ = http.NewResponseController(s.response).SetReadDeadline(time.Now())
	})
	return func() bool {
		if stop() {
			return false
		}
		<-interrupted
		return true
	}
}

// IsArriving reports whether more of the body may be unread than net/http will discard.
func (s *Stream) IsArriving() bool {
	length := s.request.ContentLength
	return !s.isExhausted && (length < 0 || length > smallBody)
}

// Drain discards the rest of the body once the reply has been sent. Closing the connection instead would reset it,
// and a client that is still sending would never see its reply. The read deadline bounds the wait.
func (s *Stream) Drain() {
	awaitsContinue := s.request.Header.Get("Expect") != "" && !s.isStarted
	if s.IsArriving() && !awaitsContinue {
		_ = http.NewResponseController(s.response).Flush()
		_, _ = io.Copy(io.Discard, s.request.Body)
	}
}

// An upload is a body of any size. It may take any time, as long as it keeps moving and its key stays valid.
type upload struct {
	ctx         context.Context
	stream      *Stream
	reauthorize func() error
}

func (u upload) Read(into []byte) (int, error) {
	s := u.stream
	if s.isExhausted {
		return 0, io.EOF
	}
	if err := u.reauthorize(); err != nil {
		return 0, err
	}
	s.isStarted = true
	s.resetDeadline()
	wasInterrupted := s.interruptOn(u.ctx)
	n, err := s.request.Body.Read(into)
	if wasInterrupted() {
		s.resetDeadline() // for Drain
		return n, context.Cause(u.ctx)
	}
	s.isExhausted = errors.Is(err, io.EOF)
	if err != nil && !s.isExhausted {
		return n, readProblem(err)
	}
	return n, err
}

func readProblem(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return problem.Timeout("the body took too long to arrive")
	}
	return problem.New(http.StatusBadRequest, "invalid_body", "the body was cut short")
}
