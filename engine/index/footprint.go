package index

import (
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// Footprint is an upper estimate of the heap that the index holds. It depends only on the
// documents, not on their history, so it also says what loading them again will take.
func (x *Index) Footprint() int64 { return x.footprint }

// Growth is the most that putting a record can add to an index's Footprint.
func Growth(r record.Record) int64 {
	fields, _ := filter.ParseFields(r.Metadata) // Put reports bad metadata
	growth := rowFootprint(r.ID, len(r.Vector))
	for _, f := range fields {
		growth += fieldFootprint(f.Key) + termFootprint(f.Value) + postingFootprint
		for _, element := range f.Elements {
			growth += termFootprint(element) + postingFootprint
		}
	}
	return growth
}

// The constants cover each thing's struct and its share of the maps, trees and bitmaps
// around it. A test holds them to the measured heap.
const postingFootprint = 24

func rowFootprint(id string, dimension int) int64 {
	return 192 + allocation(len(id)) + allocation(4*dimension)
}

func fieldFootprint(key string) int64 { return 384 + allocation(len(key)) }

func termFootprint(value filter.Value) int64 { return 96 + allocation(len(value)) }

// allocation allows for Go rounding a size up to a class, or to pages above 32 KiB.
func allocation(bytes int) int64 {
	const largestClass, page = 32 << 10, 8 << 10
	if bytes > largestClass {
		return int64(bytes + page)
	}
	return int64(bytes + bytes/5 + 16)
}
