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
	// rows is the only slot or, with sharedFlag, an index into Index.shared. It is an array so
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

// postingsOf returns a view, which must not be changed.
func (x *Index) postingsOf(t *term) postings {
	if t.isShared() {
		return *x.shared.at(t.rows[0])
	}
	return postings{few: t.rows[:], len: 1}
}

func (x *Index) placeOfValue(list *sortedList, value filter.Value) (place, bool) {
	return list.search(func(id uint32) int { return strings.Compare(string(x.terms.at(id).value), string(value)) })
}

// postingsOfValue returns a view, which is empty if the list has no such value.
func (x *Index) postingsOfValue(list *sortedList, value filter.Value) postings {
	if at, found := x.placeOfValue(list, value); found {
		return x.postingsOf(x.terms.at(list.item(at)))
	}
	return postings{}
}

// ascend yields the terms whose values are in [from, to). An empty to is no bound.
func (x *Index) ascend(list *sortedList, from, to filter.Value) iter.Seq[*term] {
	return func(yield func(*term) bool) {
		start, _ := x.placeOfValue(list, from)
		for id := range list.from(start) {
			if t := x.terms.at(id); (to != "" && t.value >= to) || !yield(t) {
				return
			}
		}
	}
}

// descend yields the terms whose values are below one, greatest first.
func (x *Index) descend(list *sortedList, below filter.Value) iter.Seq[*term] {
	return func(yield func(*term) bool) {
		end, _ := x.placeOfValue(list, below)
		for id := range list.before(end) {
			if !yield(x.terms.at(id)) {
				return
			}
		}
	}
}

// valueIn returns what a row has under a field, which is empty for nothing, and whether that has an order.
func (x *Index) valueIn(r *row, f *field) (filter.Value, bool) {
	for id := range r.terms() {
		if t := x.terms.at(id); t.fieldID() == f.id && !t.isElement() {
			return t.value, t.value.IsOrdered()
		}
	}
	return "", false
}

// post enters a slot under all of its values, and appends the ids of their terms.
func (x *Index) post(slot uint32, fields []filter.Field, terms []uint32) []uint32 {
	for _, member := range fields {
		f := x.fields[member.Key]
		if f == nil {
			f = &field{key: strings.Clone(member.Key)}
			f.id, x.fields[f.key] = x.fieldByID.add(f), f
			x.footprint += fieldFootprint(f.key)
		}
		x.addPosting(&f.present, slot)
		terms = append(terms, x.postTerm(slot, f, member.Value, false))
		for _, element := range member.Elements {
			terms = append(terms, x.postTerm(slot, f, element, true))
		}
	}
	return terms
}

func (x *Index) postTerm(slot uint32, f *field, value filter.Value, isElement bool) (id uint32) {
	list := f.list(isElement)
	at, found := x.placeOfValue(list, value)
	if !found {
		added := term{value: filter.Value(strings.Clone(string(value))), tag: f.id << flagBits, rows: [1]uint32{slot}}
		if isElement {
			added.tag |= elementFlag
		}
		id = x.terms.add(added)
		list.insert(at, id)
		x.footprint += termFootprint(value)
		return id
	}
	id = list.item(at)
	t := x.terms.at(id)
	if !t.isShared() {
		t.rows[0] = x.shared.add(postings{few: append(make([]uint32, 0, 2), t.rows[0]), len: 1})
		t.tag |= sharedFlag
	}
	x.addPosting(x.shared.at(t.rows[0]), slot)
	return id
}

func (x *Index) unpost(slot uint32) {
	// A field's own term comes before those of its elements, so the field must outlast the loop.
	var emptied []*field
	for id := range x.rows.at(slot).terms() {
		t := x.terms.at(id)
		f := *x.fieldByID.at(t.fieldID())
		if !t.isElement() {
			if x.removePosting(&f.present, slot); f.present.len == 0 {
				emptied = append(emptied, f)
			}
		}
		x.unpostTerm(slot, f, id)
	}
	for _, f := range emptied {
		delete(x.fields, f.key)
		x.fieldByID.remove(f.id)
		x.footprint -= fieldFootprint(f.key)
	}
}

func (x *Index) unpostTerm(slot uint32, f *field, id uint32) {
	t := x.terms.at(id)
	if !t.isShared() {
		list := f.list(t.isElement())
		at, _ := x.placeOfValue(list, t.value)
		list.remove(at)
		x.footprint -= termFootprint(t.value)
		x.terms.remove(id)
		return
	}
	shared := x.shared.at(t.rows[0])
	if x.removePosting(shared, slot); shared.len == 1 {
		only := shared.few[0]
		x.shared.remove(t.rows[0])
		t.rows[0], t.tag = only, t.tag&^sharedFlag
	}
}

func (x *Index) addPosting(p *postings, slot uint32) {
	p.add(slot)
	x.census.count(p.len, +1)
}

func (x *Index) removePosting(p *postings, slot uint32) {
	x.census.count(p.len, -1)
	p.remove(slot)
}
