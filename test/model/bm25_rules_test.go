package model

import (
	"cmp"
	"math"
	"slices"
)

// A wordMatch is how one text matches the words of a query.
type wordMatch struct {
	// words is the query's words that the text has, the most particular first. addends is their parts of bm25.
	words   []string
	addends []float64
	// names is the names and identifiers among words.
	names []string
	// identified is the idf of the identifiers among words.
	identified          float64
	bm25, share, factor float64
}

// matchWords returns a match for each of the selected documents.
func matchWords(query string, selected []document) []wordMatch {
	const k1, b = 0.9, 0.4
	texts, matches := make([]storedText, len(selected)), make([]wordMatch, len(selected))
	var meanLength float64
	for i, d := range selected {
		texts[i] = readText(d.Text)
		meanLength += float64(len(texts[i].words)) / float64(len(texts))
	}
	for _, t := range weighed(readQuery(query), texts) {
		for i, text := range texts {
			count := float64(countOf(text.stems, func(stem string) bool { return stem == t.stem }))
			if count == 0 {
				continue
			}
			length := float64(len(text.words))
			addend := math.Pow(t.idf, 1.5) * count * (k1 + 1) / (count + k1*(1-b+b*length/meanLength))
			if !sharesAny(text.words, t.forms) {
				addend *= 0.8
			}
			matches[i].add(t, addend)
		}
	}
	var best, mostIdentified float64
	for _, m := range matches {
		best, mostIdentified = max(best, m.bm25), max(mostIdentified, m.identified)
	}
	for i, m := range matches {
		matches[i].factor = 1
		if mostIdentified > 0 {
			matches[i].factor = 0.7 + 0.3*m.identified/mostIdentified
		}
		if best > 0 {
			matches[i].share = m.bm25 / best
		}
	}
	return matches
}

func (m *wordMatch) add(t weighedTerm, addend float64) {
	m.words, m.addends = append(m.words, t.label()), append(m.addends, addend)
	m.bm25 += addend
	if t.kind >= nameWord {
		m.names = append(m.names, t.label())
	}
	if t.kind == identifierWord {
		m.identified += t.idf
	}
}

type weighedTerm struct {
	term
	idf float64
}

// weighed puts the most particular terms first.
func weighed(terms []term, texts []storedText) (all []weighedTerm) {
	for _, t := range terms {
		holders := float64(countOf(texts, func(text storedText) bool { return slices.Contains(text.stems, t.stem) }))
		all = append(all, weighedTerm{t, math.Log(1 + (float64(len(texts))-holders+0.5)/(holders+0.5))})
	}
	slices.SortFunc(all, func(a, b weighedTerm) int {
		return cmp.Or(cmp.Compare(b.kind, a.kind), cmp.Compare(b.idf, a.idf), cmp.Compare(a.label(), b.label()))
	})
	return all
}

func countOf[T any](items []T, holds func(T) bool) (count int) {
	for _, item := range items {
		if holds(item) {
			count++
		}
	}
	return count
}

func sharesAny(have, wanted []string) bool {
	return slices.ContainsFunc(wanted, func(word string) bool { return slices.Contains(have, word) })
}

func hasAll(have, wanted []string) bool {
	return every(wanted, func(word string) bool { return slices.Contains(have, word) })
}
