//go:build privileged

package soak

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/test/enginetest"
)

const (
	tenantCount = 200
	memoryLimit = 256 << 20
	dimension   = 384
	// recoveryBound is how long a reply may take, and how long service may take to return once a cause has ended.
	recoveryBound = 30 * time.Second
)

var must = enginetest.Must

func TestMain(m *testing.M) { os.Exit(enginetest.Main(m.Run)) }

// A plan is the size of a run, which is some cycles of faults.
type plan struct {
	seed uint64
	// A cycle takes longer than planned on a busy machine, and there are then fewer.
	length, cycle time.Duration
	// largestTenant is in documents.
	largestTenant int
	volumeBytes   int64
}

func readPlan(t *testing.T) plan {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_TIME"), "12s"))
	if err != nil || length <= 0 {
		t.Fatalf("SOAK_TIME must be a duration such as 30m, not %q", os.Getenv("SOAK_TIME"))
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatalf("SOAK_SEED must be a whole number, not %q", os.Getenv("SOAK_SEED"))
	}
	p := plan{seed: seed, length: length, largestTenant: 10000, volumeBytes: 384 << 20}
	if length < time.Minute {
		p.largestTenant, p.volumeBytes = 2500, 192<<20
	}
	p.cycle = min(max(length/15, 20*time.Second), 2*time.Minute, length)
	return p
}

// idempotencyTTL is the engine's default in a full run. In a shorter one, the records must expire sooner to level off.
func (p plan) idempotencyTTL() time.Duration {
	return min(max(p.length/3, retryLimit), 10*time.Minute)
}

// A soak is one run.
type soak struct {
	plan    plan
	cgroup  cgroup
	volume  volume
	server  *server
	causes  *causes
	report  *report
	tenants []*tenant
	// hog is one more tenant, which only fills the disk.
	hog *tenant
}

func TestManyTenantsOutlastKillsExportsAndAFullDisk(t *testing.T) {
	if os.Getuid() != 0 {
		t.Fatal("the soak needs root, to make a cgroup and to mount a loop device")
	}
	enginetest.InPrivateMounts(t, func() {
		// An interrupted run must still remove its cgroup, though the process that reads its output has gone.
		signal.Ignore(syscall.SIGPIPE)
		interruptible, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
		t.Cleanup(stop)
		ctx, abort := context.WithCancelCause(interruptible)
		defer abort(nil)
		s := newSoak(t, abort)
		s.run(ctx, t)
		s.report.print(t)
		if err := context.Cause(ctx); err != nil {
			t.Errorf("the run ended early: %v", err)
		}
		if t.Failed() {
			t.Logf("the engine's last warnings and errors:\n%s", s.server.logTail(t))
		}
	})
}

func newSoak(t *testing.T, abort func(error)) *soak {
	s := &soak{plan: readPlan(t), cgroup: newCgroup(t, memoryLimit), causes: new(causes), report: newReport(abort)}
	s.volume = newVolume(t, s.plan.volumeBytes)
	names := []string{"hog"}
	for i := range tenantCount {
		names = append(names, fmt.Sprintf("crew-%03d", i))
	}
	s.server = newServer(t, s.cgroup, names,
		"--data-dir="+s.volume.data(), fmt.Sprint("--idempotency-ttl-seconds=", int(s.plan.idempotencyTTL().Seconds())))
	s.hog = newTenant(s.client(names[0]), 0, s.plan.seed)
	for i, name := range names[1:] {
		size := float64(s.plan.largestTenant) / math.Pow(float64(i+1), 1.5)
		s.tenants = append(s.tenants, newTenant(s.client(name), max(15, int(size)), s.plan.seed))
	}
	return s
}

func (s *soak) client(name string) client {
	return client{tenant: name, server: s.server, causes: s.causes, report: s.report}
}

func (s *soak) run(ctx context.Context, t *testing.T) {
	t.Logf("%v in cycles of %v, with seed %d: %d tenants in %d MiB of memory, on %d MiB of ext4",
		s.plan.length, s.plan.cycle, s.plan.seed, tenantCount, memoryLimit>>20, s.plan.volumeBytes>>20)
	s.start(ctx, t)
	for _, each := range s.tenants {
		each.load(ctx)
	}
	gauges := newGauges(s.cgroup, s.volume, s.server, s.causes, s.report)
	stopTraffic := s.startTraffic(ctx, gauges)
	defer stopTraffic()
	began, cyclesWithKills := time.Now(), 0
	for cycle := 1; time.Since(began) < s.plan.length && ctx.Err() == nil; cycle++ {
		// One process serves the last two thirds, because a kill would hide a leak.
		hasKills := time.Since(began) < s.plan.length/3
		if hasKills {
			cyclesWithKills++
		}
		s.runCycle(ctx, t, hasKills)
		t.Logf("cycle %2d: %s; %d failures", cycle, gauges.endCycle(), s.report.failureCount())
	}
	stopTraffic()
	if ctx.Err() == nil {
		s.restartAndCompare(ctx, t, nothing)
		gauges.judge(cyclesWithKills)
	}
	gauges.checkOOM()
}

func (s *soak) startTraffic(ctx context.Context, gauges *gauges) (stop func()) {
	traffic := newLoops(ctx)
	for worker := range workers {
		choose := skewedChoice(s.tenants, s.plan.seed, worker)
		traffic.every(time.Second*workers/operationsPerSecond, func() { choose().act(ctx) })
	}
	// The largest tenant is kept for the slow exports, as a tenant has one transfer at a time.
	exported := skewedChoice(s.tenants[1:], s.plan.seed, workers)
	traffic.every(time.Second, func() { exported().export(ctx, 0) })
	traffic.every(time.Second/2, gauges.sample)
	return traffic.stop
}

// loops repeat steps in the background.
type loops struct {
	running context.Context
	cancel  func()
	group   sync.WaitGroup
}

func newLoops(ctx context.Context) *loops {
	running, cancel := context.WithCancel(ctx)
	return &loops{running: running, cancel: cancel}
}

func (l *loops) every(period time.Duration, step func()) {
	l.group.Go(func() {
		for ticks := time.Tick(period); l.running.Err() == nil; <-ticks {
			step()
		}
	})
}

// stop waits for the steps under way, so that the outcome of each write is known.
func (l *loops) stop() {
	l.cancel()
	l.group.Wait()
}
