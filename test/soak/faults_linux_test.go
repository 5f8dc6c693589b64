//go:build privileged

package soak

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
)

// runCycle has a tenant fill the disk during a slow export, and then has another program fill it. With kills, the
// engine must also start on each of those disks, and is killed once more during writes and an export.
func (s *soak) runCycle(ctx context.Context, t *testing.T, hasKills bool) {
	began := time.Now()
	percent := func(n time.Duration) time.Time { return began.Add(s.plan.cycle * n / 100) }
	kill := func(whileDown func()) {
		if hasKills && ctx.Err() == nil {
			s.restartAndCompare(ctx, t, whileDown)
		}
	}
	keepFull := func(fill func()) {
		fill()
		holdUntil(ctx, time.Now().Add(s.plan.cycle*15/100), fill)
	}
	var exports sync.WaitGroup
	defer exports.Wait()
	exportSlowly := func(percent time.Duration) {
		exports.Go(func() { s.tenants[0].export(ctx, s.plan.cycle*percent/100) })
	}

	exportSlowly(30)
	holdUntil(ctx, percent(10), nothing)
	end := s.causes.begin(filledByTenant)
	keepFull(func() { s.hog.fillDisk(ctx) })
	exports.Wait()
	kill(nothing)
	s.hog.reset(ctx)
	s.awaitRoom(ctx, filledByTenant)
	end()

	holdUntil(ctx, percent(55), nothing)
	exportSlowly(15)
	end = s.causes.begin(filledByOther)
	fill := func() { s.volume.fill(t) }
	keepFull(fill)
	exports.Wait()
	kill(fill)
	s.volume.empty(t)
	s.awaitRoom(ctx, filledByOther)
	end()

	holdUntil(ctx, percent(85), nothing)
	exportSlowly(15)
	holdUntil(ctx, percent(90), nothing)
	kill(nothing)
	holdUntil(ctx, percent(100), nothing)
}

func nothing() {}

// holdUntil repeats a step until a deadline. It goes on for a moment even if the cycle is late, so that some
// traffic meets each state.
func holdUntil(ctx context.Context, deadline time.Time, step func()) {
	const pause, leastSteps = 100 * time.Millisecond, 5
	for steps := 0; ctx.Err() == nil && (steps < leastSteps || time.Now().Before(deadline)); steps++ {
		step()
		time.Sleep(pause)
	}
}

func (s *soak) restartAndCompare(ctx context.Context, t *testing.T, whileDown func()) {
	stopBurst := s.startBurst(ctx)
	defer stopBurst()
	time.Sleep(200 * time.Millisecond)
	end := s.causes.begin(killed)
	s.server.kill()
	s.report.count("kills")
	whileDown()
	s.start(ctx, t)
	end()
	stopBurst()
	s.hog.compare(ctx)
	for _, each := range s.tenants {
		each.compare(ctx)
	}
}

// startBurst has some tenants work without a pause. At the usual pace, a kill would seldom meet a write.
func (s *soak) startBurst(ctx context.Context) (stop func()) {
	burst := newLoops(ctx)
	for _, each := range s.tenants[:workers] {
		burst.every(time.Millisecond, func() { each.act(ctx) })
	}
	return burst.stop
}

func (s *soak) start(ctx context.Context, t *testing.T) {
	began := time.Now()
	s.server.start(t)
	s.awaitRecovery(ctx, killed, began, func() error {
		return s.client(operator).try(ctx, call{route: "GET /readyz"})
	})
}

// awaitRoom waits for more than a little, since writes may still be refused while the first bytes come free.
func (s *soak) awaitRoom(ctx context.Context, after cause) {
	const enough = 16 << 20
	s.awaitRecovery(ctx, after, time.Now(), func() error {
		var usage wire.Usage
		err := s.client(operator).try(ctx, call{route: "GET /api/v1/admin/usage", reply: &usage})
		if err == nil && usage.Disk.AvailableBytes < enough {
			return fmt.Errorf("writes have only %d bytes", usage.Disk.AvailableBytes)
		}
		return err
	})
}

// awaitRecovery ends the run if service is not back within the bound. From its return, the cause excuses no error.
func (s *soak) awaitRecovery(ctx context.Context, after cause, ended time.Time, check func() error) {
	err := check()
	for ; err != nil && ctx.Err() == nil && time.Since(ended) <= recoveryBound; err = check() {
		time.Sleep(20 * time.Millisecond)
	}
	taken := time.Since(ended)
	s.report.noteTime("recovery from "+string(after), taken)
	if taken > recoveryBound {
		s.report.abort(errors.Join(fmt.Errorf("an outage outlasted %s by more than %v", after, recoveryBound), err))
	}
}
