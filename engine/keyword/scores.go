package keyword

import (
	"iter"
	"math/bits"
	"slices"
	"sync"
)

// TermSet says which terms of a query a text has. It covers the 32 most particular of those that any text has.
type TermSet uint32

const termSetSize = 32

// Scores is how well each text matches one query. It does not change with the index.
type Scores struct {
	terms []foundTerm
	// bySlot is zero outside matched, up to its capacity.
	bySlot  []match
	matched []uint32

	// best is the highest BM25, and meanLength that of the selected texts.
	best, meanLength float64
	names            TermSet
	subject          subject
	// adjacent holds each two of the terms that follow one another in the query.
	adjacent [][2]TermSet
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

func (s *Scores) finish(q Query) {
	var best float32
	for _, slot := range s.matched {
		best = max(best, s.bySlot[slot].bm25)
	}
	s.best = float64(best)
	s.names = namesOf(s)
	s.subject = subjectOf(s)
	for _, t := range q.terms {
		if !t.isPair() {
			continue
		}
		if first, next := s.partsOf(t); first != 0 && next != 0 {
			s.adjacent = append(s.adjacent, [2]TermSet{first, next})
		}
	}
}

// partsOf returns the two words of a pair. One that no text has is the empty set.
func (s *Scores) partsOf(pair queryTerm) (first, next TermSet) {
	first = s.where(func(t foundTerm) bool { return t.term == pair.parts[0] })
	next = s.where(func(t foundTerm) bool { return t.term == pair.parts[1] })
	return first, next
}

func (s *Scores) where(holds func(foundTerm) bool) (set TermSet) {
	for i, t := range s.terms[:min(len(s.terms), termSetSize)] {
		if holds(t) {
			set |= 1 << i
		}
	}
	return set
}

// Match is how one text matches a query.
type Match struct {
	// BM25 is 0 if the text has none of the terms. Share is BM25 over the highest of any text.
	BM25, Share float64
	// Factor is 1, or less if the text lacks a name or an identifier that the query is about.
	Factor float64
	Terms  TermSet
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
	found := Match{BM25: float64(m.bm25), Factor: s.factor(m.terms), Terms: m.terms}
	if m.bm25 > 0 {
		found.Share = found.BM25 / s.best
	}
	return found
}

func (s *Scores) factor(held TermSet) float64 { return s.subject.factor(s.terms, held) }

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

// IsAboutOther compares the terms of two texts. It is true if the first lacks a name that the second has, or a word
// that qualifies one that they share. For "adult dose", a text with only "dose" is about some other dose.
func (s *Scores) IsAboutOther(terms, than TermSet) bool {
	lacking := than &^ terms
	if lacking&(s.names|s.where(func(t foundTerm) bool { return t.isCapitalised })) != 0 {
		return true
	}
	// A name needs no qualifier, as in "ticket TCK-40417".
	shared := terms & than &^ s.names
	return slices.ContainsFunc(s.adjacent, func(p [2]TermSet) bool { return lacking&p[0] != 0 && shared&p[1] != 0 })
}

// Words returns some terms as they were typed, but folded. The most particular come first.
func (s *Scores) Words(terms TermSet) []string {
	found := []string{}
	for rest := uint32(terms); rest != 0; rest &= rest - 1 {
		found = append(found, s.terms[bits.TrailingZeros32(rest)].word)
	}
	return found
}
