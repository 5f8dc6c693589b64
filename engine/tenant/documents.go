package tenant

import (
	"context"
	"fmt"
	"slices"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Selection picks documents by filter and id.
type Selection = index.Selection

// Match is a document that a search found, without its vector.
type Match struct {
	record.Record
	Cosine float32
}

// Listing asks for one page of documents in id order.
type Listing struct {
	Selection
	After       string
	Limit       int
	WithVectors bool
}

// Page is the answer to a Listing.
type Page struct {
	Records []record.Record
	More    bool
	// Total counts all selected documents, on any page.
	Total int
}

// Usage is how much a tenant's documents hold.
type Usage struct {
	Documents int
	Bytes     int64
}

// Put adds or replaces all of the documents or none, and returns once they are durable.
func (t *Tenant) Put(ctx context.Context, documents []record.Record) error {
	for i, document := range documents {
		if err := document.Validate(t.space.Dimension); err != nil {
			return fmt.Errorf("document %d: %w", i, err)
		}
	}
	return t.exclusively(ctx, true, func() error {
		_, err := t.commit(ctx, store.Batch{Puts: documents})
		return err
	})
}

// Delete removes the selected documents in one commit, and returns how many there were.
func (t *Tenant) Delete(ctx context.Context, selection Selection) (int, error) {
	var result store.Result
	err := t.exclusively(ctx, false, func() (err error) {
		if ids := t.index.IDs(selection); len(ids) > 0 {
			result, err = t.commit(ctx, store.Batch{Deletes: documentKeys(ids)})
		}
		return err
	})
	return result.Deleted, err
}

// Search returns the k selected documents nearest to query, best first. k must be positive.
func (t *Tenant) Search(ctx context.Context, query []float32, k int, selection Selection) ([]Match, error) {
	if err := record.ValidateVector(query, t.space.Dimension); err != nil {
		return nil, fmt.Errorf("query: %w", err)
	}
	var matches []Match
	err := t.read(ctx, func() error {
		hits := t.index.Search(query, k, selection)
		ids := make([]string, len(hits))
		for i, hit := range hits {
			ids[i] = hit.ID
		}
		records, err := t.fetch(ctx, ids, false)
		if err != nil {
			return err
		}
		for i, r := range records {
			matches = append(matches, Match{Record: r, Cosine: hits[i].Cosine})
		}
		return nil
	})
	return matches, err
}

// List returns the selected documents whose ids follow listing.After, which need not exist.
func (t *Tenant) List(ctx context.Context, listing Listing) (Page, error) {
	var page Page
	err := t.read(ctx, func() (err error) {
		ids := t.index.IDs(listing.Selection)
		start, found := slices.BinarySearch(ids, listing.After)
		if found {
			start++
		}
		end := min(start+listing.Limit, len(ids))
		page.Total, page.More = len(ids), end < len(ids)
		page.Records, err = t.fetch(ctx, ids[start:end], listing.WithVectors)
		return err
	})
	return page, err
}

// Usage returns how much the tenant holds.
func (t *Tenant) Usage(ctx context.Context) (Usage, error) {
	var usage Usage
	err := t.read(ctx, func() error {
		usage = Usage{Documents: t.index.Len(), Bytes: t.index.Bytes()}
		return nil
	})
	return usage, err
}

func documentKeys(ids []string) []record.Key {
	keys := make([]record.Key, len(ids))
	for i, id := range ids {
		keys[i] = record.Key{Kind: record.Document, ID: id}
	}
	return keys
}
