package budget

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// reclaimInterval is how often a request that waits for memory looks for a stalled one that holds some.
const reclaimInterval = 25 * time.Millisecond

// Client is the other end of a request. Shares alone would let a few clients that stall keep their memory from
// everyone else, so a request that waits for memory closes them.
type Client interface {
	// CloseIfStalled ends the request if the client has long kept it waiting, and reports whether it did.
	CloseIfStalled() bool
}

type clientKey struct{}

// WithClient names the client of the reservations that are made under a context.
func WithClient(ctx context.Context, client Client) context.Context {
	return context.WithValue(ctx, clientKey{}, client)
}

// holders knows the client behind each reservation of a part. It is safe for concurrent use.
type holders struct {
	// mu guards all. No other lock is taken under it.
	mu  sync.Mutex
	all map[*Reservation]holder
}

type holder struct {
	client Client
	from   *holding
	bytes  int64
}

// note records a reservation's new size.
func (h *holders) note(ctx context.Context, r *Reservation) {
	client, ok := ctx.Value(clientKey{}).(Client)
	if !ok {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.all == nil {
		h.all = map[*Reservation]holder{}
	}
	h.all[r] = holder{client: client, from: r.from, bytes: r.bytes}
}

func (h *holders) forget(r *Reservation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.all, r)
}

// closeOneStalled closes the stalled client that holds the most, of the accounts that hold more than the waiter's.
func (h *holders) closeOneStalled(waiter *holding) {
	for _, larger := range h.largerThan(waiter) {
		if larger.client.CloseIfStalled() {
			return
		}
	}
}

func (h *holders) largerThan(waiter *holding) []holder {
	h.mu.Lock()
	defer h.mu.Unlock()
	held := map[*holding]int64{}
	all := make([]holder, 0, len(h.all))
	for _, each := range h.all {
		held[each.from] += each.bytes
		all = append(all, each)
	}
	all = slices.DeleteFunc(all, func(each holder) bool { return held[each.from] <= held[waiter] })
	slices.SortFunc(all, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	return all
}
