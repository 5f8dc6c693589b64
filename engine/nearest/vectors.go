// Package nearest finds a tenant's nearest vectors while holding few of them. It scans
// 1-bit codes for an upper bound on each cosine, and then takes true cosines in order of
// upper bound, until no vector that is left can be among the best.
//
// Vectors are known by slot. Any number of searches may run at once, but not during a change.
package nearest

import (
	"math/bits"

	"crewmemory.dev/warm-operator/engine/vector"
)

// A segment is a run of slots whose codes share an axis: the mean of the vectors that came just
// before it. So the axis follows the data with no training, and no code is ever made again.
// The first segmentRows slots are in segments that double in size, so a small tenant takes little.
const (
	segmentRows   = 1024
	smallSegments = 6
)

func segmentOf(slot uint32) (segment, row int) {
	if slot >= segmentRows {
		return smallSegments - 1 + int(slot/segmentRows), int(slot % segmentRows)
	}
	segment = bits.Len32(slot / vector.BlockRows)
	return segment, int(slot) - firstSlot(segment)
}

func firstSlot(segment int) int {
	if segment >= smallSegments {
		return (segment - smallSegments + 1) * segmentRows
	}
	return 1 << segment >> 1 * vector.BlockRows
}

func rowsOf(segment int) int { return firstSlot(segment+1) - firstSlot(segment) }

// Vectors is one tenant's codes, and its part of the Cache.
type Vectors struct {
	cache  *Cache
	cached cachePart
	// segments may have gaps, whose Blocks are nil, while saved codes are being loaded.
	segments []vector.Codes
	// recent is the sum of some of the last vectors, rotated, and summed has the first coordinates of each.
	recent         []float32
	summed         map[[2]float32]bool
	rotated, spare []float32
}

// New returns an empty set of vectors, which must be closed.
func New(cache *Cache) *Vectors { return &Vectors{cache: cache, summed: map[[2]float32]bool{}} }

// Close gives back its part of the cache.
func (v *Vectors) Close() { v.cache.empty(&v.cached) }

// Put adds or replaces the vector in a slot.
func (v *Vectors) Put(slot uint32, values []float32) {
	rotation := v.cache.rotation
	if v.recent == nil {
		v.recent = make([]float32, rotation.Width())
		v.rotated = make([]float32, rotation.Width())
		v.spare = make([]float32, rotation.Width())
	}
	unit := vector.Unit(values)
	rotation.ApplyInto(v.rotated, v.spare, unit)
	segment, row := segmentOf(slot)
	if segment >= len(v.segments) || v.segments[segment].Blocks == nil {
		v.place(segment, vector.NewCodes(v.nextAxis(segment), rowsOf(segment)))
	}
	v.addToRecent()
	v.segments[segment].Set(row, v.rotated, v.spare)
	v.cache.put(&v.cached, slot, unit, false)
}

// addToRecent counts each vector once. Otherwise one that is patched or stored many
// times would become an axis, and so remain after it has been deleted.
func (v *Vectors) addToRecent() {
	if mark := [2]float32(v.rotated); len(v.summed) < segmentRows && !v.summed[mark] {
		v.summed[mark] = true
		for i, x := range v.rotated {
			v.recent[i] += x
		}
	}
}

func (v *Vectors) place(segment int, codes vector.Codes) {
	if missing := segment + 1 - len(v.segments); missing > 0 {
		v.segments = append(v.segments, make([]vector.Codes, missing)...)
		v.cache.extend(&v.cached, v.Slots())
	}
	v.segments[segment] = codes
}

// nextAxis never gives a saved segment the mean of a few vectors, as it would outlast their deletion.
func (v *Vectors) nextAxis(segment int) []float32 {
	if segment >= smallSegments && len(v.summed) < segmentRows/2 {
		return make([]float32, len(v.recent))
	}
	axis := vector.Unit(v.recent)
	if segment >= smallSegments {
		clear(v.recent)
		clear(v.summed)
	}
	return axis
}

// Remove forgets the vector in a slot.
func (v *Vectors) Remove(slot uint32) {
	segment, row := segmentOf(slot)
	v.segments[segment].Clear(row)
	v.cache.drop(&v.cached, slot)
}

// Warm offers the cache the vector that is in a slot, and reports whether it had room. It may run during searches.
func (v *Vectors) Warm(slot uint32, values []float32) bool {
	return v.cached.entries[slot].Load() != nil || v.cache.put(&v.cached, slot, vector.Unit(values), false)
}

// Search scans the codes of the slots whose bits are set, unless it is to be exact. The result must be closed.
func (v *Vectors) Search(query []float32, selected []uint64, isExact bool, ranking Ranking) *Search {
	return newSearch(v, query, selected, isExact, ranking)
}

// Codec returns what saves and restores the codes.
func (v *Vectors) Codec() Codec { return Codec{vectors: v} }

// Dimension is the length of the vectors.
func (v *Vectors) Dimension() int { return v.cache.dimension }

// Slots is how many slots there are codes for.
func (v *Vectors) Slots() int { return firstSlot(len(v.segments)) }

// Footprint is an upper estimate of the heap that Vectors takes, outside the cache, once it has used this many slots.
func (v *Vectors) Footprint(slots int) int64 {
	if slots == 0 {
		return 0
	}
	// The allocator rounds small segments up by as much as a fifth, and large ones to pages.
	const page, perSlot, perSegment, perSummed = 8 << 10, 10, 128, 32
	width := v.cache.rotation.Width()
	last, _ := segmentOf(uint32(slots - 1)) //nolint:gosec // slots are 32-bit
	rows := firstSlot(last + 1)
	floats := 5 * width
	codes := rows / vector.BlockRows * vector.BlockBytes(width)
	segments := last + 1
	forCodes := codes + min(codes/5, segments*page)
	forAxes := segments*(floats+perSegment) + 3*floats + min(rows, segmentRows)*perSummed
	return int64(forCodes + forAxes + rows*perSlot)
}
