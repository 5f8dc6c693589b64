package backup

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 5 * time.Second
	// A truncated export may come from a damaged store, and each attempt is expensive, so it gets few attempts.
	maxTruncations = 3
)

// retry repeats an attempt that fails with a transient error or a truncated export. The timeout
// counts from the first failure. It calls onRetry before each wait.
func retry(ctx context.Context, timeout time.Duration, onRetry func(cause error), attempt func() error) error {
	var deadline time.Time
	truncations := 0
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		err := attempt()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("interrupted: %w", context.Cause(ctx))
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(timeout)
		}
		if errors.Is(err, errTruncated) {
			truncations++
		} else if !isTransient(err) {
			return err
		}
		if truncations == maxTruncations || time.Now().After(deadline) {
			return err
		}
		onRetry(err)
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
		}
	}
}
