package httpapi

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// bodyLane is how many bytes of bodies a tenant's writes may have under way, and its reads likewise.
// A larger body counts as just over half, so a tenant loads one at a time, on one core.
const bodyLane = 2 << 20

// A throttle keeps one tenant from taking the server from the others.
type throttle struct {
	users             atomic.Int64
	rate              atomic.Pointer[rate.Limiter]
	reads, writes     *semaphore.Weighted
	requests, replies *budget.Account
}

type throttles struct {
	requests, replies *budget.Pool

	mu       sync.Mutex
	byTenant map[string]*throttle
	pruneAt  int
}

func newThrottles(memory budget.Plan, patience time.Duration) *throttles {
	return &throttles{
		requests: budget.NewPool(memory.Requests, patience), replies: budget.NewPool(memory.Replies, patience),
		byTenant: map[string]*throttle{},
	}
}

func (all *throttles) enter(tenant string) *throttle {
	all.mu.Lock()
	defer all.mu.Unlock()
	t := all.byTenant[tenant]
	if t == nil {
		all.prune()
		t = &throttle{
			reads: semaphore.NewWeighted(bodyLane), writes: semaphore.NewWeighted(bodyLane),
			requests: all.requests.Account(), replies: all.replies.Account(),
		}
		all.byTenant[tenant] = t
	}
	t.users.Add(1)
	return t
}

// prune drops throttles that are as good as new, since a key for all tenants can name any number.
func (all *throttles) prune() {
	if len(all.byTenant) >= all.pruneAt {
		maps.DeleteFunc(all.byTenant, func(_ string, t *throttle) bool {
			limiter := t.rate.Load()
			return t.users.Load() == 0 && (limiter == nil || limiter.Tokens() >= float64(limiter.Burst()))
		})
		all.pruneAt = 2*len(all.byTenant) + 64
	}
}

func (t *throttle) leave() { t.users.Add(-1) }

func (c *call) checkRate() error {
	perSecond := c.quota.RequestsPerSecond
	if perSecond == 0 {
		return nil
	}
	limiter := c.throttle.rate.Load()
	if limiter == nil || limiter.Limit() != rate.Limit(perSecond) {
		burst := cmp.Or(c.RateBurst, int(math.Ceil(min(perSecond, math.MaxInt32))))
		c.throttle.rate.CompareAndSwap(limiter, rate.NewLimiter(rate.Limit(perSecond), burst))
		limiter = c.throttle.rate.Load()
	}
	if limiter.Allow() {
		return nil
	}
	wait := min(max(1, math.Ceil((1-limiter.Tokens())/perSecond)), time.Hour.Seconds())
	c.response.Header().Set("Retry-After", strconv.Itoa(int(wait)))
	return problem(http.StatusTooManyRequests, "rate_limited", "the tenant's limit is %g requests a second", perSecond)
}

func (c *call) enterBodyLane(bytes int64) error {
	lane, weight := c.throttle.reads, min(bytes, bodyLane/2+1)
	// Of the MCP tools, only a save has a large body.
	if c.route.scope == auth.Write || (c.route.path == wire.MCPPath && c.key.Grants(auth.Write)) {
		lane = c.throttle.writes
	}
	if !budget.Acquire(c.Context(), lane, weight, c.QueueTimeout) {
		return fmt.Errorf("%w: the tenant has other large requests under way; try again", record.ErrBusy)
	}
	c.releases = append(c.releases, func() { lane.Release(weight) })
	return nil
}
