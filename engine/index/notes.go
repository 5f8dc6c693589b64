package index

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/topk"
)

// Notes is a tenant's notes in order of saving, which is the order of their numbers. A
// scan of a hundred thousand takes a millisecond or two, so it has no other index.
type Notes struct {
	rows []noteRow
	// gaps counts the rows of removed notes, which keep only their number until a sweep.
	gaps      int
	removals  int64
	footprint int64
}

type noteRow struct {
	Ref
	number, savedAt int64
	project, source string
}

func (r *noteRow) isGap() bool { return r.ID == "" }

// NoteSelection picks the notes that pass all of its fields. The zero value picks every note.
type NoteSelection struct {
	// Projects and Numbers apply unless they are nil, so an empty list picks nothing.
	Projects []string
	Numbers  []int64
	Source   string
	// From is inclusive, and Until exclusive.
	From, Until *time.Time
}

// NoteOrder is the order of a listing.
type NoteOrder int

// BestFirst breaks ties, and so orders notes that have no scores, as NewestFirst does.
const (
	BestFirst NoteOrder = iota
	NewestFirst
	OldestFirst
)

// NoteListing asks for one page of the selected notes.
type NoteListing struct {
	NoteSelection
	Order NoteOrder
	// After leaves the notes up to that number off every page. Offset then skips more.
	After         int64
	Offset, Limit int
}

// NoteWindow asks for the selected notes around a place in the order of saving.
type NoteWindow struct {
	NoteSelection
	// Anchor is the number of the note in the middle, unless At is set: then the middle is that time.
	Anchor        int64
	At            *time.Time
	Before, After int
}

// Len is the number of notes.
func (n *Notes) Len() int { return len(n.rows) - n.gaps }

// Removals counts the notes that have ever been removed.
func (n *Notes) Removals() int64 { return n.removals }

// Has reports whether there is a note with this number.
func (n *Notes) Has(number int64) bool {
	at, found := n.find(number)
	return found && !n.rows[at].isGap()
}

// find returns where a number is, or would be.
func (n *Notes) find(number int64) (int, bool) { return n.findBetween(0, len(n.rows), number) }

func (n *Notes) findBetween(from, to int, number int64) (int, bool) {
	at := from + sort.Search(to-from, func(i int) bool { return n.rows[from+i].number >= number })
	return at, at < to && n.rows[at].number == number
}

// findNear is quick for a number close to that of a row, since no two rows share one.
func (n *Notes) findNear(row int, number int64) (int, bool) {
	if row >= len(n.rows) {
		return n.find(number)
	}
	farthest := int(min(max(0, int64(row)+number-n.rows[row].number), int64(len(n.rows)-1)))
	return n.findBetween(min(row, farthest), max(row, farthest)+1, number)
}

// put ignores a number that it has seen, as a note never changes and a number never recurs.
func (n *Notes) put(row noteRow) {
	if at, found := n.find(row.number); !found {
		n.rows = slices.Insert(n.rows, at, row)
		n.footprint += row.footprint()
	}
}

func noteRowOf(r record.Record) (noteRow, error) {
	details, err := r.NoteDetails()
	return noteRow{
		Ref: Ref{ID: r.ID, Size: int32(r.Size())}, number: r.Number, //nolint:gosec // a record has less than 2 MiB
		savedAt: details.SavedAt, project: details.Project, source: details.Source,
	}, err
}

func (n *Notes) remove(number int64) {
	at, found := n.find(number)
	if !found || n.rows[at].isGap() {
		return
	}
	n.footprint -= n.rows[at].footprint()
	n.rows[at] = noteRow{number: number}
	n.removals++
	if n.gaps++; n.gaps > n.Len()/4 {
		n.rows, n.gaps = slices.Clone(slices.DeleteFunc(n.rows, func(r noteRow) bool { return r.isGap() })), 0
	}
}

