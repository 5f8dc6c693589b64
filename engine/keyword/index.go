// Package keyword finds texts by their words, and scores them with BM25. It knows each text by its
// slot, so a filter's bitmap restricts a search.
//
// Each text that is put gets a new entry, and postings refer to entries. So they are only ever appended,
// and a removal needs no text: it marks the entry. One sweep drops the marked entries' postings once there are
// enough to pay for it. Scores depend on the selected texts alone, to the last bit.
package keyword

import (
	"hash/maphash"
	"math"
	"slices"
)

// Heap bytes, counting the map as it is just after growing, when it is emptiest.
const (
	indexBytes   = 512
	entryBytes   = 16
	slotBytes    = 4
	termBytes    = 80 // a place in Index.lists, and its postingList
	skipBytes    = 8
	skipsBytes   = 80 // a place in Index.skips
	pendingBytes = 24 // while a text is put, a term's place in the list of those it has, and its posting to come
)

// reportEvery is how many of a text's distinct terms are added between two reports of the footprint.
const reportEvery = 1024

// Index is an inverted index in memory. Any number of other calls may run together,
// but Put and Remove must run alone.
type Index struct {
	entries []entry
	// entryOf is by slot. It is one more than the entry's place, or 0.
	entryOf []uint32
	lists   map[term]*postingList
	// skips has only the long lists, so that the many short ones pay nothing for it.
	skips map[*postingList][]skip
	// only holds the terms to keep, or is nil for all.
	only map[term]bool

	// These count entries and their words, which is roughly what a sweep must read and can free.
	live, dead int64
	listBytes  int64
}

type entry struct {
	slot uint32
	// length is in words.
	length uint32
	// digest is the text's hash, by which a patch of a record's metadata is seen to change nothing here.
	digest uint64
}

const removed = math.MaxUint32 // as an entry's slot

// New returns an empty index.
func New() *Index { return &Index{lists: map[term]*postingList{}, skips: map[*postingList][]skip{}} }

// NewFor returns an empty index that keeps only the terms of q, yet scores q exactly as a
// full one would. It is for when a full one does not fit in memory.
func NewFor(q Query) *Index {
	x := New()
	x.only = map[term]bool{}
	for _, t := range slices.Concat(q.terms, changeWords.terms) {
		x.only[t.term] = true
	}
	return x
}

// Put gives a slot a text, in place of any that it had. It does not keep the text.
//
// One text can add fifty times its size, so Put tells grown of the Footprint as it rises.
// It stops at grown's first error, after which the index must not be used.
func (x *Index) Put(slot uint32, text string, grown func(footprint int64) error) error {
	added := entry{slot: slot, digest: maphash.String(seed, text)}
	if old := x.entryAt(slot); old != nil && old.digest == added.digest {
		return nil
	}
	x.Remove(slot)
	touched := make([]*postingList, 0, 64)
	for word := range words(text) {
		added.length++
		t, form := termOf(word)
		if x.only != nil && !x.only[t] {
			continue
		}
		list := x.listOf(t)
		if list.pending == 0 {
			touched = append(touched, list)
			if len(touched)%reportEvery == 0 {
				if err := grown(x.Footprint() + int64(len(touched))*pendingBytes); err != nil {
					return err
				}
			}
		}
		list.pending = list.pending.plus(form)
	}
	place := x.addEntry(added)
	for _, list := range touched {
		before := cap(list.data)
		x.addPosting(list, place, list.pending)
		list.pending = 0
		x.listBytes += int64(cap(list.data) - before)
	}
	return grown(x.Footprint())
}

func (x *Index) addPosting(list *postingList, place uint32, t tally) {
	before := len(list.data)
	list.add(place, t)
	if len(list.data)/skipEvery == before/skipEvery {
		return
	}
	old := x.skips[list]
	if old == nil {
		x.listBytes += skipsBytes
	}
	x.skips[list] = append(old, skip{place, uint32(len(list.data))}) //nolint:gosec // far below 4 GiB
	x.listBytes += int64(cap(x.skips[list])-cap(old)) * skipBytes
}

func (x *Index) cursor(list *postingList) cursor {
	return cursor{data: list.data, skips: x.skips[list]}
}

func (x *Index) listOf(t term) *postingList {
	list := x.lists[t]
	if list == nil {
		list = &postingList{}
		x.lists[t] = list
		x.listBytes += termBytes
	}
	return list
}

func (x *Index) addEntry(e entry) (place uint32) {
	place = uint32(len(x.entries)) //nolint:gosec // memory runs out long before 32 bits do
	x.entries = append(x.entries, e)
	if missing := int(e.slot) + 1 - len(x.entryOf); missing > 0 {
		x.entryOf = append(x.entryOf, make([]uint32, missing)...)
	}
	x.entryOf[e.slot] = place + 1
	x.live += 1 + int64(e.length)
	return place
}

// entryAt returns nil for a slot with no text.
func (x *Index) entryAt(slot uint32) *entry {
	if int(slot) >= len(x.entryOf) || x.entryOf[slot] == 0 {
		return nil
	}
	return &x.entries[x.entryOf[slot]-1]
}

// Remove drops a slot's text, if it has one.
func (x *Index) Remove(slot uint32) {
	e := x.entryAt(slot)
	if e == nil {
		return
	}
	x.live -= 1 + int64(e.length)
	x.dead += 1 + int64(e.length)
	*e = entry{slot: removed}
	x.entryOf[slot] = 0
	if x.dead > x.live/2 {
		x.sweep()
	}
}

// sweep builds a new map and new slices, since those of Go never shrink.
func (x *Index) sweep() {
	old := *x
	*x = *New()
	x.only = old.only
	for _, e := range old.entries {
		if e.slot != removed {
			x.addEntry(e)
		}
	}
	for t, list := range old.lists {
		// No posting grows by more than those dropped before it, so data can be reused.
		all := *list
		*list = postingList{data: all.data[:0]}
		for place, found := range all.all {
			if slot := old.entries[place].slot; slot != removed {
				x.addPosting(list, x.entryOf[slot]-1, found)
			}
		}
		if len(list.data) > 0 {
			list.data = slices.Clone(list.data)
			x.lists[t] = list
			x.listBytes += termBytes + int64(cap(list.data))
		}
	}
}

// Footprint returns an upper estimate of the heap bytes that the index holds, within
// about twice the truth. What a removal frees comes off at a later sweep.
func (x *Index) Footprint() int64 {
	forEntries := int64(cap(x.entries))*entryBytes + int64(cap(x.entryOf))*slotBytes
	return indexBytes + forEntries + x.listBytes + int64(len(x.only))*termBytes
}

// ScoreBytes is the most memory that scoring this many slots takes.
func ScoreBytes(slots int) int64 {
	return matchBytes*int64(slots) + sparseBytes*int64(slots/sparseShare)
}

// Score scores the slots whose bits are set. The result must be closed.
//
// How rare a word is, and how long a text usually is, are taken from those slots alone. So
// records that a filter hides have no effect on the scores of the others.
func (x *Index) Score(q Query, selected []uint64) *Scores {
	s := scorer{entries: x.entries, selected: selected}
	if !q.IsEmpty() {
		s.sparse = newSparseSelection(x, selected)
	}
	return s.score(q, x.lists, len(x.entryOf))
}
