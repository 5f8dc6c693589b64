package tenant

import (
	"context"
	"fmt"
	"math"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Match is a document that a search found, without its vector.
type Match struct {
	record.Record
	// Score is a cosine from Search, and BM25 from SearchWords.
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
		var bytes int64
		o.view.peek(func(x *index.Index) { bytes = x.Documents().SearchBytes() })
		if err := s.request.reply.Estimate(ctx, bytes); err != nil {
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

// chooseNearest reads the vectors that are not in the cache without the view's lock, so that a slow disk
// holds up no other request. A write meanwhile is a conflict only if it changes a document that the search meets.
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
	conflict := choice{version: version, hasConflict: true}
	for len(needed) > 0 {
		o.resources.VectorReads.Add(int64(len(needed)))
		vectors, hasConflict, err := o.store.vectors(ctx, needed, version)
		if err != nil {
			return choice{}, nil, err
		}
		if hasConflict {
			return conflict, nil, nil
		}
		var isCurrent bool
		o.view.peek(func(*index.Index) { needed, isCurrent = search.Advance(vectors) })
		if !isCurrent {
			return conflict, nil, nil
		}
	}
	hits := search.Hits()
	refs := make([]index.Ref, len(hits))
	for i, hit := range hits {
		refs[i] = hit.Ref
	}
	return choice{kind: record.Document, refs: refs, version: version}, hits, nil
}

// SearchWords returns the k selected documents whose text best matches some words, best first.
func (s Searcher) SearchWords(
	ctx context.Context, text string, k int, selection Selection, withText bool,
) ([]Match, error) {
	query := keyword.ParseQuery(text)
	var hits []keyword.Hit
	records, err := s.request.read(ctx, Include{Text: withText}, func(o *Open) (choice, error) {
		selected, selectedAt, err := selectedIDs(ctx, o, selection)
		if err != nil {
			return choice{}, err
		}
		chosen, err := o.documentKeywords.search(ctx, query, func(x *keyword.Index) error {
			hits = x.SearchAmong(query, k, selected)
			return nil
		})
		if err != nil || chosen.hasConflict {
			return chosen, err
		}
		// With the earlier version, the fetch notices a document that has changed or gone since either step.
		chosen.version = min(chosen.version, selectedAt)
		o.view.peek(func(x *index.Index) {
			for _, hit := range hits {
				ref, _ := x.Documents().ByID(hit.ID)
				chosen.refs = append(chosen.refs, ref)
			}
		})
		return chosen, nil
	})
	matches := make([]Match, len(records))
	for i, r := range records {
		matches[i] = Match{Record: r, Score: float32(hits[i].Score)}
	}
	return matches, err
}

// selectedIDs returns nil for a selection of everything, which holds at any version.
func selectedIDs(ctx context.Context, o *Open, selection Selection) (map[string]bool, store.Version, error) {
	if selection.Filter == nil && selection.IDs == nil {
		return nil, math.MaxInt64, nil
	}
	chosen, err := chooseSelected(ctx, o, selection)
	ids := make(map[string]bool, len(chosen.refs))
	for _, ref := range chosen.refs {
		ids[ref.ID] = true
	}
	return ids, chosen.version, err
}
