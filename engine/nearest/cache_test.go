package nearest

import (
	"testing"

	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestCacheKeepsHotVectorsWithinItsBound(t *testing.T) {
	s := newSampler(128)
	draw := s.clusters(100, 0.5, 0.5)
	a := newSet(128, 0)
	bound := 2 * hotRows * a.cache.entryBytes
	a.cache.Resize(bound)
	b := &set{Vectors: New(a.cache)}
	a.fill(6*hotRows, draw)
	b.fill(2*hotRows, draw)
	query := draw()
	first, second := b.search(query, k, 1, false), b.search(query, k, 1, false)
	if first.read == 0 || second.read != 0 {
		t.Fatalf("a search read %d vectors, and its repeat %d", first.read, second.read)
	}
	for _, h := range b.search(query, k, 1, false).Sorted() {
		b.put(int(h.slot), b.stored[h.slot])
		if !b.cached.entries[h.slot].Load().wasRead.Load() {
			t.Error("a patch has made a hot vector the first to go")
		}
	}
	a.search(query, k, 1, true)
	a.fill(4*hotRows, draw)
	if b.search(query, k, 1, false).read != 0 {
		t.Error("another tenant's exact search and writes pushed out the hot vectors")
	}
	if got := a.cache.Bytes(); got != bound {
		t.Errorf("the cache holds %d bytes, want %d", got, bound)
	}
	a.cache.Resize(bound / 4)
	if got := a.cache.Bytes(); got != bound/4 {
		t.Errorf("the shrunk cache holds %d bytes, want %d", got, bound/4)
	}
	a.Close()
	for slot := range b.stored {
		b.remove(slot)
	}
	if got := a.cache.Bytes(); got != 0 {
		t.Errorf("with no vectors left, the cache holds %d bytes", got)
	}
}

func TestOneTenantsSearchesDoNotFlushAnothersHotVectors(t *testing.T) {
	draw := newSampler(128).clusters(100, 0.5, 0.5)
	noisy := newSet(128, 0)
	noisy.cache.Resize(hotRows / 2 * noisy.cache.entryBytes)
	quiet := &set{Vectors: New(noisy.cache)}
	noisy.fill(2*hotRows, draw)
	quiet.fill(fewRows/2, draw)
	query := draw()
	quiet.search(query, k, 1, false)
	for range 4 {
		noisy.search(draw(), k, 1, true)
	}
	if read := quiet.search(query, k, 1, false).read; read != 0 {
		t.Errorf("the quiet tenant had to read %d vectors again", read)
	}
}

func TestAFullCacheKeepsNoReplacedVector(t *testing.T) {
	set := newSet(2, 0)
	set.cache.Resize(set.cache.entryBytes)
	set.put(0, []float32{1, 0})
	set.put(0, []float32{0, 1})
	if got := set.search([]float32{0, 1}, 1, 1, false).Sorted(); got[0].cosine != 1 {
		t.Errorf("got %v", got)
	}
}

func TestFootprintAndCacheCoverTheHeap(t *testing.T) {
	for _, dimension := range []int{3, 385, 1536} {
		for _, count := range []int{300, 5000} {
			cache, s := NewCache(dimension), newSampler(dimension)
			cache.Resize(roomy)
			before, vectors := enginetest.HeapBytes(), New(cache)
			for slot := range uint32(count) {
				vectors.Put(slot, s.anywhere())
			}
			heap := enginetest.HeapBytes() - before
			if estimate := vectors.Footprint(count) + cache.Bytes(); estimate < heap || estimate > heap*3/2 {
				t.Errorf("%d vectors of %d dimensions take %d bytes, and are charged %d",
					count, dimension, heap, estimate)
			}
		}
	}
}
