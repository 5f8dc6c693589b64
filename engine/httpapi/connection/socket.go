package connection

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxUnsentBytes bounds what the kernel holds for a client that does not read. By default it would hold megabytes
// for each, which count against a container's memory.
const maxUnsentBytes = 64 << 10

// A socket is a TCP or Unix connection, with what only the kernel knows of it.
type socket struct {
	net.Conn
	raw syscall.RawConn
}

func newSocket(conn net.Conn) (socket, error) {
	withDescriptor, ok := conn.(syscall.Conn)
	if !ok {
		return socket{}, fmt.Errorf("a %T is not a socket", conn)
	}
	raw, err := withDescriptor.SyscallConn()
	if err != nil {
		return socket{}, err
	}
	err = raw.Control(func(fd uintptr) {
		// A Unix socket has no such option, and its buffer is small already.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsentBytes)
	})
	return socket{conn, raw}, err
}

// host is the client's address without its port. It is empty on a Unix socket.
func (s socket) host() string {
	if address, ok := s.RemoteAddr().(*net.TCPAddr); ok {
		return address.IP.String()
	}
	return ""
}

func (s socket) isReadable() bool { return s.poll(unix.POLLIN) }

// hasHungUp is true once the client has closed its end, even if some of what it sent is unread.
func (s socket) hasHungUp() bool { return s.poll(pollHangUp) }

// poll does not wait. It also returns true if the connection has failed.
func (s socket) poll(events int16) bool {
	request := []unix.PollFd{{Events: events}}
	err := s.raw.Control(func(fd uintptr) {
		request[0].Fd = int32(fd) //nolint:gosec // a descriptor is a C int
		_, _ = unix.Poll(request, 0)
	})
	return err != nil || request[0].Revents != 0
}

// awaitOpening waits until hasOpening, or until the read deadline.
func (s socket) awaitOpening(isTLS bool) error {
	return s.raw.Read(func(uintptr) bool { return s.hasOpening(isTLS) })
}

// interrupt makes awaitOpening fail.
func (s socket) interrupt() { _ = s.SetReadDeadline(epoch) }

// peekBuffers keeps the buffer off the stack of each goroutine that waits.
var peekBuffers = sync.Pool{New: func() any { return new([4 << 10]byte) }}

// hasOpening reports whether the client has sent enough for the server to act on, or has left. It consumes nothing.
func (s socket) hasOpening(isTLS bool) bool {
	buffer := peekBuffers.Get().(*[4 << 10]byte)
	defer peekBuffers.Put(buffer)
	n := 0
	_ = s.raw.Control(func(fd uintptr) { n, _, _ = unix.Recvfrom(int(fd), buffer[:], unix.MSG_PEEK) })
	return n == len(buffer) || (n > 0 && isWholeOpening(buffer[:n], isTLS)) || s.hasHungUp()
}

// isWholeOpening reports whether data has the first record of a TLS handshake, or the headers of a request.
// It is also true for the wrong one of the two, which the server refuses at once.
func isWholeOpening(data []byte, isTLS bool) bool {
	const handshakeRecord, recordHeaderBytes = 22, 5
	if (data[0] == handshakeRecord) != isTLS {
		return true
	}
	if isTLS {
		return len(data) >= recordHeaderBytes && len(data)-recordHeaderBytes >= int(binary.BigEndian.Uint16(data[3:]))
	}
	return bytes.Contains(data, []byte("\n\r\n")) || bytes.Contains(data, []byte("\n\n"))
}
