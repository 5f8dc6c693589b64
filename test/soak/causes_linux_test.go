//go:build privileged

package soak

import (
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"crewmemory.dev/warm-operator/engine/wire"
)

// A cause is something that the soak does to the engine, and that explains some errors.
type cause string

const (
	killed         cause = "a kill"
	filledByTenant cause = "a disk that a tenant filled"
	filledByOther  cause = "a disk with no free byte"
)

// An access is the kind of a call, which decides what may make it fail. A touch counts as a read.
type access int

const (
	reads access = iota
	writes
	deletes
)

func (c cause) explains(kind access, err error) bool {
	refusal, isRefusal := errors.AsType[*wire.Problem](err)
	if c == killed {
		return !isRefusal || refusal.Code == "not_ready"
	}
	// The engine keeps room for deletes, unless something else takes it.
	needsRoom := kind == writes || (kind == deletes && c == filledByOther)
	return isRefusal && refusal.Code == "disk_full" && needsRoom
}

// causes records when each cause was under way. It is safe for concurrent use.
type causes struct {
	mu      sync.Mutex
	periods []*period
}

type period struct {
	cause cause
	// ended is zero while it lasts.
	ended time.Time
}

func (c *causes) begin(what cause) (end func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &period{cause: what}
	c.periods = append(c.periods, p)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		p.ended = time.Now()
	}
}

// since returns the causes that have been under way at some time since a moment.
func (c *causes) since(moment time.Time) (found []cause) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.periods {
		if p.ended.IsZero() || p.ended.After(moment) {
			found = append(found, p.cause)
		}
	}
	return found
}

// explanation returns the cause of a call's error, or nothing.
func (c *causes) explanation(sent time.Time, kind access, err error) cause {
	candidates := c.since(sent)
	if i := slices.IndexFunc(candidates, func(each cause) bool { return each.explains(kind, err) }); i >= 0 {
		return candidates[i]
	}
	return ""
}

func TestACauseExplainsOnlyItsOwnErrorsWhileItLasts(t *testing.T) {
	full, broken := &wire.Problem{Status: http.StatusInsufficientStorage, Code: "disk_full"}, errors.New("EOF")
	for _, test := range []struct {
		cause       cause
		kind        access
		err         error
		isExplained bool
	}{
		{killed, reads, broken, true},
		{killed, writes, full, false},
		{killed, reads, &wire.Problem{Code: "internal"}, false},
		{filledByTenant, writes, full, true},
		{filledByTenant, writes, broken, false},
		{filledByTenant, deletes, full, false},
		{filledByOther, deletes, full, true},
		{filledByOther, reads, full, false},
	} {
		var c causes
		before := time.Now().Add(-time.Second)
		c.begin(test.cause)()
		if got := c.explanation(before, test.kind, test.err); (got != "") != test.isExplained {
			t.Errorf("%+v: got %q", test, got)
		}
		if got := c.explanation(time.Now(), test.kind, test.err); got != "" {
			t.Errorf("%+v: got %q for a call that was sent after it", test, got)
		}
	}
}
