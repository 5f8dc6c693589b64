package tenant

import (
	"context"
	"fmt"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Match is a document that a search found, without its vector.
type Match struct {
	record.Record
	// Score is a cosine from Search, and BM25 from SearchWords.
	Score float32
}

// Search returns the selected documents nearest to a vector, best first.
func (t Tenant) Search(ctx context.Context, query Query) ([]Match, error) {
	return t.searchAndFetch(ctx, query, func(refs []index.Ref) []index.Ref { return refs })
}

// SearchPage is Search, but leaves out the last matches if they would not fit in memory, and reports that.
func (t Tenant) SearchPage(ctx context.Context, query Query) (matches []Match, isPartial bool, err error) {
	matches, err = t.searchAndFetch(ctx, query, func(refs []index.Ref) []index.Ref {
		kept := t.fitting(refs, Include{Text: true})
		isPartial = len(kept) < len(refs)
		return kept
	})
	return matches, isPartial, err
}

func (t Tenant) searchAndFetch(ctx context.Context, query Query, keep func([]index.Ref) []index.Ref) ([]Match, error) {
	if err := record.ValidateVector(query.Vector, t.registry.config.Space.Dimension); err != nil {
		return nil, fmt.Errorf("query: %w", err)
	}
	var hits []Hit
	records, err := t.read(ctx, Include{Text: true}, func(r *resident) (c choice, err error) {
		r.mu.RLock()
		bytes := r.index.SearchBytes()
		r.mu.RUnlock()
		if err := t.reply.Estimate(ctx, bytes); err != nil {
			return c, err
		}
		c, hits, err = r.search(ctx, query)
		c.refs = keep(c.refs)
		return c, err
	})
	matches := make([]Match, len(records))
	for i, r := range records {
		matches[i] = Match{Record: r, Score: hits[i].Cosine}
	}
	return matches, err
}

// search lets go of the index while it reads vectors, so that a slow disk holds up no other read,
// and writes only if one of them has overtaken it.
func (r *resident) search(ctx context.Context, query Query) (c choice, hits []Hit, err error) {
	var search *index.Search
	var needed []int64
	c, err = r.choose(ctx, func(x *index.Index) []index.Ref {
		search = x.Search(query)
		needed, _ = search.Advance(nil) // nothing can have changed yet
		return nil
	})
	if err != nil {
		return c, nil, err
	}
	defer search.Close()
	for len(needed) > 0 {
		r.registry.vectorReads.Add(int64(len(needed)))
		vectors, err := c.store.Vectors(ctx, needed, c.version)
		if err != nil {
			return c, nil, err
		}
		var isCurrent bool
		r.mu.RLock()
		needed, isCurrent = search.Advance(vectors)
		r.mu.RUnlock()
		if !isCurrent {
			return c, nil, store.ErrConflict
		}
	}
	hits = search.Hits()
	for _, hit := range hits {
		c.refs = append(c.refs, hit.Ref)
	}
	return c, hits, nil
}
