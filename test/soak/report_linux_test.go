//go:build privileged

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// mustHappen names the counts without which a run has not shown what it claims.
var mustHappen = []string{
	"saves", "recalls", "scope listings", "notes", "deletes and resets", "fast exports", "slow exports",
	"records compared", "errors explained by " + string(filledByTenant),
}

// A report gathers a run's figures and failures. It is safe for concurrent use.
type report struct {
	// abort ends the run, for a failure after which nothing more can be learned.
	abort func(error)
	began time.Time

	mu           sync.Mutex
	counts       map[string]int
	longest      map[string]time.Duration
	descriptions map[string]string
	failures     map[string]failure
}

// A failure stands for all of its kind, since one fault can fail thousands of calls.
type failure struct {
	count int
	first string
}

func newReport(abort func(error)) *report {
	return &report{
		abort: abort, began: time.Now(), counts: map[string]int{}, longest: map[string]time.Duration{},
		descriptions: map[string]string{}, failures: map[string]failure{},
	}
}

func (r *report) count(name string) { r.add(name, 1) }

func (r *report) add(name string, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[name] += count
}

func (r *report) noteTime(name string, taken time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.longest[name] = max(r.longest[name], taken)
}

func (r *report) describe(name, figures string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.descriptions[name] = figures
}

func (r *report) fail(kind, detail string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.failures[kind]
	if f.count == 0 {
		f.first = fmt.Sprintf("after %v: %.400s", time.Since(r.began).Round(time.Second), detail)
	}
	f.count++
	r.failures[kind] = f
}

func (r *report) failureCount() (count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.failures {
		count += f.count
	}
	return count
}

// print also fails the test if the run has failed.
func (r *report) print(t *testing.T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var table strings.Builder
	row := func(name string, figure any) { fmt.Fprintf(&table, "\n%-52s %v", name, figure) }
	for _, name := range slices.Sorted(maps.Keys(r.counts)) {
		row(name, r.counts[name])
	}
	for _, name := range slices.Sorted(maps.Keys(r.longest)) {
		row("longest "+name, r.longest[name].Round(time.Millisecond))
	}
	for _, name := range slices.Sorted(maps.Keys(r.descriptions)) {
		row(name, r.descriptions[name])
	}
	t.Logf("in %v:%s", time.Since(r.began).Round(time.Second), &table)
	for _, kind := range slices.Sorted(maps.Keys(r.failures)) {
		t.Errorf("%s, %d times; first %s", kind, r.failures[kind].count, r.failures[kind].first)
	}
	for _, name := range mustHappen {
		if r.counts[name] == 0 {
			t.Errorf("the run had no %s", name)
		}
	}
}
