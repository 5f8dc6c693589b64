package index

import (
	"iter"
	"strings"

	"crewmemory.dev/warm-operator/engine/filter"
)

// A field is one metadata key. It lasts as long as some row has the key.
type field struct {
	key     string
	id      uint32
	present postings
	// values lists the terms that rows have under the key, and elements those that their arrays hold.
	values, elements sortedList
}

func (f *field) list(elements bool) *sortedList {
	if elements {
		return &f.elements
	}
	return &f.values
}

// A term is one value of a field, with the rows that have it. Most, such as ids and times,
// belong to a single row, so their size counts.
type term struct {
	value filter.Value
	// tag is the id of the field, above the flags.
	tag uint32
	// rows is the only slot or, with sharedFlag, an index into metadataIndex.shared. It is an array so
	// that it can be sliced as postings.
	rows [1]uint32
}

const (
	elementFlag = 1 << iota
	sharedFlag
	flagBits = iota
)

func (t *term) fieldID() uint32 { return t.tag >> flagBits }
func (t *term) isElement() bool { return t.tag&elementFlag != 0 }
func (t *term) isShared() bool  { return t.tag&sharedFlag != 0 }

// A metadataIndex is an inverted index from metadata keys and values to the slots that have them.
type metadataIndex struct {
	fields    map[string]*field
	fieldByID pool[*field]
	terms     pool[term]
	// shared holds the postings of the terms that more than one row has.
	shared pool[postings]

	// termBytes is the footprint of the fields and terms, without their postings.
	termBytes    int64
	postingCosts postingCosts
}

func newMetadataIndex() metadataIndex { return metadataIndex{fields: map[string]*field{}} }

// footprint takes the number of rows, on which the size of a bitmap depends.
func (m *metadataIndex) footprint(rows int) int64 {
	return m.termBytes + m.postingCosts.footprint(rows)
}

func (m *metadataIndex) isMostlyEmpty() bool { return len(m.terms.free) > max(3*m.terms.used(), 1<<17) }

// postingsOf returns a view, which must not be changed.
func (m *metadataIndex) postingsOf(t *term) postings {
	if t.isShared() {
		return *m.shared.at(t.rows[0])
	}
	return postings{few: t.rows[:], len: 1}
}

func (m *metadataIndex) placeOfValue(list *sortedList, value filter.Value) (place, bool) {
	return list.search(func(id uint32) int { return strings.Compare(string(m.terms.at(id).value), string(value)) })
}

// postingsOfValue returns a view, which is empty if the list has no such value.
func (m *metadataIndex) postingsOfValue(list *sortedList, value filter.Value) postings {
	if at, found := m.placeOfValue(list, value); found {
		return m.postingsOf(m.terms.at(list.item(at)))
	}
	return postings{}
}

// ascend yields the terms whose values are in [from, to). An empty to is no bound.
func (m *metadataIndex) ascend(list *sortedList, from, to filter.Value) iter.Seq[*term] {
	return func(yield func(*term) bool) {
		start, _ := m.placeOfValue(list, from)
		for id := range list.from(start) {
			if t := m.terms.at(id); (to != "" && t.value >= to) || !yield(t) {
				return
			}
		}
	}
}

// descend yields the terms whose values are below one, greatest first.
func (m *metadataIndex) descend(list *sortedList, below filter.Value) iter.Seq[*term] {
	return func(yield func(*term) bool) {
		end, _ := m.placeOfValue(list, below)
		for id := range list.before(end) {
			if !yield(m.terms.at(id)) {
				return
			}
		}
	}
}

// walk yields a field's ordered values, from a rank or, if that is empty, from the first.
func (m *metadataIndex) walk(f *field, from filter.Value, descending bool) iter.Seq[*term] {
	switch {
	case !descending:
		return m.ascend(&f.values, from, filter.FirstUnordered)
	case from == "":
		return m.descend(&f.values, filter.FirstUnordered)
	}
	// The rank may come from a client, so it is not parsed. This is above all that have it.
	return m.descend(&f.values, min(from+"\xff", filter.FirstUnordered))
}

// valueIn returns what a row has under a field, which is empty for nothing, and whether that has an order.
func (m *metadataIndex) valueIn(r *row, f *field) (filter.Value, bool) {
	for id := range r.terms() {
		if t := m.terms.at(id); t.fieldID() == f.id && !t.isElement() {
			return t.value, t.value.IsOrdered()
		}
	}
	return "", false
}

// add enters a slot under all of its values, and appends the ids of their terms.
func (m *metadataIndex) add(slot uint32, fields []filter.Field, terms []uint32) []uint32 {
	for _, member := range fields {
		f := m.fields[member.Key]
		if f == nil {
			f = &field{key: strings.Clone(member.Key)}
			f.id = m.fieldByID.add(f)
			m.fields[f.key] = f
			m.termBytes += fieldFootprint(f.key)
		}
		m.addPosting(&f.present, slot)
		terms = append(terms, m.addTerm(slot, f, member.Value, false))
		for _, element := range member.Elements {
			terms = append(terms, m.addTerm(slot, f, element, true))
		}
	}
	return terms
}

func (m *metadataIndex) addTerm(slot uint32, f *field, value filter.Value, isElement bool) (id uint32) {
	list := f.list(isElement)
	at, found := m.placeOfValue(list, value)
	if !found {
		owned := filter.Value(strings.Clone(string(value)))
		added := term{value: owned, tag: f.id << flagBits, rows: [1]uint32{slot}}
		if isElement {
			added.tag |= elementFlag
		}
		id = m.terms.add(added)
		list.insert(at, id)
		m.termBytes += termFootprint(value)
		return id
	}
	id = list.item(at)
	t := m.terms.at(id)
	if !t.isShared() {
		t.rows[0] = m.shared.add(postings{few: append(make([]uint32, 0, 2), t.rows[0]), len: 1})
		t.tag |= sharedFlag
	}
	m.addPosting(m.shared.at(t.rows[0]), slot)
	return id
}

// remove undoes add for the row that is, or was, in a slot.
func (m *metadataIndex) remove(slot uint32, r *row) {
	// A field's own term comes before those of its elements, so the field must outlast the loop.
	var emptied []*field
	for id := range r.terms() {
		t := m.terms.at(id)
		f := *m.fieldByID.at(t.fieldID())
		if !t.isElement() {
			m.removePosting(&f.present, slot)
			if f.present.len == 0 {
				emptied = append(emptied, f)
			}
		}
		m.removeTerm(slot, f, id)
	}
	for _, f := range emptied {
		delete(m.fields, f.key)
		m.fieldByID.remove(f.id)
		m.termBytes -= fieldFootprint(f.key)
	}
}

func (m *metadataIndex) removeTerm(slot uint32, f *field, id uint32) {
	t := m.terms.at(id)
	if !t.isShared() {
		list := f.list(t.isElement())
		at, _ := m.placeOfValue(list, t.value)
		list.remove(at)
		m.termBytes -= termFootprint(t.value)
		m.terms.remove(id)
		return
	}
	shared := m.shared.at(t.rows[0])
	m.removePosting(shared, slot)
	if shared.len == 1 {
		only := shared.few[0]
		m.shared.remove(t.rows[0])
		t.rows[0] = only
		t.tag &^= sharedFlag
	}
}

func (m *metadataIndex) addPosting(p *postings, slot uint32) {
	p.add(slot)
	m.postingCosts.count(p.len, +1)
}

func (m *metadataIndex) removePosting(p *postings, slot uint32) {
	m.postingCosts.count(p.len, -1)
	p.remove(slot)
}
