package keyword

import (
	"iter"
	"math/bits"
	"slices"
	"sync"
)

// withoutIdentifier is what is left of the score of a text that lacks the query's identifiers, if another has them.
// Someone who asks about TCK-40417 wants that ticket, however well the rest of the question fits another.
const withoutIdentifier = 0.7

// TermSet says which terms of a query a text has. It covers the 32 most particular of those that any text has.
type TermSet uint32

// Scores is how well each text matches one query. It does not change with the index.
type Scores struct {
	terms []foundTerm
	// bySlot is zero outside matched, up to its capacity.
	bySlot  []match
	matched []uint32

	identifiers, names TermSet
	// mostIdentified is the greatest weight of identifiers that one text has, and best the highest BM25.
	mostIdentified, best float64
}

type match struct {
	bm25  float32
	terms TermSet
}

// matchBytes is a match, and its place in Scores.matched.
const matchBytes = 12

var spareScores = sync.Pool{New: func() any { return new(Scores) }}

func newScores(terms []foundTerm, slots int) *Scores {
	s := spareScores.Get().(*Scores)
	if len(terms) == 0 {
		slots = 0
	}
	*s = Scores{terms: terms, bySlot: slices.Grow(s.bySlot[:0], slots)[:slots], matched: slices.Grow(s.matched, slots)}
	for i, t := range terms {
		if t.role >= name {
			s.names |= 1 << i
		}
		if t.role == identifier {
			s.identifiers |= 1 << i
		}
	}
	return s
}

// Close frees the memory for another query.
func (s *Scores) Close() {
	for _, slot := range s.matched {
		s.bySlot[slot] = match{}
	}
	*s = Scores{bySlot: s.bySlot, matched: s.matched[:0]}
	spareScores.Put(s)
}

// add takes a score above zero.
func (s *Scores) add(slot uint32, score float32, term TermSet) {
	m := &s.bySlot[slot]
	if m.bm25 == 0 {
		s.matched = append(s.matched, slot)
	}
	m.bm25 += score
	m.terms |= term
}

func (s *Scores) finish() {
	var best float32
	for _, slot := range s.matched {
		m := s.bySlot[slot]
		best = max(best, m.bm25)
		if m.terms&s.identifiers != 0 {
			s.mostIdentified = max(s.mostIdentified, s.identified(m.terms))
		}
	}
	s.best = float64(best)
}

func (s *Scores) identified(terms TermSet) (weight float64) {
	for rest := uint32(terms & s.identifiers); rest != 0; rest &= rest - 1 {
		weight += s.terms[bits.TrailingZeros32(rest)].idf
	}
	return weight
}

// Match is how one text matches a query.
type Match struct {
	// BM25 is 0 if the text has none of the terms. Share is BM25 over the highest of any text.
	BM25, Share float64
	// Factor is 1, or less if the text lacks identifiers that another has.
	Factor float64
	// Names is the part of Terms that are names or identifiers.
	Terms, Names TermSet
}

// Score is what a search by words alone ranks by.
func (m Match) Score() float64 { return m.BM25 * m.Factor }

// Matches reports whether a slot's text has any of the terms.
func (s *Scores) Matches(slot uint32) bool {
	return int(slot) < len(s.bySlot) && s.bySlot[slot].bm25 > 0
}

// Of takes any slot.
func (s *Scores) Of(slot uint32) Match {
	var m match
	if int(slot) < len(s.bySlot) {
		m = s.bySlot[slot]
	}
	found := Match{BM25: float64(m.bm25), Factor: s.factor(m.terms), Terms: m.terms, Names: m.terms & s.names}
	if m.bm25 > 0 {
		found.Share = found.BM25 / s.best
	}
	return found
}

func (s *Scores) factor(terms TermSet) float64 {
	if s.mostIdentified == 0 {
		return 1
	}
	return 1 - float64((1-withoutIdentifier)*(1-s.identified(terms)/s.mostIdentified))
}

// All yields the slot and Score of each text that has any of the terms, in no order.
func (s *Scores) All() iter.Seq2[uint32, float64] {
	return func(yield func(uint32, float64) bool) {
		for _, slot := range s.matched {
			if m := s.bySlot[slot]; !yield(slot, float64(m.bm25)*s.factor(m.terms)) {
				return
			}
		}
	}
}

// Words returns some terms as they were typed, but folded. The most particular come first.
func (s *Scores) Words(terms TermSet) []string {
	found := []string{}
	for rest := uint32(terms); rest != 0; rest &= rest - 1 {
		found = append(found, s.terms[bits.TrailingZeros32(rest)].word)
	}
	return found
}
