package model

import (
	"cmp"
	"math"
	"slices"
)

// tolerance allows for the engine's float32, which may split a tie between different vectors.
const tolerance = 1e-6

type match struct {
	shown
	Score float64
}

func (a match) compare(b match) int {
	return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(a.ID, b.ID))
}

func (s step) query() {
	type request struct {
		selection
		Vector []float64 `json:"query_vector"`
		TopK   int       `json:"top_k"`
	}
	r := roll(s, func(d dice) request { return request{d.selection(), d.vector(), pick(d, 1, 3, 10, 40)} })
	r.IDs = distinct(r.IDs) // a query takes neither repeats nor an empty list
	var got struct{ Matches []match }
	s.ask("POST query", r, &got)
	rest := r.of(s.documents)
	s.agree("number of matches", len(got.Matches), min(r.TopK, len(rest)))
	s.agree("matches are in order", slices.IsSortedFunc(got.Matches, match.compare), true)
	for _, m := range got.Matches {
		i, found := find(rest, m.ID)
		s.agree(m.ID+" is selected, and comes once", found, true)
		best, score := rest[i], cosine(r.Vector, rest[i].Vector)
		s.agree("match", m.shown, shown{ID: best.ID, Text: best.Text, Metadata: best.Metadata.source()})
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
}
