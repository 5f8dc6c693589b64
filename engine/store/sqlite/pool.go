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

var errClosed = errors.New("the store is closed")

var errReadersRemain = fmt.Errorf("%w: a long read holds up the store's recovery from a full disk", record.ErrBusy)

// connectionPool hands out read-only connections. It opens no more than have been in use at once.
//
// On a full disk they may be private, as storeFiles.connectToRead explains. Those would not see a commit, so the
// pool never has one while the writer is connected.
type connectionPool struct {
	files storeFiles
	limit *connectionLimit
	// inUse is a semaphore.
	inUse chan struct{}

	// connectMu is held while a reader or the writer connects, and guards these two.
	connectMu             sync.Mutex
	hasWriter, hasPrivate bool

	// mu guards the fields below.
	mu sync.Mutex
	// began has the start of each read that is under way, oldest first.
	began []time.Time
	// idle ends with the most recently used, so the others are left for the limit to close.
	idle     []*connection
	isClosed bool
}

func newConnectionPool(files storeFiles, limit *connectionLimit) *connectionPool {
	return &connectionPool{files: files, limit: limit, inUse: make(chan struct{}, maxReaders)}
}

// read runs work on one version of the store. Work must not wait for another store.
func (p *connectionPool) read(ctx context.Context, work func(*connection) error) error {
	return p.readInTurn(ctx, p.limit, work)
}

// scan is read for work that may be long, or wait for memory. It takes none of the turns that the stores
// share, since the tenants that must close to make room may need one. Its callers bound how many run at once.
func (p *connectionPool) scan(ctx context.Context, work func(*connection) error) error {
	return p.readInTurn(ctx, nil, work)
}

func (p *connectionPool) readInTurn(ctx context.Context, turns *connectionLimit, work func(*connection) error) error {
	defer p.limit.closeExcess()
	select {
	case p.inUse <- struct{}{}:
		defer func() { <-p.inUse }()
	case <-ctx.Done():
		return ctx.Err()
	}
	endTurn, err := turns.awaitTurn(ctx, p.files.dir)
	if err != nil {
		return err
	}
	defer endTurn()
	c, err := p.takeIdle()
	if c == nil && err == nil {
		c, err = p.connect()
	}
	if err != nil {
		return err
	}
	p.limit.beginUse(pooled{p, c})
	defer p.put(c)
	defer p.endRead(p.beginRead())
	return c.transact("BEGIN", func() error { return work(c) })
}

// takeIdle returns nil if there is none.
func (p *connectionPool) takeIdle() (c *connection, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return nil, errClosed
	}
	if last := len(p.idle) - 1; last >= 0 {
		c = p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
	}
	return c, nil
}

func (p *connectionPool) put(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit.endUse(pooled{p, c}, true)
	p.idle = append(p.idle, c)
}

// pooled is one of a pool's connections, as its limit knows it.
type pooled struct {
	pool *connectionPool
	conn *connection
}

func (c pooled) closeIfIdle() {
	p := c.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := slices.Index(p.idle, c.conn); at >= 0 {
		p.idle = slices.Delete(p.idle, at, at+1)
		p.limit.forget(c)
		_ = c.conn.close() // it has written nothing
	}
}

func (p *connectionPool) closeIdle() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		p.limit.forget(pooled{p, c})
		err = errors.Join(err, c.close())
	}
	p.idle = nil
	return err
}

func (p *connectionPool) connect() (*connection, error) {
	p.connectMu.Lock()
	defer p.connectMu.Unlock()
	if p.hasWriter {
		c, err := connect(p.files.database, readOnly)
		if err == nil {
			// This opens the log while the writer still keeps it there. The read meets any error again.
			_ = c.Exec(`PRAGMA schema_version`)
		}
		return c, err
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
	if err := p.closeIdle(); err != nil {
		return err
	}
	return work()
}

// close needs every read to have returned. A late read fails, and does not open the file again.
func (p *connectionPool) close() error {
	p.hasPrivate = false
	p.mu.Lock()
	p.isClosed = true
	p.mu.Unlock()
	return p.closeIdle()
}
