package keyword

import "math/bits"

const (
	// These are what is left of the score of a text that lacks a subject: one that is certain, or one that is likely.
	withoutCertain, withoutLikely = 0.25, 0.85
	// Names are certainly the subject if they weigh this share of the best BM25, as in "Did Ann Lee get a refund?".
	dominant = 0.75
	// So are the rarest, however long the query is, while at most this many texts have them.
	// If the query only mentions them, the answer is then still among the first five.
	fewHolders = 3
	// In texts of up to this many words on average, a name says what the text is about. Longer ones mention many.
	shortText = 64
	// A pair is a name if one in this many of the texts that have both of its words have the pair.
	// Otherwise it is a phrase that some title has in capitals.
	nameOdds = 5
)

// A subject is the terms that a query is about. Someone who asks about TCK-40417 wants that
// ticket, however well the rest of the question fits another. A vector cannot tell the two apart.
type subject struct {
	terms TermSet
	// most is the greatest weight of those terms that one text has.
	most float64
	// without is the factor of a text that has none of them.
	without float64
}

// subjectOf takes scores that have their names and their best BM25.
func subjectOf(s *Scores) subject {
	if named := newSubject(s, s.names, withoutCertain); named.most >= dominant*s.best {
		return named
	}
	if rare := rarestOf(s); rare != 0 {
		return newSubject(s, rare, withoutCertain)
	}
	return newSubject(s, s.where(func(t foundTerm) bool { return t.role == identifier }), withoutLikely)
}

// rarestOf takes identifiers first, and then names that are written as a person's is.
func rarestOf(s *Scores) (rare TermSet) {
	room := fewHolders
	for i, t := range s.terms {
		isProper := s.names&(1<<i) != 0 && t.role == name && (t.isCapitalised || t.isPair())
		if (t.role == identifier || (isProper && s.meanLength <= shortText)) && t.holders <= room {
			rare |= 1 << i
			room -= t.holders
		}
	}
	return rare
}

func newSubject(s *Scores, terms TermSet, without float64) subject {
	about := subject{terms: terms, without: without}
	if terms != 0 {
		for _, slot := range s.matched {
			about.most = max(about.most, about.weightIn(s.terms, s.bySlot[slot].terms))
		}
	}
	return about
}

func (a subject) weightIn(terms []foundTerm, held TermSet) (weight float64) {
	for rest := uint32(held & a.terms); rest != 0; rest &= rest - 1 {
		weight += terms[bits.TrailingZeros32(rest)].weight
	}
	return weight
}

func (a subject) factor(terms []foundTerm, held TermSet) float64 {
	if a.terms == 0 {
		return 1
	}
	return 1 - float64((1-a.without)*(1-a.weightIn(terms, held)/a.most))
}

// namesOf returns the names and identifiers among the terms. A full name's two words are names, in any case.
func namesOf(s *Scores) TermSet {
	names := s.where(func(t foundTerm) bool { return t.role >= name && !t.isPair() })
	for i, pair := range s.terms[:min(len(s.terms), termSetSize)] {
		if !pair.isPair() {
			continue
		}
		first, last := s.partsOf(pair.queryTerm)
		parts, withBoth := first|last, 0
		for _, slot := range s.matched {
			if s.bySlot[slot].terms&parts == parts {
				withBoth++
			}
		}
		// One stem twice, as in William Williams, is no phrase.
		if pair.holders*nameOdds >= withBoth || pair.parts[0] == pair.parts[1] {
			names |= parts | 1<<i
		}
	}
	return names
}
