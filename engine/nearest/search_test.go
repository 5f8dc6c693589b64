package nearest

import (
	"runtime"
	"slices"
	"testing"

	"crewmemory.dev/warm-operator/engine/vector"
)

const (
	rows        = 5000
	roomy       = 1 << 30
	k           = 10
	leastRecall = 0.995
)

// A scene fills a set, and returns how to draw its queries.
type scene func(sampler, *set) func() []float32

func alike(source func(sampler) func() []float32) scene {
	return func(s sampler, set *set) func() []float32 {
		draw := source(s)
		set.fill(rows, draw)
		return draw
	}
}

func clustered(count int, mean, spread float32) scene {
	return alike(func(s sampler) func() []float32 { return s.clusters(count, mean, spread) })
}

func afterFirst(first func(sampler) func() []float32) scene {
	return func(s sampler, set *set) func() []float32 {
		later := s.clusters(100, 2, 0.7)
		set.fill(1500, first(s)).fill(rows-1500, later)
		return later
	}
}

func churned(s sampler, set *set) (draw func() []float32) {
	set.fill(rows, s.clusters(100, 3, 0.7))
	for range 3 {
		draw = s.clusters(100, 1, 0.7)
		for range rows {
			set.remove(s.IntN(rows))
			set.put(s.IntN(rows), draw())
		}
	}
	return draw
}

func TestRecallDoesNotDependOnLuck(t *testing.T) {
	for name, c := range map[string]struct {
		dimension int
		scene     scene
		// mostScored bounds the share of vectors that an unfiltered search scores, or an exact scan would pass.
		mostScored float64
	}{
		"clusters":              {384, clustered(100, 0.6, 0.7), 0.03},
		"a large shared mean":   {384, clustered(100, 4, 0.7), 0.03},
		"no structure":          {384, alike(func(s sampler) func() []float32 { return s.anywhere }), 0.7},
		"near-duplicates":       {384, clustered(10, 0.6, 0.02), 0.15},
		"identical vectors":     {384, clustered(10, 0.6, 0), 0.15},
		"sparse hashed vectors": {384, alike(func(s sampler) func() []float32 { return s.hashed }), 0.05},
		"first records unlike": {384, afterFirst(func(s sampler) func() []float32 {
			return s.clusters(3, 5, 0.1)
		}), 0.03},
		"first records all zero": {384, afterFirst(func(s sampler) func() []float32 {
			return func() []float32 { return s.near(nil, 0) }
		}), 0.03},
		"heavy churn":    {384, churned, 0.03},
		"1 dimension":    {1, clustered(100, 0.1, 0.7), 0.7},
		"2 dimensions":   {2, clustered(100, 0.6, 0.7), 0.4},
		"7 dimensions":   {7, clustered(100, 0.6, 0.7), 0.1},
		"100 dimensions": {100, clustered(100, 0.6, 0.7), 0.03},
		"777 dimensions": {777, clustered(100, 0.6, 0.7), 0.03},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			set := newSet(c.dimension, roomy)
			draw := c.scene(newSampler(c.dimension), set)
			for _, every := range []int{1, 10, 100} {
				const queries = 100
				found, scored := 0, 0
				for range queries {
					query := draw()
					want, got := set.bruteForce(query, k, every), set.search(query, k, every, false)
					// Exact ties must go to the lowest slots too.
					for _, h := range got.Sorted() {
						if slices.Contains(want, h) {
							found++
						}
					}
					scored += got.scored
				}
				recall, share := float64(found)/queries/k, float64(scored)/queries/rows
				if recall < leastRecall || (every == 1 && share > c.mostScored) {
					t.Errorf("with one in %d selected: recall %.4f, from scoring %.3f of the vectors",
						every, recall, share)
				}
			}
		})
	}
}

func TestResultsDoNotDependOnTheCacheOrTheCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	const dimension = 16384 // for enough codes to share between cores
	s := newSampler(dimension)
	pool := make([][]float32, 50)
	for i := range pool {
		pool[i] = s.anywhere()
	}
	set := newSet(dimension, 0)
	for slot := range 2*bytesPerCore/(dimension/8) + segmentRows {
		set.stored = append(set.stored, pool[s.IntN(len(pool))])
		if slot%16 == 0 {
			set.Put(uint32(slot), set.stored[slot])
		}
	}
	var want []hit
	var wantScored int
	for i, c := range []struct{ cores, cached int64 }{{1, 0}, {4, 0}, {4, 5}, {2, 1000}, {3, 1000}} {
		runtime.GOMAXPROCS(int(c.cores))
		set.cache.Resize(c.cached * set.cache.entryBytes)
		got := set.search(pool[0], 30, 16, false)
		if i == 0 {
			want, wantScored = got.Sorted(), got.scored
		} else if !slices.Equal(got.Sorted(), want) || got.scored != wantScored {
			t.Errorf("%+v: got %v from %d cosines, want %v from %d", c, got.Sorted(), got.scored, want, wantScored)
		}
	}
}

func TestExactAndSmallSearchesUseNoCodes(t *testing.T) {
	s := newSampler(64)
	set := newSet(64, 0).fill(2000, s.anywhere)
	for _, segment := range set.segments {
		clear(segment.Blocks)
	}
	for _, c := range []struct {
		every   int
		isExact bool
	}{{1, true}, {3, true}, {2000/fewRows + 1, false}} {
		query := s.anywhere()
		got := set.search(query, k, c.every, c.isExact)
		if !slices.Equal(got.Sorted(), set.bruteForce(query, k, c.every)) {
			t.Errorf("%+v: got %v", c, got.Sorted())
		}
	}
}

func TestCodesThatProveWrongAreNotTrusted(t *testing.T) {
	s := newSampler(384)
	set := newSet(384, 0).fill(2000, s.anywhere)
	draw := s.clusters(50, 1, 0.7)
	for slot := range set.stored {
		set.stored[slot] = draw()
		set.units[slot] = vector.Unit(set.stored[slot])
	}
	query := draw()
	if got := set.search(query, k, 1, false).Sorted(); !slices.Equal(got, set.bruteForce(query, k, 1)) {
		t.Errorf("got %v", got)
	}
}

func TestAZeroQueryReadsNoVector(t *testing.T) {
	set, zero := newSet(8, 0).fill(2000, newSampler(8).anywhere), make([]float32, 8)
	if got := set.search(zero, k, 3, false); got.read > 0 || !slices.Equal(got.Sorted(), set.bruteForce(zero, k, 3)) {
		t.Errorf("got %v, from %d reads", got.Sorted(), got.read)
	}
}

func TestEverySelectedVectorIsFoundIfAskedFor(t *testing.T) {
	s := newSampler(8)
	for _, count := range []int{0, 1, 32, 33, fewRows + 1, segmentRows, segmentRows + 1} {
		set := newSet(8, 0).fill(count, s.anywhere)
		for name, query := range map[string][]float32{"any": s.anywhere(), "zero": make([]float32, 8)} {
			if got := set.search(query, 2000, 1, false).Sorted(); !slices.Equal(got, set.bruteForce(query, 2000, 1)) {
				t.Errorf("%s query on %d vectors: got %d", name, count, len(got))
			}
		}
	}
}
