package keyword

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// The parameters of the score. docs/reference/ranking.md says how they were chosen.
const (
	// k1 is how slowly repeats of a term stop counting, and b is how much length counts against a text. These are
	// the usual values for short passages. A longer memory mostly says more, and is not just more wordy.
	k1, b = 0.9, 0.4
	// idfPower favours rare words more than BM25 does. A vector already covers the common ones.
	idfPower = 1.5
	// otherForm is the weight of a word that has only the stem of the one that was typed.
	otherForm = 0.8
	// pairWeight is low because a pair's two words have each counted already.
	pairWeight = 0.5
)

// A scorer computes BM25 over the selected entries.
type scorer struct {
	entries  []entry
	selected []uint64
	// sparse is nil unless few entries are selected.
	sparse *sparseSelection
}

func (s scorer) narrow(list *postingList) *postingList {
	if s.sparse == nil {
		return list
	}
	return s.sparse.narrow(list)
}

// isSelected is false of a removed entry.
func (s scorer) isSelected(slot uint32) bool {
	return int(slot/64) < len(s.selected) && s.selected[slot/64]>>(slot%64)&1 != 0
}

// A foundTerm is a term of the query that some selected text has.
type foundTerm struct {
	queryTerm
	list    *postingList
	holders int
	// weight is what the term adds to a text of the mean length that has it once.
	weight float64
}

func newFoundTerm(t queryTerm, list *postingList, holders int, texts float64) foundTerm {
	idf := math.Log1p((texts - float64(holders) + 0.5) / (float64(holders) + 0.5))
	weight := math.Pow(idf, idfPower)
	if t.isPair() {
		weight *= pairWeight
	}
	return foundTerm{queryTerm: t, list: list, holders: holders, weight: weight}
}

func (s scorer) score(q Query, lists map[term]*postingList, slots int) *Scores {
	var texts, length float64
	if !q.IsEmpty() {
		texts, length = s.totals()
	}
	scores := newScores(s.find(q, lists, texts), slots)
	scores.meanLength = length / texts
	for i, t := range scores.terms {
		s.add(scores, t, TermSet(1)<<i)
	}
	scores.finish(q)
	return scores
}

func (s scorer) totals() (texts, length float64) {
	var count, words int64
	if s.sparse != nil {
		for _, place := range s.sparse.places {
			words += int64(s.entries[place].length)
		}
		return float64(len(s.sparse.places)), float64(words)
	}
	for _, e := range s.entries {
		if s.isSelected(e.slot) {
			count++
			words += int64(e.length)
		}
	}
	return float64(count), float64(words)
}

// find returns the most particular terms first. The order also fixes how a score rounds.
func (s scorer) find(q Query, lists map[term]*postingList, texts float64) (found []foundTerm) {
	for _, t := range q.terms {
		list := lists[t.term]
		if list == nil {
			continue
		}
		var holders int
		for place := range s.narrow(list).all {
			if s.isSelected(s.entries[place].slot) {
				holders++
			}
		}
		if holders > 0 {
			found = append(found, newFoundTerm(t, list, holders, texts))
		}
	}
	slices.SortFunc(found, func(x, y foundTerm) int {
		return cmp.Or(cmp.Compare(y.role, x.role), cmp.Compare(x.holders, y.holders), strings.Compare(x.word, y.word))
	})
	return found
}

func (s scorer) add(scores *Scores, t foundTerm, bit TermSet) {
	weight := float32(t.weight * (k1 + 1))
	lengthCost := float32(k1 * b / scores.meanLength)
	for place, found := range s.narrow(t.list).all {
		e := &s.entries[place]
		if !s.isSelected(e.slot) {
			continue
		}
		// Each conversion stops a fused multiply and add, which rounds differently.
		count := float32(found.count())
		score := weight * count / (count + k1*(1-b) + float32(lengthCost*float32(e.length)))
		if found.forms()&t.forms == 0 {
			score = float32(score * otherForm)
		}
		scores.add(e.slot, score, bit)
	}
}
