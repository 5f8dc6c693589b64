package index

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/test/enginetest"
)

func TestNeighboursAreTheSameWhetherFewOrManyAreSelected(t *testing.T) {
	const documents = 2000
	source, x := rand.New(rand.NewPCG(1, 2)), New(nearest.NewCache(8))
	// Slots are given in order of arrival, so they differ from the order of numbers.
	slotOf := make([]uint32, documents)
	for slot, i := range source.Perm(documents) {
		slotOf[i] = uint32(slot)
		enginetest.Must(t, x.Put(record.Record{
			Key:    record.Key{Kind: record.Document, ID: fmt.Sprint(i)},
			Number: int64(i + 1), Metadata: []byte(`{}`), Vector: []float32{1},
		}))
	}
	for _, count := range []int{1, 2, 10, 1000} {
		var inOrder []uint32
		for _, i := range slices.Sorted(slices.Values(source.Perm(documents)[:count])) {
			inOrder = append(inOrder, slotOf[i])
		}
		finder := newNeighbourFinder(&x.Documents().rows, roaring.BitmapOf(inOrder...).ToDense())
		for i, slot := range inOrder {
			want := slices.Delete(slices.Clone(inOrder[max(0, i-1):min(i+2, count)]), min(i, 1), min(i, 1)+1)
			if got := finder.of(slot); !slices.Equal(got, want) {
				t.Fatalf("of %d selected, the neighbours of slot %d are %v, want %v", count, slot, got, want)
			}
		}
		if hasSorted := finder.sorted != nil; hasSorted != (count <= 10) {
			t.Errorf("of %d selected: sorted is %v", count, hasSorted)
		}
	}
}
