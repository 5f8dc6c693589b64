package throttle

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
)

const maxBytesInFlight = 2 << 20

var errTooManyBodies = fmt.Errorf("%w: the tenant has other large requests under way; try again", record.ErrBusy)

// BodyLimiter bounds the bytes of request bodies that a tenant has in flight. It is safe for concurrent use.
type BodyLimiter struct {
	inFlight *semaphore.Weighted
	timeout  time.Duration
}

func newBodyLimiter(timeout time.Duration) BodyLimiter {
	return BodyLimiter{inFlight: semaphore.NewWeighted(maxBytesInFlight), timeout: timeout}
}

// Acquire waits until a body of this size may be read.
func (l BodyLimiter) Acquire(ctx context.Context, bytes int64) error {
	if !budget.Acquire(ctx, l.inFlight, weightOf(bytes), l.timeout) {
		return errTooManyBodies
	}
	return nil
}

// Release takes the size that Acquire was given.
func (l BodyLimiter) Release(bytes int64) { l.inFlight.Release(weightOf(bytes)) }

// weightOf counts a large body as just over half of the limit. A tenant then loads one at a time, on one core,
// and its smaller bodies still get through.
func weightOf(bytes int64) int64 { return min(bytes, maxBytesInFlight/2+1) }
