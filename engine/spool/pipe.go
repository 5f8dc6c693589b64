package spool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/archive"
)

const (
	// spoolAfter is how long a writer waits for its reader, in all, before it uses a file.
	spoolAfter = 250 * time.Millisecond
	// retryInterval is how often a writer that is waiting looks for room, and asks whether it may go on waiting.
	retryInterval = 50 * time.Millisecond
	// pieceBytes bounds the memory that a pipe holds for a reader that has stalled. An export's usual write is
	// one piece, so that a failure comes between two frames, where the file can say why.
	pieceBytes = archive.WriteBytes
)

// A piece is a part of one Write. It begins with the length of its data, and a byte that is 1 if it is the last part.
type piece []byte

const prefixBytes = 4 + 1

// fill makes a piece in the memory of this one.
func (p piece) fill(data []byte, isLast bool) piece {
	p = append(p[:0], make([]byte, prefixBytes)...)
	binary.LittleEndian.PutUint32(p, uint32(len(data))) //nolint:gosec // at most pieceBytes
	if isLast {
		p[4] = 1
	}
	return append(p, data...)
}

// Pipe carries data from one goroutine that calls Write and Finish, to one that calls Next until that returns an error.
type Pipe struct {
	area      *Area
	owner     string
	checkWait func(waited time.Duration) error
	// waited is how long the writer has waited for the reader. Only the writer uses it.
	waited time.Duration
	// filling belongs to the writer, and taken to the reader. They are swapped with direct, and never let go.
	filling, taken piece
	// Each of these is signalled when that side may be able to go on.
	readable, writable chan struct{}

	// mu guards the fields below.
	mu sync.Mutex
	// direct is the next piece, if that is not in the file. Otherwise it is empty.
	direct piece
	// file is nil unless it has pieces to read. They lie between readAt and writeAt.
	file            *os.File
	readAt, writeAt int64
	isFinished      bool
	failure         error
}

// NewPipe returns an empty pipe. While the area has no room, its writer waits for its reader, and calls checkWait
// with how long it has waited in all. An error from that fails the pipe.
func (a *Area) NewPipe(owner string, checkWait func(waited time.Duration) error) *Pipe {
	return &Pipe{
		area: a, owner: owner, checkWait: checkWait,
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1),
	}
}

// Write returns an error only if the pipe has failed.
func (p *Pipe) Write(data []byte) (written int, _ error) {
	for written < len(data) {
		end := min(written+pieceBytes, len(data))
		p.filling = p.filling.fill(data[written:end], end == len(data))
		if err := p.put(p.filling); err != nil {
			return written, err
		}
		written = end
	}
	return written, nil
}

func (p *Pipe) put(next piece) error {
	for {
		if isPut, err := p.tryPut(next); isPut || err != nil {
			signal(p.readable)
			return err
		}
		if p.waited >= spoolAfter {
			if err := p.checkWait(p.waited); err != nil {
				p.Fail(err)
				return err
			}
		}
		start := time.Now()
		select {
		case <-p.writable:
		case <-time.After(retryInterval):
		}
		p.waited += time.Since(start)
	}
}

func (p *Pipe) tryPut(next piece) (isPut bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.failure != nil:
		return false, p.failure
	case len(p.direct) == 0 && p.file == nil:
		p.direct, p.filling = next, p.direct
		return true, nil
	}
	return p.waited >= spoolAfter && p.appendLocked(next), nil
}

// appendLocked treats a file that cannot be made or written as a lack of room, as the reader may yet catch up.
func (p *Pipe) appendLocked(next piece) bool {
	if !p.area.grow(p, int64(len(next))) {
		return false
	}
	var err error
	if p.file == nil {
		p.file, err = p.area.newFile()
	}
	if err == nil {
		_, err = p.file.WriteAt(next, p.writeAt)
	}
	if err == nil {
		p.writeAt += int64(len(next))
	}
	p.dropFileIfReadLocked()
	return err == nil
}

// Finish has Next return io.EOF once all the data is read.
func (p *Pipe) Finish() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isFinished = true
	signal(p.readable)
}

// Fail frees the file, and has both sides return an error. The first error stays. Any goroutine may call it.
func (p *Pipe) Fail(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failLocked(cause)
}

func (p *Pipe) failLocked(cause error) {
	if p.failure == nil {
		p.failure = cause
	}
	p.readAt = p.writeAt
	p.dropFileIfReadLocked()
	signal(p.readable)
	signal(p.writable)
}

// Next waits for the next data, and reports whether that is the end of what one Write was given.
// A failure drops only what is in the file, so the reader always gets the start of the data.
// The data is valid until the next call.
func (p *Pipe) Next() (data []byte, endsWrite bool, err error) {
	for {
		next, err := p.tryTake()
		if err != nil {
			return nil, false, err
		}
		if next != nil {
			signal(p.writable)
			return next[prefixBytes:], next[4] == 1, nil
		}
		<-p.readable
	}
}

func (p *Pipe) tryTake() (next piece, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(p.direct) > 0:
		p.taken, p.direct = p.direct, p.taken[:0]
		next = p.taken
	case p.failure != nil:
		err = p.failure
	case p.file != nil:
		next, err = p.readLocked()
	case p.isFinished:
		err = io.EOF
	}
	return next, err
}

func (p *Pipe) readLocked() (piece, error) {
	next := make(piece, prefixBytes)
	_, err := p.file.ReadAt(next, p.readAt)
	if err == nil {
		next = make(piece, prefixBytes+min(binary.LittleEndian.Uint32(next), pieceBytes))
		_, err = p.file.ReadAt(next, p.readAt)
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF // it must not pass for the end of the data
	}
	if err != nil {
		p.failLocked(fmt.Errorf("read a spool: %w", err))
		return nil, p.failure
	}
	p.readAt += int64(len(next))
	p.dropFileIfReadLocked()
	return next, nil
}

func (p *Pipe) dropFileIfReadLocked() {
	if p.readAt < p.writeAt {
		return
	}
	if p.file != nil {
		_ = p.file.Close() // nothing in it is needed
	}
	p.file = nil
	p.readAt, p.writeAt = 0, 0
	p.area.release(p)
}

func signal(event chan<- struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}
