package nearest

import (
	"math"
	"math/bits"

	"crewmemory.dev/warm-operator/engine/vector"
)

const (
	// fewRows are searched exactly, which costs about what preparing a scan would.
	fewRows = 256
	// hotRows is how many vectors one search may push into the cache. The rest of a long one would only flush it.
	hotRows = 1024
	// Vectors are looked up a batch at a time, as a store reads several faster than each alone.
	batchRows, batchBytes = 32, 96 << 10
)

// Ranking is the best of the vectors that a search has scored.
type Ranking interface {
	// Offer may keep the unit vector, but not change it.
	Offer(slot uint32, cosine float32, unit []float32)
	// Threshold is the least cosine that could still enter, or -Inf.
	Threshold() float32
}

// Search is a search under way. Which vectors it scores does not depend on which are in the cache.
type Search struct {
	// Yield, unless it is nil, is called between batches. If it returns an error, the search ends unfinished.
	Yield func() error

	vectors *Vectors
	ranking Ranking
	unit    []float32
	queue   *queue
	// An exact search walks the queue's masks, and is at this block.
	isExact bool
	block   int
	// A zero query has cosine 0 with everything, and needs no vector.
	isZero bool
	batch  []candidate
	// boundSlack is added to every upper bound once a cosine has been seen above its own. So if the codes
	// were of no use, the search would turn into an exact one.
	boundSlack float32
	supplied   int
}

type candidate struct {
	slot       uint32
	upperBound float32
	unit       []float32
}

func newSearch(v *Vectors, query []float32, selected []uint64, isExact bool, ranking Ranking) *Search {
	rows := 0
	for _, word := range selected {
		rows += bits.OnesCount64(word)
	}
	s := &Search{
		vectors: v,
		ranking: ranking,
		unit:    vector.Unit(query),
		queue:   newQueue(v.Slots(), selected),
		isExact: isExact || rows <= fewRows,
		batch:   make([]candidate, 0, max(1, min(batchRows, batchBytes/4/len(query)))),
	}
	s.isZero = vector.Dot(s.unit, s.unit) == 0
	if s.isZero {
		s.isExact = true
	} else if !s.isExact {
		s.queue.scan(v.segments, vector.NewQuery(v.cache.rotation.Apply(s.unit)))
	}
	return s
}

// Close frees the search's memory for another.
func (s *Search) Close() { spareQueues.Put(s.queue) }

// Advance scores vectors until the ranking is final, or it needs some that are not in the cache.
// It then returns their slots, and must be called again with those vectors, in that order.
// Vectors may change between calls; the caller must check that no slot that it is offered or asked for has.
func (s *Search) Advance(supplied [][]float32) (needed []uint32) {
	s.receive(supplied)
	for s.score() && (s.Yield == nil || s.Yield() == nil) {
		needed = s.takeBatch()
		if len(needed) > 0 || len(s.batch) == 0 {
			break
		}
	}
	return needed
}

func (s *Search) receive(supplied [][]float32) {
	v := s.vectors
	for i := range s.batch {
		if c := &s.batch[i]; c.unit == nil {
			c.unit = vector.Unit(supplied[0])
			supplied = supplied[1:]
			s.supplied++
			v.cache.put(&v.cached, c.slot, c.unit, s.supplied <= hotRows)
		}
	}
}

// score empties the batch, and reports whether vectors after it could still enter the ranking.
func (s *Search) score() bool {
	for i, c := range s.batch {
		if c.upperBound+s.boundSlack < s.ranking.Threshold() {
			return false
		} else if i+1 < len(s.batch) {
			vector.Prefetch(s.batch[i+1].unit)
		}
		cosine := vector.Cosine(s.unit, c.unit)
		s.boundSlack = max(s.boundSlack, 2*(cosine-c.upperBound))
		s.ranking.Offer(c.slot, cosine, c.unit)
	}
	s.batch = s.batch[:0]
	return true
}

func (s *Search) takeBatch() (missing []uint32) {
	for threshold := s.ranking.Threshold(); len(s.batch) < cap(s.batch); {
		c, found := s.next(threshold)
		if !found {
			break
		}
		s.batch = append(s.batch, c)
	}
	// The cache is read in a loop of its own, so that the processor overlaps the waits for memory.
	for i, c := range s.batch {
		if s.isZero {
			s.batch[i].unit = s.unit
			continue
		}
		s.batch[i].unit = s.vectors.cached.get(c.slot)
		if s.batch[i].unit == nil {
			missing = append(missing, c.slot)
		}
	}
	return missing
}

func (s *Search) next(threshold float32) (c candidate, found bool) {
	q := s.queue
	if !s.isExact {
		c.upperBound = q.peek()
		if c.upperBound == negativeInfinity || c.upperBound+s.boundSlack < threshold {
			return c, false
		}
		c.slot = q.pop()
		return c, true
	}
	for ; s.block < len(q.masks); s.block++ {
		if mask := q.masks[s.block]; mask != 0 {
			q.masks[s.block] &= mask - 1
			slot := uint32(s.block*vector.BlockRows + bits.TrailingZeros32(mask)) //nolint:gosec // slots are 32-bit
			return candidate{slot: slot, upperBound: float32(math.Inf(1))}, true
		}
	}
	return c, false
}
