package index

import (
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// Footprint is an upper estimate of the heap that the index holds. It depends only on the
// records, not on their history, so it also says what loading them again will take.
func (x *Index) Footprint() int64 { return x.footprint + x.notes.footprint }

// Growth is the most that putting these documents can add to the Footprint. One that
// replaces another may come without its vector.
func (x *Index) Growth(documents []record.Record) (growth int64) {
	// Past this many, new terms are counted each time that they occur, so that counting takes little memory.
	const remembered = 1 << 14
	type name struct {
		key       string
		value     filter.Value
		isElement bool
	}
	counted := map[name]bool{}
	add := func(n name, exists bool, footprint int64) {
		if exists || counted[n] {
			return
		}
		if growth += footprint; len(counted) < remembered {
			counted[n] = true
		}
	}
	for _, document := range documents {
		fields, _ := filter.ParseFields(document.Metadata) // Put reports bad metadata
		postings := len(fields)
		for _, member := range fields {
			f := x.fields[member.Key]
			add(name{key: member.Key}, f != nil, fieldFootprint(member.Key))
			add(name{member.Key, member.Value, false}, f != nil && f.values.Has(&term{value: member.Value}), termFootprint(member.Value))
			for _, element := range member.Elements {
				add(name{member.Key, element, true}, f != nil && f.elements.Has(&term{value: element}), termFootprint(element))
			}
			postings += len(member.Elements)
		}
		if old, replaces := x.find(document.ID); replaces {
			postings = max(0, postings-len(old.terms))
		} else {
			growth += rowFootprint(document.ID, len(document.Vector))
		}
		growth += int64(postings) * postingFootprint
	}
	return growth
}

// NoteGrowth is the most that putting a note can add to the Footprint.
func NoteGrowth(note record.Record) int64 {
	row, _ := noteRowOf(note) // Put reports bad metadata
	return row.footprint()
}

// IsHollow reports whether most of the index's tables, which never shrink, stand empty.
// Footprint leaves that out, so a hollow index should be built again.
func (x *Index) IsHollow() bool { return len(x.freeSlots) > max(3*x.Len(), 1<<14) }

// The constants cover each thing's struct and its share of the maps, trees and bitmaps
// around it. A test holds them to the measured heap.
const postingFootprint = 24

func rowFootprint(id string, dimension int) int64 {
	return 192 + allocation(len(id)) + allocation(4*dimension)
}

func (r *noteRow) footprint() int64 {
	return 128 + allocation(len(r.ID)) + allocation(len(r.project)) + allocation(len(r.source))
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
