package main

import "testing"

func TestContentionAddsNoGarbageToALargeHeap(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 400, 16: 400, 100: 255, 512: 50, 8192: 50} {
		if got := contendedGCPercent(mebibytes << 20); got != want {
			t.Errorf("with %d MiB live, got %d%%, want %d%%", mebibytes, got, want)
		}
	}
}
