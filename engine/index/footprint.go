package index

import (
	"slices"

	"crewmemory.dev/warm-operator/engine/filter"
)

// The constants cover each thing's struct and its share of the lists, maps and bitmaps
// around it. A test holds them to the measured heap.
const sortedItemFootprint = 7

func rowFootprint(packedBytes int) int64 { return 42 + 2*sortedItemFootprint + allocation(packedBytes) }

func fieldFootprint(key string) int64 { return 304 + allocation(len(key)) }

func termFootprint(value filter.Value) int64 {
	return 24 + sortedItemFootprint + allocation(len(value))
}

// A bitmap has a container for each span of slots, which is an array of two bytes a slot, with
// room to double, until that would outgrow a bit for every slot. So in each span only the first
// countedPerSpan slots of a set cost memory, and a value that all rows have costs next to nothing.
const (
	spanSlots        = 1 << 16
	postingFootprint = 4
	countedPerSpan   = 2560
)

// postingCosts keeps the footprint of all postings.
type postingCosts struct {
	// byTier counts the postings that are among the first countedPerSpan of their set, among the next, and so on.
	byTier     []int64
	surcharges int64
}

// count adds or, with a change of -1, takes away the nth posting of some set.
func (c *postingCosts) count(nth int, change int64) {
	if nth == 1 {
		return // the footprint of its term or field includes it
	}
	tier := (nth - 1) / countedPerSpan
	if tier == len(c.byTier) {
		c.byTier = append(c.byTier, 0)
	}
	c.byTier[tier] += change
	c.surcharges += change * surcharge(nth)
}

func (c *postingCosts) footprint(rows int) int64 {
	footprint := c.surcharges
	spans := (rows + spanSlots - 1) / spanSlots
	for _, count := range c.byTier[:min(spans, len(c.byTier))] {
		footprint += count * postingFootprint
	}
	return footprint
}

// surcharge is the share of the nth posting of a set in the set's struct and list, and later in its bitmap.
func surcharge(nth int) int64 {
	switch {
	case nth == 2:
		return 56
	case nth <= maxFew:
		return 12
	}
	return 0
}

// smallAllocations is by size in units of 16 bytes, which is as little as an object can keep alive.
var smallAllocations = func() (classes [33]int64) {
	for i := range classes {
		classes[i] = int64(cap(slices.Grow([]byte(nil), 16*i)))
	}
	return classes
}()

// allocation allows for Go rounding a size up to a class, or to pages above 32 KiB.
func allocation(bytes int) int64 {
	const largestClass, page = 32 << 10, 8 << 10
	switch units := (bytes + 15) / 16; {
	case units < len(smallAllocations):
		return smallAllocations[units]
	case bytes > largestClass:
		return int64(bytes + page)
	}
	return int64(bytes + bytes/5 + 16)
}
