package fair

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

// A crowd has tenants ask for slots, and remembers who got them.
type crowd struct {
	t        *testing.T
	slots    *Slots
	served   []string
	releases []func()
}

func (c *crowd) ask(tenant string, times int) (giveUp func()) {
	ctx, cancel := context.WithCancel(WithTenant(c.t.Context(), tenant))
	for range times {
		go func() {
			if release, err := c.slots.Acquire(ctx); err == nil {
				c.slots.mu.Lock()
				defer c.slots.mu.Unlock()
				c.served, c.releases = append(c.served, tenant), append(c.releases, release)
			}
		}()
		synctest.Wait()
	}
	return func() { cancel(); synctest.Wait() }
}

func (c *crowd) release(i int) { c.releases[i](); synctest.Wait() }

func (c *crowd) want(served ...string) {
	c.t.Helper()
	if !slices.Equal(c.served, served) {
		c.t.Fatalf("the slots went to %q, want %q", c.served, served)
	}
}

func TestTheLastSlotIsForATenantThatHasNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := crowd{t: t, slots: NewSlots(6)}
		c.ask("a", 10)
		c.ask("b", 10)
		c.want("a", "a", "a", "b", "b")
		c.ask("quiet", 1)
		c.want("a", "a", "a", "b", "b", "quiet")
	})
}

func TestTenantsTakeTurnsAtASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := crowd{t: t, slots: NewSlots(1)}
		c.ask("a", 4)
		c.ask("b", 2)
		for i := range 5 {
			c.release(i)
		}
		c.want("a", "a", "b", "a", "b", "a")
	})
}

func TestAWaiterThatGivesUpLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := crowd{t: t, slots: NewSlots(1)}
		c.ask("a", 1)
		c.ask("b", 3)()
		c.release(0)
		c.want("a")
		if s := c.slots; s.used+len(s.holders)+len(s.waiting) != 0 {
			t.Errorf("%d slots are used, by %d tenants, and %d wait", s.used, len(s.holders), len(s.waiting))
		}
	})
}

func TestSlotsFollowANewSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := crowd{t: t, slots: NewSlots(2)}
		c.ask("a", 1)
		c.ask("b", 1)
		c.ask("c", 1)
		c.slots.Resize(1)
		c.release(0)
		c.want("a", "b")
		c.slots.Resize(2)
		synctest.Wait()
		c.want("a", "b", "c")
	})
}
