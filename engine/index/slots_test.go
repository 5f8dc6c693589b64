package index

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

func TestRowsTakeGivenSlotsAndKeepThem(t *testing.T) {
	d := New(nearest.NewCache(1)).Documents()
	apply := func(slot uint32, id string, number, version int64) uint32 {
		parsed, err := Parse(record.Record{
			Key:    record.Key{Kind: record.Document, ID: id},
			Number: number, Version: version, Metadata: []byte(`{"a":1}`),
		})
		if err != nil {
			t.Fatal(err)
		}
		parsed.size = 99
		return d.putWithoutVector(slot, &parsed)
	}
	got := []uint32{
		apply(600, "a", 1, 1), apply(0, "b", 2, 1),
		apply(d.rows.freeSlot(), "c", 3, 1), apply(d.rows.freeSlot(), "a", 1, 7),
	}
	d.vectors.Put(0, []float32{1})
	d.remove(0)
	if got, want := append(got, d.rows.freeSlot()), []uint32{600, 0, 1, 600, 0}; !slices.Equal(got, want) {
		t.Errorf("got slots %v, want %v", got, want)
	}
	if r := d.rows.atOrNil(600); r.ref() != (Ref{ID: "a", Size: 99}) || r.number != 1 || r.version != 7 {
		t.Errorf("got %+v", r)
	}
	if d.rows.atOrNil(0) != nil || d.rows.atOrNil(2) != nil || d.rows.atOrNil(5000) != nil {
		t.Error("an empty slot has a row")
	}
}

func TestSortedListIsASortedSliceWithinItsFootprint(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var list sortedList
	var want []uint32
	for step := range 60000 {
		item, isGrowing := random.Uint32N(3000), step/30000 == 0
		at, found := list.search(func(other uint32) int { return cmp.Compare(other, item) })
		i, wantFound := slices.BinarySearch(want, item)
		if found != wantFound {
			t.Fatalf("step %d: found is %v", step, found)
		}
		if step%100 == 0 {
			below, bytes := slices.Collect(list.before(at)), 24*cap(list.blocks)
			slices.Reverse(below)
			if !slices.Equal(below, want[:i]) || !slices.Equal(slices.Collect(list.from(at)), want[i:]) {
				t.Fatalf("step %d: the list differs around %d", step, item)
			}
			for _, block := range list.blocks {
				bytes += 4 * cap(block)
			}
			if bytes > 64+sortedItemFootprint*len(want) {
				t.Fatalf("step %d: %d items take %d bytes", step, len(want), bytes)
			}
		}
		if isGrowing && !found {
			list.insert(at, item)
			want = slices.Insert(want, i, item)
		} else if found && (!isGrowing || step%4 == 0) {
			list.remove(at)
			want = slices.Delete(want, i, i+1)
		}
	}
}
