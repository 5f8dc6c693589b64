package index

import (
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/rank"
)

// RecallQuery asks for the K selected documents that best match some words, a vector, or both. K must be positive.
type RecallQuery struct {
	Selection
	// Vector may be nil.
	Vector []float32
	K      int
	// MinCosine is -1 to allow any.
	MinCosine float32
	// IsExact finds the nearest documents by scoring them all.
	IsExact bool
	// TimeKey and NumberKey are metadata keys, or empty.
	TimeKey, NumberKey string
	Weights            rank.Weights
}

// RecallHit is a document found by a Recall.
type RecallHit struct {
	Ref
	Score  float64
	Parts  rank.Parts
	Cosine float32
	// Words are those of the query that the document has.
	Words []string
}

// Recall is the VectorSearch for a RecallQuery. It collects candidates by their words and then by
// their vectors, takes the true cosine of each, and has package rank put them in order.
type Recall struct {
	query      RecallQuery
	documents  *Documents
	keywords   *keyword.Index
	hasWords   bool
	guard      *changeGuard
	scores     *keyword.Scores
	candidates *candidates

	// nearest is nil once it is done, and cosines is nil until then. Both are nil without a vector.
	nearest *Search
	cosines *scan
	hits    []RecallHit
}

// Recall begins a query. keywords must have the texts of the selected documents, and words may be empty.
// The result must be closed.
func (d *Documents) Recall(keywords *keyword.Index, words keyword.Query, query RecallQuery) *Recall {
	selected := d.selector().slots(query.Selection).ToDense()
	r := &Recall{query: query, documents: d, keywords: keywords, hasWords: !words.IsEmpty()}
	r.guard = newChangeGuard(&d.rows)
	r.scores = keywords.Score(words, selected)
	r.candidates = newCandidates(d, selected, query.TimeKey, query.NumberKey)
	depth := max(query.K, rank.Depth)
	r.candidates.addByWords(r.scores, depth)
	if query.Vector != nil {
		near := Query{Selection: query.Selection, Vector: query.Vector, K: depth, IsExact: query.IsExact}
		r.nearest = newSearch(r.guard, d.vectors, selected, near)
	}
	return r
}

// Advance is that of a VectorSearch.
func (r *Recall) Advance(vectors [][]float32) (numbers []int64, isCurrent bool) {
	if r.nearest != nil {
		numbers, isCurrent = r.nearest.Advance(vectors)
		if len(numbers) > 0 || !isCurrent {
			return numbers, isCurrent
		}
		if !r.beginCosines() {
			return nil, false
		}
		vectors = nil
	}
	if r.cosines != nil {
		numbers, isCurrent = r.cosines.Advance(vectors)
		if len(numbers) > 0 || !isCurrent {
			return numbers, isCurrent
		}
	}
	r.hits = r.rank()
	return nil, true
}

// beginCosines reports false if a candidate has changed.
func (r *Recall) beginCosines() bool {
	var slots []uint32
	for _, hit := range r.nearest.Hits() {
		slots = append(slots, hit.slot)
	}
	r.nearest.Close()
	r.nearest = nil
	if !r.guard.areUnchanged(slots...) {
		return false
	}
	r.candidates.addList(slots)
	all := roaring.BitmapOf(r.candidates.slots()...).ToDense()
	r.cosines = &scan{
		guard:   r.guard,
		vectors: r.documents.vectors.Search(r.query.Vector, all, true, cosineSink{r.candidates}),
	}
	return true
}

// A cosineSink is a nearest.Ranking that wants every vector.
type cosineSink struct{ *candidates }

func (s cosineSink) Threshold() float32 { return float32(math.Inf(-1)) }

func (s cosineSink) Offer(slot uint32, cosine float32, unit []float32) {
	c := s.bySlot[slot]
	c.Cosine = cosine
	if c.keepsVector {
		c.Unit = unit
	}
}

func (r *Recall) rank() []RecallHit {
	q := r.query
	var eligible []*rank.Candidate
	for _, c := range r.candidates.bySlot {
		c.Words = r.scores.Of(c.Slot)
		if (q.Vector != nil && c.Cosine >= q.MinCosine) || (q.Vector == nil && c.Words.BM25 > 0) {
			eligible = append(eligible, &c.Candidate)
		}
	}
	ranked := rank.Rank(eligible, rank.Options{
		Weights: q.Weights, HasVector: q.Vector != nil, HasWords: r.hasWords, TellsOfChange: r.keywords.TellsOfChange,
		IsAboutOther: r.scores.IsAboutOther,
	})
	hits := make([]RecallHit, 0, min(q.K, len(ranked)))
	for _, h := range ranked[:cap(hits)] {
		hits = append(hits, RecallHit{
			Ref:   r.candidates.bySlot[h.Slot].ref,
			Score: h.Score, Parts: h.Parts, Cosine: h.Cosine, Words: r.scores.Words(h.Words.Terms),
		})
	}
	return hits
}

// Hits returns the result of a recall that is done, best first.
func (r *Recall) Hits() []RecallHit { return r.hits }

// Close frees the recall's memory.
func (r *Recall) Close() {
	r.scores.Close()
	if r.nearest != nil {
		r.nearest.Close()
	}
	if r.cosines != nil {
		r.cosines.Close()
	}
}
