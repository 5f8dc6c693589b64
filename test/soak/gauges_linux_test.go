//go:build privileged

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A gauge is something that must level off.
type gauge struct {
	name string
	// unit is what a reading is divided by, to be shown.
	unit int64
	// slack is how many units it may rise by, besides a tenth.
	slack int64
	peak  int64
	// cycles has the readings of each cycle, the last of which is under way.
	cycles [][]int64
}

func median(readings []int64) int64 {
	if len(readings) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(readings))[len(readings)/2]
}

// levels returns the medians of the last cycles, and of as many before those.
func (g *gauge) levels(window int) (earlier, later int64) {
	ended := g.cycles[:len(g.cycles)-1]
	last := len(ended) - window
	return median(slices.Concat(ended[last-window : last]...)), median(slices.Concat(ended[last:]...))
}

func (g *gauge) isLevel(window int) bool {
	earlier, later := g.levels(window)
	return earlier > 0 && later > 0 && later <= earlier+earlier/10+g.slack*g.unit
}

// gauges samples the engine's use of the machine. It is safe for concurrent use.
type gauges struct {
	cgroup cgroup
	volume volume
	server *server
	causes *causes
	report *report

	mu  sync.Mutex
	all []*gauge
}

func newGauges(group cgroup, disk volume, engine *server, under *causes, to *report) *gauges {
	return &gauges{cgroup: group, volume: disk, server: engine, causes: under, report: to, all: []*gauge{
		{name: "MiB of anonymous memory", unit: 1 << 20, slack: 4, cycles: [][]int64{nil}},
		{name: "open files", unit: 1, slack: 8, cycles: [][]int64{nil}},
		{name: "MiB on the volume", unit: 1 << 20, slack: 4, cycles: [][]int64{nil}},
		{name: "files on the volume", unit: 1, slack: 8, cycles: [][]int64{nil}},
	}}
}

// sample counts a reading towards the levels only if no fault is under way.
func (g *gauges) sample() {
	g.checkOOM()
	began := time.Now()
	memory, memoryErr := g.cgroup.anonymousBytes()
	openFiles, processErr := g.server.openFiles()
	bytes, files, volumeErr := g.volume.used()
	isCalm := len(g.causes.since(began)) == 0
	if err := errors.Join(memoryErr, processErr, volumeErr); err != nil && isCalm {
		g.report.fail("a gauge cannot be read", err.Error())
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, reading := range []int64{memory, openFiles, bytes, files} {
		each := g.all[i]
		each.peak = max(each.peak, reading)
		if last := len(each.cycles) - 1; isCalm {
			each.cycles[last] = append(each.cycles[last], reading)
		}
	}
}

func (g *gauges) checkOOM() {
	kills, err := g.cgroup.oomKills()
	g.report.describe("kills for memory", fmt.Sprint(kills))
	if err != nil {
		g.report.abort(err)
	} else if kills > 0 {
		g.report.abort(errors.New("the engine was killed for memory"))
	}
}

// endCycle returns the cycle's medians, in words.
func (g *gauges) endCycle() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	var parts []string
	for _, each := range g.all {
		parts = append(parts, fmt.Sprint(median(each.cycles[len(each.cycles)-1])/each.unit, " ", each.name))
		each.cycles = append(each.cycles, nil)
	}
	return strings.Join(parts, ", ")
}

// judge compares two halves of the last process's life, less a fifth in which it fills its caches.
func (g *gauges) judge(cyclesWithKills int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, each := range g.all {
		window := (len(each.cycles) - 1 - cyclesWithKills) * 2 / 5
		if window == 0 {
			g.report.describe(each.name, fmt.Sprintf("at most %d; too short a run for a level", each.peak/each.unit))
			continue
		}
		earlier, later := each.levels(window)
		figures := fmt.Sprintf("%d, then %d; at most %d", earlier/each.unit, later/each.unit, each.peak/each.unit)
		g.report.describe(each.name, figures)
		if !each.isLevel(window) {
			g.report.fail(each.name+" did not level off", figures)
		}
	}
}

func TestAGaugeIsLevelOnlyIfItHasStoppedRising(t *testing.T) {
	for _, test := range []struct {
		cycles  [][]int64
		isLevel bool
	}{
		{[][]int64{{10}, {100, 100}, {100}, {105, 900}, {105}, nil}, true},
		{[][]int64{{90}, {100}, {110}, {120}, {130}, nil}, false},
		{[][]int64{{100}, {100}, {100}, nil, nil, nil}, false},
	} {
		if g := (gauge{unit: 1, slack: 2, cycles: test.cycles}); g.isLevel(2) != test.isLevel {
			t.Errorf("%+v: got the opposite", test)
		}
	}
}
