package tenant

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A log is compacted at this multiple of its live touches, so compacting writes half as much as appending does.
// The bytes on top keep a small log from being compacted often.
const (
	compactionFactor = 3
	compactionSlack  = 64 << 10
)

// A compactor keeps a store's touch log short, by replacing it with the touches that the index has.
type compactor struct {
	tenant string
	store  *storeHandle
	view   *view
	log    *slog.Logger

	// logBytes counts what has been compacted and read since. Each replica keeps its own count.
	logBytes atomic.Int64
	// mu is held by the compaction that is under way. It also guards retryAbove, a size of log.
	mu         sync.Mutex
	retryAbove int64
}

// startIfDue begins a compaction in the background. The index must have every touch up to the position.
func (c *compactor) startIfDue(through store.TouchPosition, size indexSize) {
	// Every document is visited, so each adds a byte to the size that is worth it.
	due := compactionSlack + c.view.documents.Load() + compactionFactor*store.UsualTouchBytes*size.touches
	bytes := c.logBytes.Load()
	if bytes < due || through.Offset < store.AppendedOffset || !c.mu.TryLock() {
		return
	}
	if bytes < c.retryAbove {
		c.mu.Unlock()
		return
	}
	go func() {
		defer c.mu.Unlock()
		written, err := c.compact(through)
		c.retryAbove = 0
		if err == nil {
			c.logBytes.Add(written - bytes)
			return
		}
		c.retryAbove = bytes + due/compactionFactor
		if !errors.Is(err, record.ErrDiskFull) && !errors.Is(err, record.ErrUnavailable) {
			c.log.Warn("cannot compact a tenant's touch log", "tenant", c.tenant, "error", err)
		}
	}()
}

// compact reads the index a step at a time. A step may see later touches, which the log's rest then repeats.
func (c *compactor) compact(through store.TouchPosition) (written int64, _ error) {
	ctx, end := fair.Begin(context.Background(), c.tenant)
	defer end()
	live := func(yield func(record.Touch) bool) {
		var step []record.Touch
		for slot, isFirst := uint32(0), true; isFirst || slot > 0; isFirst = false {
			_ = fair.Yield(ctx) // this context never ends
			c.view.peek(func(x *index.Index) { step, slot = x.Documents().TouchesFrom(slot) })
			for _, touch := range step {
				if !yield(touch) {
					return
				}
			}
		}
	}
	err := c.store.touchLog().Compact(ctx, through, func(yield func([]byte) bool) {
		for frame := range store.EncodeTouches(c.store.id(), live) {
			written += int64(len(frame))
			if !yield(frame) {
				return
			}
		}
	})
	return written, err
}

// wait lets a compaction finish. If closing cut it short, a tenant that is open only briefly would never have one.
func (c *compactor) wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
}
