// Package keyword finds texts by their words, and ranks them with BM25.
//
// A removal only marks its entry. Searches skip the postings that it leaves behind, and
// one sweep drops them all once there are enough to pay for it. Scores depend on the
// live entries alone, to the last bit.
package keyword

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/topk"
)

// The parameters of BM25.
const (
	k1 = 1.2  // how slowly repeats of a term stop counting
	b  = 0.75 // how much length counts against a text
)

// Heap bytes, counting each map as it is just after growing, when it is emptiest.
const (
	indexBytes   = 1024
	entryBytes   = 32
	numberBytes  = 44  // a slot in Index.slots
	termBytes    = 104 // a slot in Index.lists, and its postingList
	postingBytes = 2   // typical, so good for weights but not for Footprint
	pendingBytes = 24  // while a text is put, a term's place in the list of those it has, and its posting to come
)

// reportEvery is how many of a text's distinct terms are added between two reports of the footprint.
const reportEvery = 1024

// Index is an inverted index in memory. Any number of other calls may run together,
// but Put and Remove must run alone.
type Index struct {
	entries []entry // by slot; a slot is not used again before a sweep
	slots   map[int64]int
	lists   map[string]*postingList
	only    map[string]bool // the terms to keep, or nil for all

	totalLength            int64 // of the live entries
	liveWeight, deadWeight int64
	listBytes, otherBytes  int64
}

type entry struct {
	id     string
	number int64
	length uint32 // in terms
	weight uint32 // roughly the bytes that the entry added; 0 once it is removed
}

func (e entry) live() bool { return e.weight > 0 }

// New returns an empty index.
func New() *Index {
	return &Index{slots: map[int64]int{}, lists: map[string]*postingList{}}
}

// NewFor returns an empty index that keeps only the terms of q, yet scores q exactly as a
// full one would. It is for when a full one does not fit in memory.
func NewFor(q Query) *Index {
	x := New()
	x.only = map[string]bool{}
	for _, term := range q.terms {
		x.only[term] = true
		x.otherBytes += termBytes/2 + stringBytes(term)
	}
	return x
}

// Put adds a text, or replaces the entry with this number. It does not keep the text.
func (x *Index) Put(number int64, id, text string) {
	_ = x.PutWithin(number, id, text, func(int64) error { return nil }) // only the function can fail it
}

// PutWithin is Put that tells grown of the Footprint as it rises, since one text can add fifty times
// its size. It stops at grown's first error, after which the index must not be used.
func (x *Index) PutWithin(number int64, id, text string, grown func(footprint int64) error) error {
	x.Remove(number)
	var (
		added   = entry{number: number}
		touched = make([]*postingList, 0, 64)
		weight  = int64(entryBytes + numberBytes)
	)
	for term := range terms(text) {
		added.length++
		if x.only != nil && !x.only[term] {
			continue
		}
		list := x.lists[term]
		if list == nil {
			list = &postingList{}
			x.lists[strings.Clone(term)] = list
			x.listBytes += termBytes + stringBytes(term)
			weight += termBytes + stringBytes(term)
		}
		if list.pending == 0 {
			touched = append(touched, list)
			weight += postingBytes
			if len(touched)%reportEvery == 0 {
				if err := grown(x.Footprint() + int64(len(touched))*pendingBytes); err != nil {
					return err
				}
			}
		}
		list.pending++
	}
	slot := len(x.entries)
	for _, list := range touched {
		before := cap(list.data)
		list.add(slot, list.pending)
		list.pending = 0
		x.listBytes += int64(cap(list.data) - before)
	}
	if len(touched) > 0 { // No search can return the others, so they need no id.
		added.id = strings.Clone(id)
	}
	added.weight = uint32(weight) // A text of 1 MiB weighs less than 100 MiB.
	x.entries = append(x.entries, added)
	x.slots[number] = slot
	x.totalLength += int64(added.length)
	x.liveWeight += weight
	x.otherBytes += stringBytes(added.id)
	return grown(x.Footprint())
}

// Remove drops the entry with this number, if there is one.
func (x *Index) Remove(number int64) {
	slot, found := x.slots[number]
	if !found {
		return
	}
	removed := x.entries[slot]
	x.entries[slot] = entry{}
	delete(x.slots, number)
	x.totalLength -= int64(removed.length)
	x.liveWeight -= int64(removed.weight)
	x.deadWeight += int64(removed.weight)
	x.otherBytes -= stringBytes(removed.id)
	if x.deadWeight > x.liveWeight/2 {
		x.sweep()
	}
}

