package sqlite

import (
	"context"
	"errors"
)

// maxReaders bounds a store's file descriptors and page caches.
const maxReaders = 3

// connectionPool hands out read-only connections. It opens no more than have been in use at once.
type connectionPool struct {
	path string
	// inUse is a semaphore.
	inUse chan struct{}
	idle  chan *connection
}

func newConnectionPool(path string) *connectionPool {
	return &connectionPool{
		path:  path,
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
	return c.transact("BEGIN", func() error { return work(c) })
}

func (p *connectionPool) take() (*connection, error) {
	select {
	case c := <-p.idle:
		return c, nil
	default:
		return connect(p.path, readOnly)
	}
}

// close needs every read to have returned. The closed connections stay in the pool, so that a late read
// fails and does not open the file again.
func (p *connectionPool) close() (err error) {
	for range len(p.idle) {
		c := <-p.idle
		err = errors.Join(err, c.close())
		p.idle <- c
	}
	return err
}
