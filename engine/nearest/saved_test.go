package nearest

import (
	"bytes"
	"errors"
	"slices"
	"testing"
)

func (s *set) saved() (data []byte) {
	for place := range s.Codec().Segments() {
		data = s.Codec().Append(data, "store", place, func(slot uint32) Label { return Label{int64(slot), -1} })
	}
	return data
}

func TestRestoredCodesSearchAsBefore(t *testing.T) {
	s := newSampler(100)
	draw := s.clusters(100, 1, 0.7)
	before, after := newSet(100, 0).fill(3500, draw), newSet(100, 0)
	next := uint32(FirstSaved)
	err := after.Codec().Restore(bytes.NewReader(before.saved()), "store", func(slot uint32, label Label) error {
		next++
		if slot != next-1 || label != (Label{int64(slot), -1}) {
			t.Fatalf("slot %d came with %v", slot, label)
		}
		return nil
	})
	if err != nil || next != 4096 {
		t.Fatalf("restored up to slot %d: %v", next, err)
	}
	after.stored = before.stored
	for slot := range uint32(FirstSaved) {
		after.Put(slot, before.stored[slot])
	}
	for range 20 {
		query := draw()
		want, got := before.search(query, k, 1, false), after.search(query, k, 1, false)
		if got.scored != want.scored || !slices.Equal(got.Sorted(), want.Sorted()) {
			t.Fatalf("got %v, want %v", got.Sorted(), want.Sorted())
		}
	}
}

func TestOnlyWholeSegmentsAreRestored(t *testing.T) {
	original := newSet(100, 0).fill(3000, newSampler(100).anywhere)
	whole, size := original.saved(), original.Codec().SegmentBytes()
	flipped := slices.Clone(whole)
	flipped[size+size/2] ^= 1
	for name, c := range map[string]struct {
		data            []byte
		dimension, want int
	}{
		"cut short":         {whole[:len(whole)-1], 100, 1},
		"a flipped bit":     {flipped, 100, 1},
		"zeros":             {make([]byte, len(whole)), 100, 0},
		"out of place":      {whole[size:], 100, 0},
		"another dimension": {whole, 101, 0},
	} {
		restored := newSet(c.dimension, 0)
		err := restored.Codec().Restore(bytes.NewReader(c.data), "store", func(uint32, Label) error { return nil })
		if !errors.Is(err, ErrUnreadable) || restored.Codec().Segments() != c.want {
			t.Errorf("%s: restored %d segments, want %d: %v", name, restored.Codec().Segments(), c.want, err)
		}
	}
}

func TestNoSavedAxisIsMadeOfAFewVectors(t *testing.T) {
	set := newSet(8, 0)
	set.fill(FirstSaved+1, func() []float32 { return []float32{1, 2, 3, 4, 5, 6, 7, 8} })
	if axis := set.segments[smallSegments].Axis; slices.Max(axis) != 0 {
		t.Errorf("the axis is %v", axis)
	}
}