// sweep builds new maps and slices, since those of Go never shrink.
func (x *Index) sweep() {
	entries, moved := make([]entry, 0, len(x.slots)), make([]int, len(x.entries))
	for slot, e := range x.entries {
		if e.live() {
			moved[slot] = len(entries)
			entries = append(entries, e)
		}
	}
	slots := make(map[int64]int, len(entries))
	for number, slot := range x.slots {
		slots[number] = moved[slot]
	}
	lists := map[string]*postingList{}
	x.listBytes = 0
	for term, list := range x.lists {
		// No posting grows by more than those dropped before it, so data can be reused.
		kept := postingList{data: list.data[:0]}
		for slot, count := range list.all() {
			if x.entries[slot].live() {
				kept.add(moved[slot], count)
			}
		}
		if len(kept.data) > 0 {
			*list = postingList{data: slices.Clone(kept.data), last: kept.last}
			lists[term] = list
			x.listBytes += termBytes + stringBytes(term) + int64(cap(list.data))
		}
	}
	x.entries, x.slots, x.lists, x.deadWeight = entries, slots, lists, 0
}

// Footprint returns an upper estimate of the heap bytes that the index holds, within
// about twice the truth. Most of what a removal frees comes off at a later sweep.
func (x *Index) Footprint() int64 {
	forEntries := int64(cap(x.entries))*entryBytes + int64(len(x.entries))*numberBytes
	return indexBytes + forEntries + x.listBytes + x.otherBytes
}

// Hit is an entry that matched. Its score is above zero, and higher is better.
type Hit struct {
	ID    string
	Score float64
}

// Search returns up to k entries that hold any term of q: best first, ties by ascending id.
func (x *Index) Search(q Query, k int) []Hit { return x.SearchAmong(q, k, nil) }

// SearchAmong is Search among the entries with these ids, or all if that is nil. Their scores are the same.
func (x *Index) SearchAmong(q Query, k int, ids map[string]bool) []Hit {
	if q.IsEmpty() || k <= 0 {
		return nil
	}
	best := topk.New(k, byRank)
	for slot, score := range x.scoresBySlot(q) {
		if score != 0 && (ids == nil || ids[x.entries[slot].id]) {
			best.Offer(Hit{ID: x.entries[slot].id, Score: score})
		}
	}
	return best.Sorted()
}

// Scores yields the number and score of each entry that holds any term of q, last put
// first. The index must not change until they have been read.
func (x *Index) Scores(q Query) iter.Seq2[int64, float64] {
	scores := x.scoresBySlot(q)
	return func(yield func(int64, float64) bool) {
		for slot, score := range slices.Backward(scores) {
			if score != 0 && !yield(x.entries[slot].number, score) {
				return
			}
		}
	}
}

func (x *Index) scoresBySlot(q Query) []float64 {
	scores := make([]float64, len(x.entries))
	for _, term := range q.terms {
		if list := x.lists[term]; list != nil {
			x.addScores(scores, list)
		}
	}
	return scores
}

func (x *Index) addScores(scores []float64, list *postingList) {
	var holders float64
	for slot := range list.all() {
		if x.entries[slot].live() {
			holders++
		}
	}
	total := float64(len(x.slots))
	idf := math.Log1p((total - holders + 0.5) / (holders + 0.5))
	lengthCost := k1 * b * total / float64(x.totalLength)
	for slot, count := range list.all() {
		if e := x.entries[slot]; e.live() {
			// The outer conversion stops a fused multiply and add, which rounds differently.
			damping := k1*(1-b) + float64(lengthCost*float64(e.length))
			scores[slot] += idf * (k1 + 1) * float64(count) / (float64(count) + damping)
		}
	}
}

func byRank(x, y Hit) int {
	if x.Score != y.Score {
		return cmp.Compare(y.Score, x.Score)
	}
	return strings.Compare(x.ID, y.ID)
}

// stringBytes allows for the allocator's rounding.
func stringBytes(s string) int64 {
	if s == "" {
		return 0
	}
	return int64(len(s) + len(s)/4 + 16)
}
