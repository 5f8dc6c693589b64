package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/fair"
)

const (
	// Much of the heap is codes and vectors, which cost nothing to mark, so collecting twice as often is cheap.
	usualGCPercent = 50
	// A collection takes every free core. So a busy tenant's garbage delays quiet tenants, unless collections are rare.
	// They are then put off until the garbage reaches contendedGarbage bytes, or maxGCPercent of a small heap.
	contendedGarbage, maxGCPercent = 256 << 20, 400
)

// tuneGC does not override GOGC, or a GOMEMLIMIT that is lower than the plan's.
func tuneGC(plan budget.Plan) {
	debug.SetMemoryLimit(min(plan.Heap, debug.SetMemoryLimit(-1)))
	if os.Getenv("GOGC") == "" {
		paceGC(0)
	}
}

// paceGC sets the room for garbage, and runs again after the next collection. The memory limit still bounds the heap.
func paceGC(current int) {
	wanted := usualGCPercent
	if fair.IsContended() {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		wanted = contendedGCPercent(live[0].Value.Uint64())
	}
	if wanted != current {
		debug.SetGCPercent(wanted) // this stops the world
	}
	runtime.AddCleanup(new(*byte), paceGC, wanted)
}

func contendedGCPercent(liveBytes uint64) int {
	return int(min(max(100*contendedGarbage/float64(liveBytes+1), usualGCPercent), maxGCPercent))
}
