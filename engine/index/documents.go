package index

import (
	"crewmemory.dev/warm-operator/engine/nearest"
	"crewmemory.dev/warm-operator/engine/record"
)

// Documents is a tenant's documents: a table of rows, and the indexes that know those rows by slot.
// put and remove keep the indexes in step, and footprint and Growth account for each of them.
type Documents struct {
	rows     rowTable
	metadata metadataIndex
	vectors  *nearest.Vectors

	// codesMade counts the codes that were made in slots whose codes are saved.
	codesMade int64
	// patches counts the patches in those slots. A load cannot tell that they have left the code as it was saved.
	patches int64
}

func newDocuments(cache *nearest.Cache) Documents {
	return Documents{rows: newRowTable(), metadata: newMetadataIndex(), vectors: nearest.New(cache)}
}

// put adds a document in a slot, which must be free or beyond the last. If the document
// replaces another, it takes that one's slot instead.
func (d *Documents) put(slot uint32, p *Parsed) {
	slot = d.putWithoutVector(slot, p)
	d.vectors.Put(slot, p.vector)
	if slot >= nearest.FirstSaved {
		d.codesMade++
	}
}

// putWithoutVector is put for a document whose code is already there, or is not wanted. It returns the slot.
func (d *Documents) putWithoutVector(slot uint32, p *Parsed) uint32 {
	slot, replaced := d.rows.claim(slot, p.ID)
	if !replaced.isEmpty() {
		d.metadata.remove(slot, &replaced)
	}
	var usualTerms [32]uint32 // on the stack
	terms := d.metadata.add(slot, p.fields, usualTerms[:0])
	d.rows.fill(slot, newRow(p, terms))
	p.slot = slot
	return slot
}

// patch gives a document new metadata, and leaves its code. It reports false if the index lacks the document.
func (d *Documents) patch(p *Parsed) bool {
	slot, found := d.rows.slotOfNumber(p.Number)
	if !found {
		return false
	}
	d.metadata.remove(slot, d.rows.at(slot))
	d.rows.patch(slot, newRow(p, d.metadata.add(slot, p.fields, nil)))
	p.slot = slot
	if slot >= nearest.FirstSaved {
		d.patches++
	}
	return true
}

// remove takes a slot that has a document.
func (d *Documents) remove(slot uint32) {
	d.metadata.remove(slot, d.rows.at(slot))
	d.vectors.Remove(slot)
	d.rows.remove(slot)
}

func (d *Documents) footprint() int64 {
	return d.rows.footprint + d.metadata.footprint(d.Len()) + d.vectors.Footprint(d.vectors.Slots())
}

// Growth is the most that putting these documents can add to the Footprint. It does not look at their vectors.
func (d *Documents) Growth(documents []record.Record) int64 {
	f := forecast{rows: &d.rows, metadata: &d.metadata, rowCount: d.Len(), added: map[setName]int{}}
	for _, document := range documents {
		f.addDocument(document)
	}
	slots := d.vectors.Slots()
	forCodes := d.vectors.Footprint(max(slots, f.rowCount)) - d.vectors.Footprint(slots)
	// More rows may need another span of each bitmap, which raises the cost of the postings that there are.
	forSpans := d.metadata.footprint(f.rowCount) - d.metadata.footprint(d.Len())
	return f.growth + forCodes + forSpans
}

// Len is the number of documents.
func (d *Documents) Len() int { return d.rows.len() }

// LastNumber is the highest number that a document has had.
func (d *Documents) LastNumber() int64 { return d.rows.lastNumber }

// ByID returns the document with this id. If there is none, the Ref has only the id.
func (d *Documents) ByID(id string) (Ref, bool) {
	if slot, found := d.rows.slotOfID(id); found {
		return d.rows.at(slot).ref(), true
	}
	return Ref{ID: id}, false
}

func (d *Documents) selector() selector { return selector{rows: &d.rows, metadata: &d.metadata} }

// Selected returns the selected documents, in no order.
func (d *Documents) Selected(selection Selection) []Ref {
	refs, _ := d.SelectedUpTo(selection, d.Len())
	return refs
}

// SelectedUpTo is Selected, but only counts the documents if there are more than most.
func (d *Documents) SelectedUpTo(selection Selection, most int) (refs []Ref, count int) {
	selected := d.selector().slots(selection)
	count = size(selected)
	if count > most {
		return nil, count
	}
	refs = make([]Ref, 0, count)
	for r := range d.rows.in(selected) {
		refs = append(refs, r.ref())
	}
	return refs, count
}

// List returns a page, and the number of selected documents on all pages.
func (d *Documents) List(listing Listing) (page []Entry, total int) {
	selected := d.selector().slots(listing.Selection)
	p := pager{rows: &d.rows, metadata: &d.metadata, selected: selected}
	return p.page(listing), size(selected)
}

// Count returns the number of selected documents.
func (d *Documents) Count(selection Selection) int { return size(d.selector().slots(selection)) }

// Summarise answers an Aggregation. The answer is incomplete if it does not fit in maxBytes, or if the selection's
// Yield has failed.
func (d *Documents) Summarise(wanted Aggregation, maxBytes int64) (summary Summary, fits bool) {
	s := d.summariser(wanted.Selection, maxBytes)
	summary = s.summarise(wanted)
	return summary, s.fits()
}

func (d *Documents) summariser(selection Selection, maxBytes int64) *summariser {
	return &summariser{
		rows: &d.rows, metadata: &d.metadata, selected: d.selector().slots(selection),
		maxBytes: maxBytes, steps: steps{yield: selection.Yield},
	}
}

// Search begins a query. The result must be closed.
func (d *Documents) Search(query Query) *Search {
	return newSearch(newChangeGuard(&d.rows), d.vectors, d.selector().slots(query.Selection).ToDense(), query)
}

// Warm offers the cache a record's vector, if the index has that version, and reports whether
// there is room for more. It counts as reading the index.
func (d *Documents) Warm(r record.Record) bool {
	slot, found := d.rows.slotOfNumber(r.Number)
	if !found || d.rows.at(slot).version != r.Version {
		return true
	}
	return d.vectors.Warm(slot, r.Vector)
}
