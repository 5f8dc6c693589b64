package tenant

import (
	"context"
	"errors"
	"math"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// words is the keyword index of a tenant's documents, which follows the store's changes.
type words struct {
	keywords
	version store.Version
}

// SearchWords returns the k selected documents whose text best matches some words, best first.
func (t Tenant) SearchWords(ctx context.Context, text string, k int, selection Selection, withText bool) ([]Match, error) {
	query := keyword.ParseQuery(text)
	var hits []keyword.Hit
	records, err := t.read(ctx, Include{Text: withText}, func(r *resident) (c choice, err error) {
		c.kind = record.Document
		if err := r.catchUp(ctx, false); err != nil {
			return c, err
		}
		if c.store, _ = r.current(); c.store == nil || query.IsEmpty() {
			return c, nil
		}
		selected, selectedAt, err := r.selectedIDs(ctx, selection)
		if err != nil {
			return c, err
		}
		if hits, c.version, err = r.searchWords(ctx, c.store, query, k, selected); err != nil {
			return c, err
		}
		// fetch then notices a document that has changed since either step.
		c.version = min(c.version, selectedAt)
		_, _, err = r.view(ctx, func(x *index.Index) {
			for _, hit := range hits {
				ref, _ := x.Lookup(hit.ID) // fetch notices one that has gone
				c.refs = append(c.refs, ref)
			}
		})
		return c, err
	})
	matches := make([]Match, len(records))
	for i, r := range records {
		matches[i] = Match{Record: r, Score: float32(hits[i].Score)}
	}
	return matches, err
}

// selectedIDs returns nil for a selection of everything.
func (r *resident) selectedIDs(ctx context.Context, selection Selection) (ids map[string]bool, version store.Version, err error) {
	if selection.Filter == nil && selection.IDs == nil {
		return nil, math.MaxInt64, nil
	}
	ids = map[string]bool{}
	_, version, err = r.view(ctx, func(x *index.Index) {
		for _, ref := range x.Selected(selection) {
			ids[ref.ID] = true
		}
	})
	return ids, version, err
}

func (r *resident) searchWords(ctx context.Context, from store.Store, query keyword.Query, k int, among map[string]bool) ([]keyword.Hit, store.Version, error) {
	w := &r.words
	w.mu.Lock()
	defer w.mu.Unlock()
	reserved, err := r.reserveForLongText(ctx)
	if err != nil {
		return nil, 0, err
	} else if reserved > 0 {
		defer r.registry.refund(r, forLongText, reserved)
	}
	if isCurrent, err := r.updateKeywords(&w.keywords, func(ctx context.Context) error { return r.followWords(ctx, from) }); err != nil {
		return nil, 0, err
	} else if isCurrent {
		return w.index.SearchAmong(query, k, among), w.version, nil
	}
	passing := keyword.NewFor(query)
	version, err := r.visitInSteps(ctx, func(document record.Record) { passing.Put(document.Number, document.ID, document.Text) })
	return passing.SearchAmong(query, k, among), version, err
}

// reserveForLongText needs the lock of words. It reserves nothing if the search will read no long text.
func (r *resident) reserveForLongText(ctx context.Context) (int64, error) {
	r.mu.RLock()
	bytes, isCurrent := textCopies*int64(r.index.LongestText()), r.words.index != nil && r.words.version >= r.version
	r.mu.RUnlock()
	if isCurrent || bytes < growthStep {
		return 0, nil
	}
	switch err := r.registry.reserve(ctx, r, forLongText, bytes); {
	case errors.Is(err, record.ErrMemoryFull):
		// A full tenant must still be searched. It leaves no room for another, so only one reads in this way.
		return 0, nil
	case err != nil:
		return 0, err
	}
	return bytes, nil
}

// visitInSteps returns the version at which it began. Unlike a snapshot it holds none, which,
// with one search after another, would keep the store from ever erasing anything.
func (r *resident) visitInSteps(ctx context.Context, visit func(record.Record)) (store.Version, error) {
	_, began := r.current()
	for listing := (index.Listing{Limit: readStep}); ; {
		chosen, err := r.choose(ctx, func(x *index.Index) (refs []index.Ref) {
			entries, _ := x.List(listing)
			for _, entry := range entries {
				refs = append(refs, entry.Ref)
			}
			if refs = withinText(refs, readStepBytes); len(refs) > 0 {
				listing.After = entries[len(refs)-1].Position()
			}
			return refs
		})
		if err != nil || len(chosen.refs) == 0 {
			return began, err
		}
		documents, err := chosen.store.Fetch(ctx, chosen.keys(), false)
		if err != nil {
			return began, err
		}
		for _, document := range documents {
			visit(document)
		}
	}
}

func (r *resident) followWords(ctx context.Context, from store.Store) (err error) {
	w, g := &r.words, r.registry
	follow := from.Changes
	if w.index == nil {
		w.index = keyword.New()
		follow = func(ctx context.Context, _ store.Version, visit func(store.Change) error) (store.Version, error) {
			return from.Snapshot(ctx, store.SkipVectors, func(stored record.Record) error { return visit(store.Change{Record: stored}) })
		}
	}
	grown := g.reserveAsItGrows(ctx, r, w.purpose, w.index.Footprint())
	w.version, err = follow(ctx, w.version, func(change store.Change) error {
		switch stored := change.Record; {
		case change.Deleted:
			w.index.Remove(stored.Number)
		case stored.Kind == record.Document:
			return w.index.PutWithin(stored.Number, stored.ID, stored.Text, grown)
		}
		return nil
	})
	if errors.Is(err, store.ErrChangesGone) {
		w.index = nil
		r.settleKeywords(&w.keywords)
		return r.followWords(ctx, from)
	}
	return err
}
