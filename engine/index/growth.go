package index

import (
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// Growth is the most that putting these documents can add to the Footprint. It does not look at their vectors.
func (x *Index) Growth(documents []record.Record) int64 {
	f := forecast{Index: x, rowCount: x.Len(), added: map[setName]int{}}
	for _, document := range documents {
		f.addDocument(document)
	}
	slots := x.vectors.Slots()
	f.growth += x.vectors.Footprint(max(slots, f.rowCount)) - x.vectors.Footprint(slots)
	// More rows may take another span, which pays for more of the postings that there are.
	return f.growth + x.census.footprint(f.rowCount) - x.census.footprint(x.Len())
}

// NoteGrowth is the most that putting a note can add to the Footprint.
func NoteGrowth(note record.Record) int64 {
	row, _ := noteRowOf(note) // Put reports bad metadata
	return row.footprint()
}

// A forecast adds up what documents bring, and takes off nothing for what they replace.
type forecast struct {
	*Index
	growth   int64
	rowCount int
	// added counts the postings that small sets gain, since the cost of the next depends on it.
	added map[setName]int
}

// maxRemembered bounds the memory that a forecast takes.
const maxRemembered = 1 << 14

// A setName is that of a term's postings or, with no value, of a field's.
type setName struct {
	key       string
	value     filter.Value
	isElement bool
}

func (f *forecast) addDocument(document record.Record) {
	fields, _ := filter.ParseFields(document.Metadata) // Put reports bad metadata
	slot, replaces := f.find(document.ID)
	add := func(name setName, set postings, firstCost int64) {
		if !replaces || !set.contains(slot) {
			f.addToSet(name, set.len, firstCost)
		}
	}
	packedBytes := len(document.ID)
	for _, member := range fields {
		known := f.fields[member.Key]
		if known == nil {
			known = &field{}
		}
		add(setName{key: member.Key}, known.present, fieldFootprint(member.Key))
		add(setName{member.Key, member.Value, false}, f.postingsOfValue(&known.values, member.Value), termFootprint(member.Value))
		for _, element := range member.Elements {
			add(setName{member.Key, element, true}, f.postingsOfValue(&known.elements, element), termFootprint(element))
		}
		packedBytes += termIDBytes * (1 + len(member.Elements))
	}
	if replaces {
		f.growth += max(0, rowFootprint(packedBytes)-rowFootprint(len(f.rows.at(slot).packed)))
	} else {
		f.growth += rowFootprint(packedBytes)
		f.rowCount++
	}
}

// addToSet counts one more posting for a set that the index holds with this length.
func (f *forecast) addToSet(name setName, length int, firstCost int64) {
	if length >= maxFew {
		f.growth += postingFootprint
		return
	}
	added := f.added[name]
	if added == 0 && len(f.added) == maxRemembered {
		f.growth += max(firstCost, postingFootprint+surcharge(2))
		return
	}
	f.added[name] = added + 1
	if nth := length + added + 1; nth == 1 {
		f.growth += firstCost
	} else {
		f.growth += postingFootprint + surcharge(nth)
	}
}
