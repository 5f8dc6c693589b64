package model

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"time"
)

// This file states "Candidates" and "The score" of docs/reference/ranking.md.

const depth, leaders, shortlist = 32, 8, 16

type recallRequest struct {
	selection
	Query     string    `json:"query,omitzero"`
	Vector    []float64 `json:"query_vector,omitzero"`
	TopK      int       `json:"top_k,omitzero"`
	MinCosine *float64  `json:"min_cosine,omitzero"`
	Time      boost     `json:"time,omitzero"`
	Number    boost     `json:"number,omitzero"`
	Explain   bool      `json:"explain,omitzero"`
}

type boost struct {
	Key      string   `json:"key"`
	Weight   *float64 `json:"weight,omitzero"`
	HalfLife float64  `json:"half_life_days,omitzero"`
}

func (b boost) weight(usual float64) float64 {
	if b.Key == "" {
		return 0
	}
	return *cmp.Or(b.Weight, &usual)
}

func (r recallRequest) topK() int             { return cmp.Or(r.TopK, 10) }
func (r recallRequest) timeWeight() float64   { return r.Time.weight(0.02) }
func (r recallRequest) numberWeight() float64 { return r.Number.weight(0.01) }
func (r recallRequest) halfLifeDays() float64 { return cmp.Or(r.Time.HalfLife, 30) }

// A hit is a selected document, and what one request makes of it.
type hit struct {
	document
	wordMatch
	cosine, number float64
	// at is nil if the document has no time.
	at *time.Time
	// source is the first rule that made the document a candidate, if any has.
	source string
	// isCompared is false of a candidate that is only far down the lists. Its vector is not compared with others.
	isCompared bool
	isLeader   bool
	neighbours []*hit

	relevance, score float64
	boosts           boosts
	// correction is the rule by which the hit updates another, if it does.
	correction string
}

type boosts struct{ Context, Time, Number, Update float64 }

// A ranking answers one request.
type ranking struct {
	recallRequest
	*closeCalls
	now   time.Time
	terms []weighedTerm
	// selected is in the order in which the documents were first stored.
	selected []*hit
}

func newRanking(request recallRequest, documents []document, now time.Time, calls *closeCalls) ranking {
	r := ranking{recallRequest: request, closeCalls: calls, now: now}
	documents = request.of(documents)
	slices.SortFunc(documents, func(a, b document) int { return a.arrival - b.arrival })
	terms, matches := matchWords(r.Query, documents, calls)
	r.terms = terms
	for i, words := range matches {
		h := &hit{document: documents[i], wordMatch: words}
		h.cosine, h.at = cosine(r.Vector, h.Vector), timeOf(h.Metadata.get(r.Time.Key).rank)
		if value := h.Metadata.get(r.Number.Key).rank; value.class == number {
			size, _ := value.size.Float64()
			h.number = min(max(size, 0), 1)
		}
		r.selected = append(r.selected, h)
	}
	return r
}

func timeOf(value rank) *time.Time {
	if value.class != timestamp {
		return nil
	}
	second := big.NewInt(int64(time.Second))
	nanoseconds := new(big.Int).Mul(value.size.Num(), second)
	seconds, rest := nanoseconds.Div(nanoseconds, value.size.Denom()).DivMod(nanoseconds, second, new(big.Int))
	if at := time.Unix(seconds.Int64(), rest.Int64()); !at.IsZero() {
		return &at
	}
	return nil
}

func (r ranking) where(holds func(*hit) bool) []*hit {
	return slices.DeleteFunc(slices.Clone(r.selected), func(h *hit) bool { return !holds(h) })
}

// bestByWords is also the answer of a keyword search.
func (r ranking) bestByWords(n int) []*hit {
	return r.best(n, r.where(func(h *hit) bool { return h.bm25 > 0 }), byWords)
}

