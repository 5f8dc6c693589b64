// Package throttle keeps one tenant from taking the server from the others. It limits each tenant's
// rate of requests, the bodies that it has in flight, and its share of the memory for requests and replies.
package throttle

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"crewmemory.dev/warm-operator/engine/budget"
)

// Tenant holds the limits that all of one tenant's requests share.
type Tenant struct {
	Rate RateLimiter
	// Reads and writes are limited apart, so that a search does not queue behind a bulk load.
	ReadBodies, WriteBodies    BodyLimiter
	RequestMemory, ReplyMemory *budget.Account

	// active counts the requests between Enter and Leave.
	active atomic.Int64
}

// Leave ends a request that Set.Enter began.
func (t *Tenant) Leave() { t.active.Add(-1) }

// Set holds a Tenant for each tenant that is in use. It is safe for concurrent use.
type Set struct {
	requestMemory, replyMemory *budget.Pool
	queueTimeout               time.Duration
	burst                      int

	// mu guards the fields below. Only a rate.Limiter's own lock is taken under it.
	mu      sync.Mutex
	tenants map[string]*Tenant
	pruneAt int
}

// NewSet returns a set in which a request waits at most queueTimeout for its turn or for memory.
// A burst of 0 means one second's worth of requests.
func NewSet(memory budget.Plan, queueTimeout time.Duration, burst int) *Set {
	return &Set{
		requestMemory: budget.NewPool(memory.Requests, queueTimeout),
		replyMemory:   budget.NewPool(memory.Replies, queueTimeout),
		queueTimeout:  queueTimeout,
		burst:         burst,
		tenants:       map[string]*Tenant{},
	}
}

// LargestRequest is the most memory that one request can reserve for its body.
func (s *Set) LargestRequest() int64 { return s.requestMemory.Largest() }

// ReservedBytes is the memory that the requests under way have reserved, for their bodies, work and replies.
func (s *Set) ReservedBytes() int64 { return s.requestMemory.Reserved() + s.replyMemory.Reserved() }

// Enter returns a tenant's limits, for one request. The caller must call Leave.
func (s *Set) Enter(tenantID string) *Tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tenants[tenantID]
	if t == nil {
		s.prune()
		t = &Tenant{
			Rate:          RateLimiter{burst: s.burst},
			ReadBodies:    newBodyLimiter(s.queueTimeout),
			WriteBodies:   newBodyLimiter(s.queueTimeout),
			RequestMemory: s.requestMemory.Account(),
			ReplyMemory:   s.replyMemory.Account(),
		}
		s.tenants[tenantID] = t
	}
	t.active.Add(1)
	return t
}

// prune drops the entries that are no different from new ones. A key for all tenants can name any number of
// tenants, so the map would otherwise grow without bound.
func (s *Set) prune() {
	if len(s.tenants) < s.pruneAt {
		return
	}
	maps.DeleteFunc(s.tenants, func(_ string, t *Tenant) bool { return t.active.Load() == 0 && t.Rate.isFull() })
	s.pruneAt = 2*len(s.tenants) + 64
}
