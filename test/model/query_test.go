package model

import (
	"cmp"
	"math"
	"slices"
)

// tolerance allows for the engine's float32, which may split a tie between different vectors.
const tolerance = 1e-6

type match struct {
	replyDocument
	Score float64
}

func (a match) compare(b match) int {
	return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(a.ID, b.ID))
}

type query struct {
	selection
	Vector []float64 `json:"query_vector"`
	TopK   int       `json:"top_k"`
	After  object    `json:"after,omitzero"`
}

// query reads a few pages. Some begin after a document that their selection leaves out.
func (s step) query() {
	r := generate(s, func(g generator) query {
		return query{selection: g.selection(), Vector: g.vector(), TopK: pick(g, 1, 3, 10, 40)}
	})
	r.IDs = distinct(r.IDs) // a query takes neither repeats nor an empty list
	rest := r.of(s.documents)
	for range 1 + s.intN(3) {
		var page []match
		page, rest = s.checkMatches(r, rest)
		if len(page) == 0 {
			return
		}
		last := page[len(page)-1]
		r.After = object{"score": last.Score, "id": last.ID}
		if len(r.IDs) > 1 {
			r.IDs = slices.DeleteFunc(r.IDs, func(id string) bool { return id == last.ID })
		}
	}
}

// checkMatches expects the best of rest, and returns them and the others.
func (s step) checkMatches(r query, rest []document) ([]match, []document) {
	var got struct{ Matches []match }
	s.call("POST query", r, &got)
	s.assertEqual("number of matches", len(got.Matches), min(r.TopK, len(rest)))
	s.assertEqual("matches are in order", slices.IsSortedFunc(got.Matches, match.compare), true)
	for _, m := range got.Matches {
		i, found := find(rest, m.ID)
		s.assertEqual(m.ID+" is selected, and comes once", found, true)
		best, score := rest[i], cosine(r.Vector, rest[i].Vector)
		want := replyDocument{ID: best.ID, Text: best.Text, Metadata: best.Metadata.source()}
		s.assertEqual("match", m.replyDocument, want)
		if math.Abs(m.Score-score) > tolerance {
			s.Fatalf("%s has score %v, want %v", m.ID, m.Score, score)
		}
		for _, other := range rest {
			ties := slices.Equal(other.Vector, best.Vector) || cosine(r.Vector, r.Vector) == 0
			if cosine(r.Vector, other.Vector) > score+tolerance || (ties && other.ID < best.ID) {
				s.Fatalf("%s should come before %s", other.ID, best.ID)
			}
		}
		rest = slices.Delete(rest, i, i+1)
	}
	return got.Matches, rest
}
