package registry

import (
	"fmt"
	"testing"
	"time"
)

func TestOnlyRepeatedReloadsAreThrashingAndItEnds(t *testing.T) {
	for name, c := range map[string]struct {
		tenants, rounds    int
		openFor, closedFor time.Duration
		wantReloads        int64
		wantThrashing      bool
	}{
		"many tenants closed once":     {200, 1, time.Second, time.Second, 200, false},
		"one closed now and then":      {1, 10, time.Hour, time.Second, 10, false},
		"one that is not wanted again": {1, 10, time.Second, time.Hour, 0, false},
		"two closed all the time":      {2, 10, time.Second, time.Second, 20, true},
	} {
		d, now := thrashDetector{evicted: map[string]evictionHistory{}}, time.Now()
		warnings := 0
		for range c.rounds {
			now = now.Add(c.openFor)
			for i := range c.tenants {
				d.noteEviction(fmt.Sprint(i), now)
			}
			now = now.Add(c.closedFor)
			for i := range c.tenants {
				if d.noteLoad(fmt.Sprint(i), now) {
					warnings++
				}
			}
		}
		isThrashing := d.isThrashing(now.Add(time.Minute))
		if d.reloads != c.wantReloads || isThrashing != c.wantThrashing || (warnings == 1) != c.wantThrashing {
			t.Errorf("%s: %d reloads, %d warnings, thrashing: %v", name, d.reloads, warnings, isThrashing)
		}
		if d.isThrashing(now.Add(thrashingWindow)) {
			t.Errorf("%s: the thrashing does not end", name)
		}
	}
}
