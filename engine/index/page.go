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

// A pager finds one page of the selected rows, without sorting them all.
type pager struct {
	rows     *rowTable
	metadata *metadataIndex
	selected *roaring.Bitmap

	// field is the one that is sorted by, or nil for id order.
	field      *field
	descending bool
	after      Position
	// wanted counts the entries that are skipped too.
	wanted int
}

func (p *pager) page(listing Listing) []Entry {
	if listing.Offset >= size(p.selected) {
		return nil
	}
	p.after = listing.After
	if listing.Sort != nil {
		p.field = p.metadata.fields[listing.Sort.Key]
		p.descending = listing.Sort.Descending
	}
	offset := listing.Offset
	for step := skipStep(p.rows.len()); offset > step; offset -= step {
		skipped := p.first(step)
		if len(skipped) < step || (listing.Yield != nil && listing.Yield() != nil) {
			return nil
		}
		p.after = skipped[step-1].Position()
	}
	entries := p.first(offset + listing.Limit)
	return entries[min(offset, len(entries)):]
}

// skipStep is how many entries are held at once on the way to an offset. Each step may visit every row.
func skipStep(rows int) int { return max(1024, rows/16) }

// first returns some entries that follow the position, in order.
func (p *pager) first(count int) []Entry {
	p.wanted = count
	first := topk.New(count, func(a, b Entry) int { return p.compare(a.Position(), b.Position()) })
	p.visitCandidates(first.Offer)
	return first.Sorted()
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
	entry := Entry{Ref: r.ref()}
	if p.field != nil {
		if value, ordered := p.metadata.valueIn(r, p.field); ordered {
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
	if isSparse(p.selected, p.rows.len()) {
		for r := range p.rows.in(p.selected) {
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
	for t := range p.metadata.walk(p.field, p.after.Rank, p.descending) {
		if t.value.Rank() != rank && hasEnough() {
			return
		}
		rank = t.value.Rank()
		ties := p.metadata.postingsOf(t)
		if p.hasManyTies(ties) {
			p.walkTies(ties, rank, offer)
			continue
		}
		for slot := range ties.slots() {
			if p.selected.Contains(slot) {
				offer(Entry{Ref: p.rows.at(slot).ref(), Rank: rank})
			}
		}
	}
}

// hasManyTies reports whether a walk in id order meets enough of a term's rows sooner than visiting them all would.
func (p *pager) hasManyTies(ties postings) bool {
	if ties.many == nil || ties.len <= p.wanted {
		return false
	}
	return float64(p.wanted)*float64(p.rows.len()) < float64(ties.countIn(p.selected))*float64(ties.len)
}

func (p *pager) walkTies(ties postings, rank filter.Value, offer func(Entry)) {
	left := p.wanted + 1 // the first may be the position itself
	for slot := range p.rows.slotsFrom(p.firstID(rank)) {
		if ties.contains(slot) && p.selected.Contains(slot) {
			offer(Entry{Ref: p.rows.at(slot).ref(), Rank: rank})
			left--
			if left == 0 {
				return
			}
		}
	}
}

func (p *pager) walkUnranked(offer func(Entry), hasEnough func() bool) {
	for slot := range p.rows.slotsFrom(p.firstID("")) {
		if hasEnough() {
			return
		}
		if p.selected.Contains(slot) {
			if entry := p.entry(p.rows.at(slot)); entry.Rank == "" {
				offer(entry)
			}
		}
	}
}

// firstID is where a walk through the rows of a rank starts.
func (p *pager) firstID(rank filter.Value) string {
	if rank == p.after.Rank {
		return p.after.ID
	}
	return ""
}