func (r ranking) candidates() []*hit {
	n := max(depth, r.topK())
	lists := [][]*hit{r.bestByWords(n)}
	if r.Vector != nil {
		lists = append(lists, r.best(n, r.selected, byCosine))
	}
	for _, h := range slices.Concat(lists...) {
		h.source = fromList
	}
	for _, list := range lists {
		nominate(list[:min(depth, len(list))], fromList)
		for _, h := range list[:min(leaders, len(list))] {
			if h.at != nil {
				i := slices.Index(r.selected, h)
				h.isLeader = true
				h.neighbours = slices.Concat(r.selected[max(0, i-1):i], r.selected[i+1:min(i+2, len(r.selected))])
				nominate(h.neighbours, fromNeighbour)
			}
		}
	}
	if len(lists[0]) == n {
		nominate(r.newestOfTies(lists[0]), fromNewest)
	}
	return r.where(func(h *hit) bool {
		if r.Vector == nil {
			return h.source != "" && h.bm25 > 0
		}
		return h.source != "" && (r.MinCosine == nil || r.atLeast(h.cosine, *r.MinCosine))
	})
}

func nominate(hits []*hit, source string) {
	for _, h := range hits {
		h.source, h.isCompared = cmp.Or(h.source, source), true
	}
}

func (r ranking) newestOfTies(fullList []*hit) []*hit {
	isTied := func(h *hit) bool { return r.atLeast(byWords.value(h)/byWords.value(fullList[0]), 0.8) }
	if r.Time.Key == "" || !isTied(fullList[len(fullList)-1]) {
		return nil
	}
	tied := r.where(func(h *hit) bool { return h.at != nil && isTied(h) })
	slices.SortFunc(tied, func(a, b *hit) int { return cmp.Or(b.at.Compare(*a.at), cmp.Compare(a.ID, b.ID)) })
	return tied[:min(8, len(tied))]
}

func distance(cosine float64) float64 { return 1.01 - cosine }

// recall returns the hits, and what their scores and parts are to be multiplied by.
func (r ranking) recall() (hits []*hit, scale float64) {
	hits = r.candidates()
	bestCosine, hasWords := -1.0, len(readQuery(r.Query)) > 0
	for _, h := range hits {
		bestCosine = max(bestCosine, h.cosine)
	}
	for _, h := range hits {
		switch closeness := distance(bestCosine) / distance(h.cosine); {
		case r.Vector == nil:
			h.relevance = h.share * h.factor
		case hasWords:
			h.relevance = (0.6*closeness + 0.4*h.share) * h.factor
		default:
			h.relevance = closeness
		}
	}
	for _, h := range hits {
		h.boosts.Context = contextOf(h, hits)
		r.addBoosts(h)
	}
	hits = r.best(max(shortlist, r.topK()), hits, byScore)
	if r.timeWeight() > 0 {
		r.moveCorrections(hits[:min(shortlist, len(hits))])
	}
	scale = 1 / (1 + r.timeWeight() + r.numberWeight())
	if r.Vector != nil {
		scale *= (1 + bestCosine) / 2
	}
	return hits[:min(r.topK(), len(hits))], scale
}

func contextOf(h *hit, candidates []*hit) float64 {
	var fromAny, fromNeighbour float64
	for _, leader := range candidates {
		if !leader.isLeader || h.at == nil || leader.at.Sub(*h.at).Abs() > 5*time.Minute {
			continue
		}
		fromAny = max(fromAny, leader.relevance)
		if slices.Contains(leader.neighbours, h) {
			fromNeighbour = max(fromNeighbour, leader.relevance)
		}
	}
	lift := func(r float64) float64 {
		r = max(r, h.relevance)
		return 0.4 * (r - h.relevance) * math.Sqrt(h.relevance/r)
	}
	return lift(fromAny) + lift(fromNeighbour)
}

func (r ranking) addBoosts(h *hit) {
	weights := r.timeWeight() + r.numberWeight()
	reach := (h.relevance + h.boosts.Context + weights) / (1 + weights)
	if h.at != nil {
		days := max(0, r.now.Sub(*h.at).Hours()/24)
		h.boosts.Time = r.timeWeight() * math.Pow(0.5, days/r.halfLifeDays()) * reach
	}
	h.boosts.Number = r.numberWeight() * h.number * reach
	h.score = h.relevance + h.boosts.Context + h.boosts.Time + h.boosts.Number
}
