package postgres

import (
	"context"

	"crewmemory.dev/warm-operator/engine/fair"
)

// mutex is a lock that a goroutine stops waiting for when its context ends.
type mutex chan struct{}

func newMutex() mutex { return make(mutex, 1) }

func (m mutex) acquire(ctx context.Context) error {
	select {
	case m <- struct{}{}:
		return nil
	default:
		fair.Pause(ctx) // the holder may be waiting for a turn
	}
	select {
	case m <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m mutex) release() { <-m }
