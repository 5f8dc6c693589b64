package tenant

import (
	"testing"

	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/nearest"
)

func TestKeywordsThatGrowAtTheSameTimeShareTheFreeMemory(t *testing.T) {
	const limit = 16 << 20
	tracker := budget.NewTracker(limit, nearest.NewCache(2))
	newFollower := func() func(int64) error {
		return chargeKeywords(memory{tracker: tracker, charges: new(budget.Charges)}, 0)
	}
	first, second, quiet := newFollower(), newFollower(), newFollower()
	if err := first(limit * 3 / 4); err != nil {
		t.Error(err)
	}
	if second(limit*3/4) == nil {
		t.Error("two tenants have each been given most of the memory")
	}
	if err := quiet(1 << 10); err != nil {
		t.Errorf("a few more words: %v", err)
	}
}
