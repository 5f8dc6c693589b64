package tenant

import (
	"context"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
)

// Page is the answer to a Listing.
type Page struct {
	Records []record.Record
	// Next is where the next page begins, or nil if this is the last.
	Next *Position
	// Total counts all selected documents, on any page.
	Total int
}

func (t Tenant) readIndexed(ctx context.Context, include Include, pick func(*index.Index) []index.Ref) ([]record.Record, error) {
	return t.read(ctx, include, func(r *resident) (choice, error) { return r.choose(ctx, pick) })
}

// Fetch returns the documents that exist, in the order of ids.
func (t Tenant) Fetch(ctx context.Context, ids []string, include Include) ([]record.Record, error) {
	return t.readIndexed(ctx, include, func(x *index.Index) (refs []index.Ref) {
		for _, id := range ids {
			if ref, found := x.Lookup(id); found {
				refs = append(refs, ref)
			}
		}
		return refs
	})
}

// List returns a page, which ends before the listing's limit if no more would fit in memory.
func (t Tenant) List(ctx context.Context, listing Listing, include Include) (page Page, err error) {
	// Each skipped document is held while the page is found.
	const bytesPerSkipped = 80
	if err := t.reply.Estimate(ctx, bytesPerSkipped*int64(listing.Offset)); err != nil {
		return page, err
	}
	limit := listing.Limit
	listing.Limit++
	page.Records, err = t.readIndexed(ctx, include, func(x *index.Index) (refs []index.Ref) {
		entries, total := x.List(listing)
		page.Total, page.Next = total, nil
		for _, entry := range entries[:min(limit, len(entries))] {
			refs = append(refs, entry.Ref)
		}
		if refs = t.fitting(refs, include); len(refs) < len(entries) {
			page.Next = new(entries[len(refs)-1].Position())
		}
		return refs
	})
	return page, err
}

// Count returns the number of selected documents.
func (t Tenant) Count(ctx context.Context, selection Selection) (count int, err error) {
	err = t.use(ctx, func(r *resident) error {
		_, _, err := r.view(ctx, func(x *index.Index) { count = x.Summarise(selection, nil, nil).Count })
		return err
	})
	return count, err
}

// Summarise counts the selected documents and the values of valueKeys, and finds the least
// and greatest value of extentKeys.
func (t Tenant) Summarise(ctx context.Context, selection Selection, valueKeys, extentKeys []string) (summary Summary, err error) {
	const bytesPerValue = 96
	err = t.use(ctx, func(r *resident) error {
		var values int64
		if _, _, err := r.view(ctx, func(x *index.Index) {
			for _, key := range valueKeys {
				values += int64(x.DistinctValues(key))
			}
		}); err != nil {
			return err
		}
		if err := t.reply.Estimate(ctx, values*bytesPerValue); err != nil {
			return err
		}
		_, _, err := r.view(ctx, func(x *index.Index) { summary = x.Summarise(selection, valueKeys, extentKeys) })
		return err
	})
	return summary, err
}
