package enginetest

import "runtime"

// HeapBytes is the size of this process's live heap.
func HeapBytes() int64 {
	runtime.GC()
	runtime.GC() // A sync.Pool is emptied only by the second collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
