package model

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// A wordMatch is how one text matches the words of a query.
type wordMatch struct {
	// words is the query's words that the text has, the most particular first. addends is their parts of bm25.
	words               []string
	addends             []float64
	bm25, share, factor float64
}

// matchWords returns the query's terms, and a match for each of the selected documents.
func matchWords(query string, selected []document, calls *closeCalls) ([]weighedTerm, []wordMatch) {
	const k1, b = 0.9, 0.4
	texts, matches := make([]storedText, len(selected)), make([]wordMatch, len(selected))
	var meanLength float64
	for i, d := range selected {
		texts[i] = readText(d.Text)
		meanLength += float64(len(texts[i].words)) / float64(len(texts))
	}
	terms := weighed(readQuery(query), texts)
	for _, t := range terms {
		for i, text := range texts {
			count := float64(countOf(text.stems, func(stem string) bool { return stem == t.stem }))
			if count == 0 {
				continue
			}
			length := float64(len(text.words))
			addend := t.weight * count * (k1 + 1) / (count + k1*(1-b+b*length/meanLength))
			if !hasFormOfAny(text.words, t.forms) {
				addend *= 0.8
			}
			matches[i].add(t, addend)
		}
	}
	var best float64
	for _, m := range matches {
		best = max(best, m.bm25)
	}
	factorOf := subjectOf(terms, matches, best, calls)
	for i, m := range matches {
		matches[i].factor = factorOf(m)
		if best > 0 {
			matches[i].share = m.bm25 / best
		}
	}
	return terms, matches
}

func (m *wordMatch) add(t weighedTerm, addend float64) {
	m.words, m.addends = append(m.words, t.label()), append(m.addends, addend)
	m.bm25 += addend
}

// subjectOf returns what gives a match its factor.
func subjectOf(terms []weighedTerm, matches []wordMatch, best float64, calls *closeCalls) func(wordMatch) float64 {
	weightIn := func(m wordMatch, isSubject func(weighedTerm) bool) (weight float64) {
		for _, t := range terms {
			if isSubject(t) && slices.Contains(m.words, t.label()) {
				weight += t.weight
			}
		}
		return weight
	}
	mostOf := func(isSubject func(weighedTerm) bool) (most float64) {
		for _, m := range matches {
			most = max(most, weightIn(m, isSubject))
		}
		return most
	}
	isName := func(t weighedTerm) bool { return t.isName }
	isIdentifier := func(t weighedTerm) bool { return t.kind == identifierWord }
	// Every text here is short, so names count too.
	rare, room := map[string]bool{}, 3
	for _, t := range terms {
		isProper := t.isName && t.kind == nameWord && (t.isCapitalised || strings.Contains(t.stem, " "))
		if (isIdentifier(t) || isProper) && t.holders <= room {
			rare[t.stem], room = true, room-t.holders
		}
	}
	isRare := func(t weighedTerm) bool { return rare[t.stem] }

	isSubject, least := isIdentifier, 0.85
	switch {
	case best > 0 && calls.atLeast(mostOf(isName)/best, 0.75):
		isSubject, least = isName, 0.25
	case mostOf(isRare) > 0:
		isSubject, least = isRare, 0.25
	}
	most := mostOf(isSubject)
	return func(m wordMatch) float64 {
		if most == 0 {
			return 1
		}
		return least + (1-least)*weightIn(m, isSubject)/most
	}
}

type weighedTerm struct {
	term
	holders int
	weight  float64
	// isName is true of identifiers too.
	isName bool
}

// weighed puts the most particular terms first.
func weighed(terms []term, texts []storedText) (all []weighedTerm) {
	holdersOf := func(stems ...string) int {
		return countOf(texts, func(text storedText) bool { return hasAll(text.stems, stems) })
	}
	var inFullNames []string
	for _, t := range terms {
		w := weighedTerm{term: t, holders: holdersOf(t.stem), isName: t.kind >= nameWord}
		holders := float64(w.holders)
		w.weight = math.Pow(math.Log(1+(float64(len(texts))-holders+0.5)/(holders+0.5)), 1.5)
		if first, last, isPair := strings.Cut(t.stem, " "); isPair {
			first, last = stem(first), stem(last)
			w.weight /= 2
			w.isName = w.holders > 0 && (5*w.holders >= holdersOf(first, last) || first == last)
			if w.isName {
				inFullNames = append(inFullNames, first, last)
			}
		}
		all = append(all, w)
	}
	for i, t := range all {
		all[i].isName = t.isName || slices.Contains(inFullNames, t.stem)
	}
	slices.SortFunc(all, func(a, b weighedTerm) int {
		return cmp.Or(cmp.Compare(b.kind, a.kind), a.holders-b.holders, cmp.Compare(a.label(), b.label()))
	})
	return all
}

// isSameForm knows three forms of a stem: itself, with an s, and with any other ending.
func isSameForm(a, b string) bool {
	return stem(a) == stem(b) && (a == stem(a)) == (b == stem(b)) &&
		strings.HasSuffix(a, "s") == strings.HasSuffix(b, "s")
}

func countOf[T any](items []T, holds func(T) bool) (count int) {
	for _, item := range items {
		if holds(item) {
			count++
		}
	}
	return count
}

func hasFormOfAny(have, wanted []string) bool {
	return slices.ContainsFunc(wanted, func(word string) bool {
		return slices.ContainsFunc(have, func(held string) bool { return isSameForm(held, word) })
	})
}

func hasAll(have, wanted []string) bool {
	return every(wanted, func(word string) bool { return slices.Contains(have, word) })
}
