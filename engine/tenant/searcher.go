package tenant

import (
	"context"
	"fmt"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Match is a document that a search found, without its vector.
type Match struct {
	record.Record
	// Score is a cosine from Search, and a weighted BM25 from SearchWords.
	Score float32
}

// Searcher is the part of a Tenant that ranks documents, by a vector or by words.
type Searcher struct{ request request }

// Search returns the selected documents nearest to a vector, best first.
func (s Searcher) Search(ctx context.Context, query Query) ([]Match, error) {
	return s.search(ctx, query, func(refs []index.Ref) []index.Ref { return refs })
}

// SearchPage is Search, but leaves out the last matches if they would not fit in memory, and reports that.
func (s Searcher) SearchPage(ctx context.Context, query Query) (matches []Match, isPartial bool, err error) {
	matches, err = s.search(ctx, query, func(refs []index.Ref) []index.Ref {
		kept := s.request.fetcher(Include{Text: true}).fitting(refs)
		isPartial = len(kept) < len(refs)
		return kept
	})
	return matches, isPartial, err
}

// search fetches the hits that keep leaves, which must be the first.
func (s Searcher) search(ctx context.Context, query Query, keep func([]index.Ref) []index.Ref) ([]Match, error) {
	if err := record.ValidateVector(query.Vector, s.request.resources.Space.Dimension); err != nil {
		return nil, fmt.Errorf("query: %w", err)
	}
	var hits []Hit
	records, err := s.request.read(ctx, Include{Text: true}, func(o *Open) (chosen choice, err error) {
		work := func(x *index.Index) int64 { return x.Documents().SearchBytes(query.K) }
		if err := s.request.reserve(ctx, o, query.Selection, work); err != nil {
			return choice{}, err
		}
		chosen, hits, err = chooseNearest(ctx, o, query)
		chosen.refs = keep(chosen.refs)
		return chosen, err
	})
	matches := make([]Match, len(records))
	for i, r := range records {
		matches[i] = Match{Record: r, Score: hits[i].Cosine}
	}
	return matches, err
}

func chooseNearest(ctx context.Context, o *Open, query Query) (choice, []Hit, error) {
	var search *index.Search
	var needed []int64
	version, err := o.follower.readLatest(ctx, func(x *index.Index) {
		search = x.Documents().Search(query)
		needed, _ = search.Advance(nil) // nothing can have changed yet
	})
	if err != nil {
		return choice{}, nil, err
	}
	defer search.Close()
	chosen, err := supplyVectors(ctx, o, search, needed, version)
	if err != nil || chosen.hasConflict {
		return chosen, nil, err
	}
	chosen.rankedWithin = &query.Selection
	hits := search.Hits()
	chosen.refs = make([]index.Ref, len(hits))
	for i, hit := range hits {
		chosen.refs[i] = hit.Ref
	}
	return chosen, hits, nil
}

// supplyVectors takes a search to its end, and returns a choice that has no records yet.
//
// It reads the vectors that are not in the cache without the view's lock, so that a slow disk holds up no
// other request. A write meanwhile is a conflict only if it changes a document that the search meets.
func supplyVectors(
	ctx context.Context, o *Open, search index.VectorSearch, needed []int64, version store.Version,
) (choice, error) {
	chosen := choice{kind: record.Document, version: version}
	for len(needed) > 0 {
		o.resources.VectorReads.Add(int64(len(needed)))
		vectors, hasConflict, err := o.store.vectors(ctx, needed, version)
		if err != nil {
			return choice{}, err
		}
		isCurrent := false
		if !hasConflict {
			o.view.peek(func(*index.Index) { needed, isCurrent = search.Advance(vectors) })
		}
		if err := fair.Yield(ctx); err != nil {
			return choice{}, err
		}
		if !isCurrent {
			chosen.hasConflict = true
			break
		}
	}
	return chosen, nil
}

// SearchWords returns the k selected documents whose text best matches some words, best first.
func (s Searcher) SearchWords(
	ctx context.Context, text string, k int, selection Selection, withText bool,
) ([]Match, error) {
	work := func(x *index.Index) int64 { return x.Documents().SearchWordsBytes(k) + keyword.QueryBytes(text) }
	var hits []index.WordHit
	records, err := s.request.read(ctx, Include{Text: withText}, func(o *Open) (chosen choice, err error) {
		if err := s.request.reserve(ctx, o, selection, work); err != nil {
			return choice{}, err
		}
		query := keyword.ParseQuery(text)
		chosen.kind = record.Document
		search := wordSearch{tenant: o, reply: s.request.reply, kind: chosen.kind, query: query, selection: selection}
		chosen.version, err = search.run(ctx, func(x *index.Index, words *keyword.Index) {
			hits = x.Documents().SearchWords(words, query, selection, k)
			for _, hit := range hits {
				chosen.refs = append(chosen.refs, hit.Ref)
			}
		})
		return chosen, err
	})
	matches := make([]Match, len(records))
	for i, r := range records {
		matches[i] = Match{Record: r, Score: float32(hits[i].Score)}
	}
	return matches, err
}
