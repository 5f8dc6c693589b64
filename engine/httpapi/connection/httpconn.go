package connection

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
)

// maxHeaderLines keeps a request's headers within a connection's share of memory. net/http has no limit on their
// number, and a short one takes twenty times its size.
const maxHeaderLines = 200

const notTLSReply = "HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n"

var errTooManyHeaders = errors.New("the request has too many headers")

// An httpConn is what net/http reads and writes: a Conn, or TLS over one. net/http never reads it twice at once.
type httpConn struct {
	net.Conn
	conn *Conn
	log  *slog.Logger
	// unsecured is set until the TLS handshake has been tried.
	unsecured   *tls.Conn
	headerLines int
}

func newHTTPConn(c *Conn, config Config) *httpConn {
	if config.TLS == nil {
		return &httpConn{Conn: c, conn: c}
	}
	secured := tls.Server(c, config.TLS)
	return &httpConn{Conn: secured, conn: c, log: config.Log, unsecured: secured}
}

func (h *httpConn) Read(into []byte) (int, error) {
	if h.unsecured != nil && !h.shakeHands() {
		return 0, io.EOF
	}
	phase := h.conn.currentPhase()
	// net/http fills a buffer with all its other reads.
	isWatch := len(into) == 1
	h.conn.isWatched.Store(isWatch)
	switch {
	case isWatch:
	case phase == answered:
		h.conn.enter(draining)
	case phase == arriving || phase == idle:
		return h.readHeaders(into)
	}
	return h.Conn.Read(into)
}

// readHeaders need not find where the headers end. If net/http asks for more, all that came before was headers.
func (h *httpConn) readHeaders(into []byte) (int, error) {
	if h.headerLines > maxHeaderLines {
		return 0, errTooManyHeaders
	}
	n, err := h.Conn.Read(into)
	h.headerLines += bytes.Count(into[:n], []byte{'\n'})
	return n, err
}

// shakeHands does what net/http would for a *tls.Conn, but logs nothing of a client that only left or stalled.
func (h *httpConn) shakeHands() bool {
	err := h.unsecured.Handshake()
	h.unsecured = nil
	if err == nil {
		return true
	}
	if notTLS, ok := errors.AsType[tls.RecordHeaderError](err); ok && notTLS.Conn != nil {
		_, _ = io.WriteString(h.conn, notTLSReply)
	}
	failure, isNetwork := errors.AsType[*net.OpError](err)
	hasLeft := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		(isNetwork && (failure.Op == "read" || failure.Op == "write"))
	if !hasLeft {
		h.log.Warn("a TLS handshake failed", "client", h.conn.host(), "error", err)
	}
	return false
}

func (h *httpConn) awaitRequest() {
	h.headerLines = 0
	h.conn.enter(idle)
}

// CloseWrite is called by net/http after the reply to a request that it will not read to its end.
// It then pauses before it closes the connection.
func (h *httpConn) CloseWrite() error {
	h.conn.enter(draining)
	if secured, ok := h.Conn.(*tls.Conn); ok {
		return secured.CloseWrite()
	}
	if plain, ok := h.conn.Conn.(interface{ CloseWrite() error }); ok {
		return plain.CloseWrite()
	}
	return nil
}
