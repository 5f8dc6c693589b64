package index

import (
	"cmp"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/topk"
)

// Sort orders documents by a metadata key. Those with no ordered value under it come last
// in either direction, and ties are in ascending id order.
type Sort struct {
	Key        string
	Descending bool
}

// Position is a place in a listing. It stays valid when its document has gone.
type Position struct {
	// Rank is of the value that is sorted by, and empty if there is none.
	Rank filter.Value
	ID   string
}

// Listing asks for one page of the selected documents.
type Listing struct {
	Selection
	// Sort is nil for id order.
	Sort *Sort
	// After, unless its ID is empty, is where the last page ended. Offset then skips more.
	After         Position
	Offset, Limit int
}

// Entry is a document in a listing.
type Entry struct {
	Ref
	Rank filter.Value
}

// Position is where the entry stands.
func (e Entry) Position() Position { return Position{Rank: e.Rank, ID: e.ID} }

// List returns a page, and the number of selected documents on all pages.
func (x *Index) List(listing Listing) (page []Entry, total int) {
	selected := x.selected(listing.Selection)
	total = size(selected)
	if listing.Offset >= total {
		return nil, total
	}
	p := pager{Index: x, selected: selected, after: listing.After, wanted: listing.Offset + listing.Limit}
	if listing.Sort != nil {
		p.field, p.descending = x.fields[listing.Sort.Key], listing.Sort.Descending
	}
	first := topk.New(p.wanted, func(a, b Entry) int { return p.compare(a.Position(), b.Position()) })
	p.visitCandidates(first.Offer)
	page = first.Sorted()
	return page[min(listing.Offset, len(page)):], total
}

// A pager finds the first wanted entries that follow a position.
type pager struct {
	*Index
	selected   *roaring.Bitmap
	field      *field
	descending bool
	after      Position
	wanted     int
}

func (p *pager) compare(a, b Position) int {
	byRank := cmp.Compare(a.Rank, b.Rank)
	if p.descending || a.Rank == "" || b.Rank == "" {
		byRank = -byRank
	}
	if byRank != 0 {
		return byRank
	}
	return strings.Compare(a.ID, b.ID)
}

func (p *pager) entry(r *row) Entry {
	entry := Entry{Ref: r.Ref}
	if p.field != nil {
		if value, ordered := r.valueIn(p.field); ordered {
			entry.Rank = value.Rank()
		}
	}
	return entry
}

// visitCandidates visits, in any order, entries after the position that include the wanted ones.
func (p *pager) visitCandidates(visit func(Entry)) {
	found := 0
	offer := func(entry Entry) {
		if p.after.ID == "" || p.compare(entry.Position(), p.after) > 0 {
			found++
			visit(entry)
		}
	}
	if isSparse(p.selected, p.Len()) {
		for r := range p.rowsIn(p.selected) {
			offer(p.entry(r))
		}
		return
	}
	hasEnough := func() bool { return found >= p.wanted }
	p.walkRanked(offer, hasEnough)
	p.walkUnranked(offer, hasEnough)
}

// walkRanked stops only between ranks, as the rows of one rank are not in id order.
func (p *pager) walkRanked(offer func(Entry), hasEnough func() bool) {
	if p.field == nil || (p.after.ID != "" && p.after.Rank == "") {
		return
	}
	var rank filter.Value
	p.field.walk(p.after.Rank, p.descending, func(t *term) bool {
		if t.value.Rank() != rank && hasEnough() {
			return false
		}
		rank = t.value.Rank()
		if p.isCrowded(t) {
			p.walkTies(t, offer)
			return true
		}
		for slot := range t.slots() {
			if p.selected.Contains(slot) {
				offer(Entry{Ref: p.rows[slot].Ref, Rank: rank})
			}
		}
		return true
	})
}

// isCrowded reports whether a walk in id order meets enough of a term's rows sooner than visiting them all would.
func (p *pager) isCrowded(t *term) bool {
	return t.many != nil && t.len() > p.wanted && float64(p.wanted)*float64(p.Len()) < float64(t.countIn(p.selected))*float64(t.len())
}

func (p *pager) walkTies(t *term, offer func(Entry)) {
	start, left := &row{}, p.wanted+1 // the first may be the position itself
	if t.value.Rank() == p.after.Rank {
		start.ID = p.after.ID
	}
	p.byID.AscendGreaterOrEqual(start, func(r *row) bool {
		if t.many.Contains(r.slot) && p.selected.Contains(r.slot) {
			offer(Entry{Ref: r.Ref, Rank: t.value.Rank()})
			left--
		}
		return left > 0
	})
}

func (p *pager) walkUnranked(offer func(Entry), hasEnough func() bool) {
	start := &row{}
	if p.after.Rank == "" {
		start.ID = p.after.ID
	}
	p.byID.AscendGreaterOrEqual(start, func(r *row) bool {
		if hasEnough() {
			return false
		}
		if p.selected.Contains(r.slot) {
			if entry := p.entry(r); entry.Rank == "" {
				offer(entry)
			}
		}
		return true
	})
}

// walk visits the field's ordered values, from a rank or, if that is empty, from the first.
func (f *field) walk(from filter.Value, descending bool, visit func(*term) bool) {
	switch end := (&term{value: filter.FirstUnordered}); {
	case !descending:
		f.values.AscendRange(&term{value: from}, end, visit)
	case from == "":
		f.values.DescendLessOrEqual(end, visit)
	default:
		// The rank may come from a client, so it is not parsed. This is above all that have it.
		f.values.DescendLessOrEqual(&term{value: min(from+"\xff", end.value)}, visit)
	}
}
