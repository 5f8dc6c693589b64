package sqlite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
)

const (
	// maxReaders bounds a store's file descriptors and page caches.
	maxReaders = 3
	// idleTimeout is how long the writer holds up new reads while it waits for the others to end.
	idleTimeout = 250 * time.Millisecond
	// longRead is the age from which a read is not expected to end soon.
	longRead = time.Second
)

var errReadersRemain = fmt.Errorf("%w: a long read holds up the store's recovery from a full disk", record.ErrBusy)

// connectionPool hands out read-only connections. It opens no more than have been in use at once.
//
// On a full disk they may be private, as storeFiles.connectToRead explains. Those would not see a commit, so the
// pool never has one while the writer is connected.
type connectionPool struct {
	files storeFiles
	// inUse is a semaphore.
	inUse chan struct{}
	idle  chan *connection

	// connectMu is held while a reader or the writer connects, and guards these two.
	connectMu             sync.Mutex
	hasWriter, hasPrivate bool

	// mu guards began, which has the start of each read that is under way, oldest first.
	mu    sync.Mutex
	began []time.Time
}

func newConnectionPool(files storeFiles) *connectionPool {
	return &connectionPool{
		files: files,
		inUse: make(chan struct{}, maxReaders),
		idle:  make(chan *connection, maxReaders),
	}
}

// read runs work on one version of the store.
func (p *connectionPool) read(ctx context.Context, work func(*connection) error) error {
	select {
	case p.inUse <- struct{}{}:
		defer func() { <-p.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c, err := p.take()
	if err != nil {
		return err
	}
	defer func() { p.idle <- c }()
	defer p.endRead(p.beginRead())
	return c.transact("BEGIN", func() error { return work(c) })
}

func (p *connectionPool) take() (*connection, error) {
	select {
	case c := <-p.idle:
		return c, nil
	default:
	}
	p.connectMu.Lock()
	defer p.connectMu.Unlock()
	if p.hasWriter {
		return connect(p.files.database, readOnly)
	}
	c, isPrivate, err := p.files.connectToRead()
	p.hasPrivate = p.hasPrivate || isPrivate
	return c, err
}

func (p *connectionPool) beginRead() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.began = append(p.began, now)
	return now
}

func (p *connectionPool) endRead(began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.began, began)
	p.began = slices.Delete(p.began, i, i+1)
}

func (p *connectionPool) hasLongRead() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.began) > 0 && time.Since(p.began[0]) > longRead
}

// admitWriter runs the writer's connect, once there is no private connection.
func (p *connectionPool) admitWriter(connect func() error) error {
	admitLocked := func() error {
		err := connect()
		p.hasWriter = err == nil
		return err
	}
	p.connectMu.Lock()
	if !p.hasPrivate {
		defer p.connectMu.Unlock()
		return admitLocked()
	}
	p.connectMu.Unlock()
	return p.whileClosed(admitLocked)
}

// dismissWriter comes before the writer's connection is closed.
func (p *connectionPool) dismissWriter() {
	p.connectMu.Lock()
	defer p.connectMu.Unlock()
	p.hasWriter = false
}

// whileClosed runs work while the pool has no connection, and reads wait. It is only for the writer.
func (p *connectionPool) whileClosed(work func() error) error {
	if p.hasLongRead() {
		return errReadersRemain
	}
	timeout := time.After(idleTimeout)
	for range maxReaders {
		select {
		case p.inUse <- struct{}{}:
			defer func() { <-p.inUse }()
		case <-timeout:
			return errReadersRemain
		}
	}
	// With every place in the semaphore, nothing else can connect.
	p.hasPrivate = false
	for len(p.idle) > 0 {
		if err := (<-p.idle).close(); err != nil {
			return err
		}
	}
	return work()
}

// close needs every read to have returned. The closed connections stay in the pool, so that a late read
// fails and does not open the file again.
func (p *connectionPool) close() (err error) {
	p.hasPrivate = false
	for range len(p.idle) {
		c := <-p.idle
		err = errors.Join(err, c.close())
		p.idle <- c
	}
	return err
}
