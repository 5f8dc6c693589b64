package index

import (
	"cmp"
	"strings"

	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/topk"
)

// WordHit is a document that has some of a query's words.
type WordHit struct {
	Ref
	Score float64
	slot  uint32
}

// SearchWords returns the k selected documents that best match a query. words must have their texts.
func (d *Documents) SearchWords(words *keyword.Index, query keyword.Query, selection Selection, k int) []WordHit {
	scores := words.Score(query, d.selector().slots(selection).ToDense())
	defer scores.Close()
	return bestByWords(&d.rows, scores, k)
}

// bestByWords puts ties in id order.
func bestByWords(rows *rowTable, scores *keyword.Scores, k int) []WordHit {
	best := topk.New(k, func(a, b WordHit) int {
		return cmp.Or(cmp.Compare(b.Score, a.Score), strings.Compare(a.ID, b.ID))
	})
	var least float64
	for slot, score := range scores.All() {
		// Most fall short, and their rows need not be read from memory.
		if score < least {
			continue
		}
		if r := rows.atOrNil(slot); r != nil {
			best.Offer(WordHit{Ref: r.ref(), Score: score, slot: slot})
			last, _ := best.Last()
			least = last.Score
		}
	}
	return best.Sorted()
}
