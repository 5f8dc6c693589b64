package throttle

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
)

// RateLimiter is one tenant's token bucket. It is safe for concurrent use.
type RateLimiter struct {
	burst  int
	bucket atomic.Pointer[rate.Limiter]
}

// Check counts one request. If that is over the limit, it sets Retry-After in the reply's header and returns an error.
// The limit is given each time because the keys file can change it. A limit of 0 means none.
func (l *RateLimiter) Check(perSecond float64, header http.Header) error {
	if perSecond == 0 {
		return nil
	}
	bucket := l.bucketFor(perSecond)
	if bucket.Allow() {
		return nil
	}
	untilNextToken := math.Ceil((1 - bucket.Tokens()) / perSecond)
	seconds := min(max(1, untilNextToken), time.Hour.Seconds())
	header.Set("Retry-After", strconv.Itoa(int(seconds)))
	const detail = "the tenant's limit is %g requests a second"
	return problem.New(http.StatusTooManyRequests, "rate_limited", detail, perSecond)
}

// bucketFor starts a new bucket if the limit has changed.
func (l *RateLimiter) bucketFor(perSecond float64) *rate.Limiter {
	bucket := l.bucket.Load()
	if bucket != nil && bucket.Limit() == rate.Limit(perSecond) {
		return bucket
	}
	burst := cmp.Or(l.burst, int(math.Ceil(min(perSecond, math.MaxInt32))))
	l.bucket.CompareAndSwap(bucket, rate.NewLimiter(rate.Limit(perSecond), burst))
	return l.bucket.Load()
}

func (l *RateLimiter) isFull() bool {
	bucket := l.bucket.Load()
	return bucket == nil || bucket.Tokens() >= float64(bucket.Burst())
}
