package index

import (
	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
)

// NoteGrowth is the most that putting a note can add to the Footprint.
func NoteGrowth(note record.Record) int64 {
	details, _ := note.NoteDetails() // Parse reports bad metadata
	row := newNoteRow(note, details)
	return row.footprint()
}

// A forecast adds up the memory that documents would add, and takes off nothing for what they replace.
type forecast struct {
	rows     *rowTable
	metadata *metadataIndex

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
	fields, _ := filter.ParseFields(document.Metadata) // Parse reports bad metadata
	slot, replaces := f.rows.slotOfID(document.ID)
	add := func(name setName, set postings, firstCost int64) {
		if !replaces || !set.contains(slot) {
			f.addToSet(name, set.len, firstCost)
		}
	}
	packedBytes := len(document.ID)
	for _, member := range fields {
		known := f.metadata.fields[member.Key]
		if known == nil {
			known = &field{}
		}
		add(setName{key: member.Key}, known.present, fieldFootprint(member.Key))
		withValue := f.metadata.postingsOfValue(&known.values, member.Value)
		add(setName{member.Key, member.Value, false}, withValue, termFootprint(member.Value))
		for _, element := range member.Elements {
			withElement := f.metadata.postingsOfValue(&known.elements, element)
			add(setName{member.Key, element, true}, withElement, termFootprint(element))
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
