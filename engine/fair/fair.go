// Package fair shares what the server has little of among its tenants. A context says which tenant some work is for.
//
// [Slots] shares things that are held for a while, such as database connections.
//
// The cores are shared in turns. Go's own scheduler is fair to goroutines, so a tenant with sixteen requests would
// get sixteen shares, and it lets each run for 10 ms. Here work calls [Begin], then [Yield] at each step, and says
// when it waits for something else. Work that does not say so cannot stop other work, because its turn lapses.
package fair

import (
	"context"
	"runtime"
)

// cores is the one scheduler, as a process has one set of cores.
var cores = newScheduler(runtime.GOMAXPROCS(0))

type (
	tenantKey struct{}
	workKey   struct{}
)

// Tune is for the start of a server. limit is how many cores' worth of time it may use: a process that uses up its
// cgroup's time is stopped until the next period, with every tenant's requests.
func Tune(limit float64) {
	cores.limit(limit)
	// While all of Go's threads are busy, it looks for new requests only every 10 ms.
	runtime.GOMAXPROCS(cores.cores + 1)
}

// WithTenant marks the work that is done under a context as a tenant's.
func WithTenant(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, tenantKey{}, id)
}

// Tenant returns the tenant that work is for. It is empty for the server's own work, such as a probe.
func Tenant(ctx context.Context) string {
	id, _ := ctx.Value(tenantKey{}).(string)
	return id
}

// Begin starts a request or a background job for a tenant. It gets its first turn when it first calls Yield.
// The caller must call end.
func Begin(ctx context.Context, tenant string) (_ context.Context, end func()) {
	return cores.begin(ctx, tenant)
}

// Yield is for each step of long work. It waits for another turn if this one is over, and returns the
// context's error once the work should stop. The caller must hold no lock that another tenant needs.
func Yield(ctx context.Context) error {
	if w := workOf(ctx); w != nil && w.isTurnOver() {
		w.scheduler.awaitTurn(ctx, w)
	}
	return ctx.Err()
}

// Pause gives up the turn, to wait for the client or for other work. The next Yield takes a new one.
func Pause(ctx context.Context) {
	if w := workOf(ctx); w != nil {
		w.scheduler.leaveCore(w, paused)
	}
}

// Lock takes a lock of the tenant's, and gives up the turn if it must wait: the holder may need that turn.
func Lock(ctx context.Context, tryLock func() bool, lock func()) {
	if !tryLock() {
		Pause(ctx)
		lock()
	}
}

// AwaitStore frees the core, to wait for the disk or the database. The wait still counts as the tenant's
// work, because those are shared too. The next Yield takes a new turn.
func AwaitStore(ctx context.Context) {
	if w := workOf(ctx); w != nil {
		w.scheduler.leaveCore(w, inStore)
	}
}

// Parallelism is how many goroutines one step of work may spread over now.
func Parallelism() int { return cores.parallelism() }

// StepSize is the size for a step that cannot Yield, such as a statement in the database. Beside a quiet tenant,
// a busy one takes more and shorter steps.
func StepSize(ctx context.Context, usual int) int {
	const shorterBy = 8
	if w := workOf(ctx); w != nil && w.scheduler.mustGiveWay(w.account) {
		return usual / shorterBy
	}
	return usual
}

// IsContended reports whether a busy tenant has just been at work beside a quiet one.
func IsContended() bool { return cores.isContended() }

func workOf(ctx context.Context) *work {
	w, _ := ctx.Value(workKey{}).(*work)
	return w
}
