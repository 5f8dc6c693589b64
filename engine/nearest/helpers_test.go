package nearest

import (
	"cmp"
	"math/rand/v2"

	"crewmemory.dev/warm-operator/engine/topk"
	"crewmemory.dev/warm-operator/engine/vector"
)

type hit struct {
	slot   uint32
	cosine float32
}

func compareHits(a, b hit) int {
	return cmp.Or(cmp.Compare(b.cosine, a.cosine), cmp.Compare(a.slot, b.slot))
}

// A tally is a Ranking that counts what it is offered.
type tally struct {
	*topk.Heap[hit]
	scored, read int
}

func (r *tally) Offer(slot uint32, cosine float32, _ []float32) {
	r.scored++
	r.Heap.Offer(hit{slot, cosine})
}

func (r *tally) Threshold() float32 {
	if last, isFull := r.Last(); isFull {
		return last.cosine
	}
	return negativeInfinity
}

// A set keeps beside Vectors what a store would.
type set struct {
	*Vectors
	stored, units [][]float32
}

func newSet(dimension int, cacheBytes int64) *set {
	cache := NewCache(dimension)
	cache.Resize(cacheBytes)
	return &set{Vectors: New(cache)}
}

func (s *set) put(slot int, v []float32) {
	if slot == len(s.stored) {
		s.stored, s.units = append(s.stored, nil), append(s.units, nil)
	}
	s.Put(uint32(slot), v)
	s.stored[slot], s.units[slot] = v, vector.Unit(v)
}

func (s *set) fill(count int, draw func() []float32) *set {
	for range count {
		s.put(len(s.stored), draw())
	}
	return s
}

func (s *set) remove(slot int) {
	s.stored[slot] = nil
	s.Remove(uint32(slot))
}

// search selects one slot in every.
func (s *set) search(query []float32, k, every int, isExact bool) *tally {
	selected := make([]uint64, (len(s.stored)+63)/64)
	for slot := 0; slot < len(s.stored); slot += every {
		if s.stored[slot] != nil {
			selected[slot/64] |= 1 << (slot % 64)
		}
	}
	ranking := &tally{Heap: topk.New(k, compareHits)}
	search := s.Search(query, selected, isExact, ranking)
	defer search.Close()
	for needed := search.Advance(nil); len(needed) > 0; {
		var supplied [][]float32
		for _, slot := range needed {
			supplied = append(supplied, s.stored[slot])
		}
		ranking.read += len(needed)
		needed = search.Advance(supplied)
	}
	return ranking
}

func (s *set) bruteForce(query []float32, k, every int) []hit {
	best, unit := topk.New(k, compareHits), vector.Unit(query)
	for slot := 0; slot < len(s.stored); slot += every {
		if s.stored[slot] != nil {
			best.Offer(hit{uint32(slot), vector.Cosine(unit, s.units[slot])})
		}
	}
	return best.Sorted()
}

type sampler struct {
	*rand.Rand
	dimension int
}

func newSampler(dimension int) sampler { return sampler{rand.New(rand.NewPCG(1, 2)), dimension} }

// near adds noise of about this length.
func (s sampler) near(centre []float32, distance float32) []float32 {
	v := make([]float32, s.dimension)
	for i := range v {
		v[i] = s.Float32() - 0.5
	}
	for i, x := range vector.Unit(v) {
		v[i] = distance * x
	}
	for i, x := range centre {
		v[i] += x
	}
	return v
}

func (s sampler) anywhere() []float32 { return s.near(nil, 1) }

// clusters draws around this many centres, which lie around a mean of this length.
func (s sampler) clusters(count int, mean, spread float32) func() []float32 {
	shared, centres := s.near(nil, mean), make([][]float32, count)
	for i := range centres {
		centres[i] = s.near(shared, 1)
	}
	return func() []float32 { return s.near(centres[s.IntN(count)], spread) }
}

// hashed is a bag of a few words, as a hashing embedder gives.
func (s sampler) hashed() []float32 {
	v := make([]float32, s.dimension)
	for range 1 + s.IntN(6) {
		word := s.IntN(1 + s.IntN(2*s.dimension))
		v[word/2] += float32(word%2*2 - 1)
	}
	return v
}