func (s NoteSelection) test() func(*noteRow) bool {
	projects, numbers := slices.Sorted(slices.Values(s.Projects)), slices.Sorted(slices.Values(s.Numbers))
	return func(r *noteRow) bool {
		return !r.isGap() && (s.Numbers == nil || holds(numbers, r.number)) && (s.Projects == nil || holds(projects, r.project)) &&
			(s.Source == "" || s.Source == r.source) &&
			(s.From == nil || r.savedAt >= s.From.UnixMilli()) && (s.Until == nil || r.savedAt < s.Until.UnixMilli())
	}
}

func holds[T cmp.Ordered](sorted []T, value T) bool {
	if len(sorted) == 1 { // the usual case, for which a test of equality is faster
		return sorted[0] == value
	}
	_, found := slices.BinarySearch(sorted, value)
	return found
}

// Following returns up to limit notes whose numbers are above this one, and the last of those numbers.
func (n *Notes) Following(number int64, limit int) (refs []Ref, last int64) {
	at, _ := n.find(number + 1)
	for last = number; at < len(n.rows) && len(refs) < limit; at++ {
		if r := &n.rows[at]; !r.isGap() {
			refs, last = append(refs, r.Ref), r.number
		}
	}
	return refs, last
}

// List returns a page, and the number of selected notes on all pages.
func (n *Notes) List(listing NoteListing) (page []Ref, total int) {
	rows, isSelected, skip := n.rowsFor(listing.Numbers), listing.test(), listing.Offset
	for i := range rows {
		if listing.Order != OldestFirst {
			i = len(rows) - 1 - i
		}
		r := &rows[i]
		if !isSelected(r) {
			continue
		}
		switch total++; {
		case r.number <= listing.After:
		case skip > 0:
			skip--
		case len(page) < listing.Limit:
			page = append(page, r.Ref)
		}
	}
	return page, total
}

// rowsFor spares a read by number the scan of every note.
func (n *Notes) rowsFor(numbers []int64) (rows []noteRow) {
	if numbers == nil {
		return n.rows
	}
	for _, number := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		if at, found := n.find(number); found {
			rows = append(rows, n.rows[at])
		}
	}
	return rows
}

// Rank is List for only the notes that have a score, which is given by number. Limit must be positive.
func (n *Notes) Rank(scores iter.Seq2[int64, float64], listing NoteListing) (page []Ref, total int) {
	type scored struct {
		*noteRow
		score float64
	}
	first := topk.New(listing.Offset+listing.Limit, func(a, b scored) int {
		if listing.Order == OldestFirst {
			return cmp.Compare(a.number, b.number)
		} else if listing.Order == BestFirst && a.score != b.score {
			return cmp.Compare(b.score, a.score)
		}
		return cmp.Compare(b.number, a.number)
	})
	isSelected, at, found := listing.test(), 0, false
	for number, score := range scores {
		if at, found = n.findNear(at, number); found && isSelected(&n.rows[at]) {
			if total++; number > listing.After {
				first.Offer(scored{&n.rows[at], score})
			}
		}
	}
	ranked := first.Sorted()
	for _, r := range ranked[min(listing.Offset, len(ranked)):] {
		page = append(page, r.Ref)
	}
	return page, total
}

// Around returns a window, oldest first, and how many of its notes come before its middle.
// It is empty if its anchor is not among the selected notes.
func (n *Notes) Around(window NoteWindow) (refs []Ref, before int) {
	isSelected := window.test()
	middle, found := n.find(window.Anchor)
	if window.At != nil {
		for middle = 0; middle < len(n.rows) && (!isSelected(&n.rows[middle]) || n.rows[middle].savedAt < window.At.UnixMilli()); {
			middle++
		}
	} else if window.After++; !found || !isSelected(&n.rows[middle]) {
		return nil, 0
	}
	walk := func(from, step, count int) {
		for at := from; 0 <= at && at < len(n.rows) && count > 0; at += step {
			if r := &n.rows[at]; isSelected(r) {
				refs, count = append(refs, r.Ref), count-1
			}
		}
	}
	walk(middle-1, -1, window.Before)
	slices.Reverse(refs)
	before = len(refs)
	walk(middle, 1, window.After)
	return refs, before
}
