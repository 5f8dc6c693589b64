package sqlite

import (
	"context"
	"errors"
	"sync"
)

// maxReaders bounds a store's file descriptors and page caches.
const maxReaders = 3

// readers is a pool that connects no more than are in use at once.
type readers struct {
	path  string
	turns chan struct{}

	mu   sync.Mutex
	idle []*connection
}

func newReaders(path string) *readers {
	return &readers{path: path, turns: make(chan struct{}, maxReaders)}
}

// read runs work on one version of the store.
func (r *readers) read(ctx context.Context, work func(*connection) error) error {
	select {
	case r.turns <- struct{}{}:
		defer func() { <-r.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c, err := r.take()
	if err != nil {
		return err
	}
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.idle = append(r.idle, c)
	}()
	return c.transact("BEGIN", func() error { return work(c) })
}

func (r *readers) take() (*connection, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.idle) - 1
	if last < 0 {
		return connect(r.path, reading)
	}
	c := r.idle[last]
	r.idle = r.idle[:last]
	return c, nil
}

func (r *readers) close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.idle {
		err = errors.Join(err, c.close())
	}
	return err
}
