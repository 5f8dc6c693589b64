package sqlite

import (
	"container/list"
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"crewmemory.dev/warm-operator/engine/fair"
)

const (
	// These are what a connection takes with its page cache full.
	readerBytes, writerBytes = 208 << 10, 640 << 10
	// leastConnections of each kind let one tenant work beside a few busy ones, however little memory there is.
	leastConnections = 4
	// defaultConnectionBytes applies until Directory.LimitConnections is called.
	defaultConnectionBytes = 128 << 20
)

// connectionLimits bound the connections of all of a directory's stores. So a store that is open and
// not in use needs neither a page cache nor a file descriptor.
type connectionLimits struct{ readers, writers *connectionLimit }

func newConnectionLimits() connectionLimits {
	// Closing a writer takes a checkpoint, which the commit that displaced it should not wait for.
	limits := connectionLimits{readers: newConnectionLimit(0), writers: newConnectionLimit(backgroundSteps)}
	limits.resize(defaultConnectionBytes)
	return limits
}

// resize gives each kind half of the memory, and leaves half of the file descriptors for other uses.
func (l connectionLimits) resize(bytes int64) {
	// A connection has the store, its log and the log's index open, and the system may keep one more for it.
	const descriptorsPerConnection, kinds = 4, 2
	files := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)                              // the usual limit stays if it fails
	most := int64(min(files.Cur, 1<<30)) / 2 / kinds / descriptorsPerConnection //nolint:gosec // at most 2^30
	l.readers.resize(max(leastConnections, min(bytes/kinds/readerBytes, most)))
	l.writers.resize(max(leastConnections, min(bytes/kinds/writerBytes, most)))
}

// An idleConnection is one that is open, and that nobody has a use for at the moment.
type idleConnection interface {
	// closeIfIdle is called with no lock held. It does not wait for a connection that has come into use again.
	closeIfIdle()
}

// A connectionLimit bounds the connections of one kind. When there are too many, it closes those that have been idle
// for longest. A nil one bounds nothing, which is for drafts and replaced stores: few of those are open at once.
type connectionLimit struct {
	slots *fair.Slots
	// closers is a semaphore for closing connections in the background.
	closers chan struct{}

	// mu guards the fields below. No other lock is taken under it.
	mu          sync.Mutex
	size, inUse int
	// idle begins with the least recently used.
	idle   list.List
	places map[idleConnection]*list.Element
}

func newConnectionLimit(closers int) *connectionLimit {
	return &connectionLimit{
		slots: fair.NewSlots(0), closers: make(chan struct{}, closers), places: map[idleConnection]*list.Element{},
	}
}

func (l *connectionLimit) resize(size int64) {
	l.slots.Resize(int(size))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.size = int(size)
}

// awaitTurn waits until the store at a path may use another connection. The caller must call done.
func (l *connectionLimit) awaitTurn(ctx context.Context, path string) (done func(), err error) {
	if l == nil {
		return func() {}, nil
	}
	return l.slots.Acquire(fair.WithTenant(ctx, path))
}

// beginUse must be followed by endUse.
func (l *connectionLimit) beginUse(c idleConnection) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inUse++
	l.remove(c)
}

// endUse must be called before anyone else can use the connection, and be followed by closeExcess once they can.
func (l *connectionLimit) endUse(c idleConnection, isOpen bool) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inUse--
	if isOpen {
		l.places[c] = l.idle.PushBack(c)
	}
}

// forget is for a connection that its store has closed.
func (l *connectionLimit) forget(c idleConnection) {
	l.beginUse(c)
	l.endUse(c, false)
}

// closeExcess makes its caller wait only when the background cannot keep up.
func (l *connectionLimit) closeExcess() {
	for c := l.takeExcess(); c != nil; c = l.takeExcess() {
		select {
		case l.closers <- struct{}{}:
			go func() {
				defer func() { <-l.closers }()
				c.closeIfIdle()
			}()
		default:
			c.closeIfIdle()
		}
	}
}

func (l *connectionLimit) takeExcess() idleConnection {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.idle.Len() == 0 || l.inUse+l.idle.Len() <= l.size {
		return nil
	}
	oldest := l.idle.Front().Value.(idleConnection)
	l.remove(oldest)
	return oldest
}

// remove needs the lock.
func (l *connectionLimit) remove(c idleConnection) {
	if place := l.places[c]; place != nil {
		l.idle.Remove(place)
		delete(l.places, c)
	}
}
