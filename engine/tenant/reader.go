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

// Reader is the part of a Tenant that fetches, lists and counts documents.
type Reader struct{ request request }

// Usage returns what the tenant holds, without loading it.
func (r Reader) Usage(ctx context.Context) (Usage, error) { return r.request.usage(ctx) }

// Fetch returns the documents that exist, in the order of ids.
func (r Reader) Fetch(ctx context.Context, ids []string, include Include) ([]record.Record, error) {
	return r.request.readPicked(ctx, record.Document, include, func(x *index.Index) (refs []index.Ref) {
		for _, id := range ids {
			if ref, found := x.Documents().ByID(id); found {
				refs = append(refs, ref)
			}
		}
		return refs
	})
}

// List returns a page, which ends before the listing's limit if no more would fit in memory.
func (r Reader) List(ctx context.Context, listing Listing, include Include) (page Page, err error) {
	// Each skipped document is held while the page is found.
	const bytesPerSkipped = 80
	if err := r.request.reply.Estimate(ctx, bytesPerSkipped*int64(listing.Offset)); err != nil {
		return page, err
	}
	limit := listing.Limit
	listing.Limit++ // one more shows whether there is another page
	page.Records, err = r.request.readPicked(ctx, record.Document, include, func(x *index.Index) (refs []index.Ref) {
		entries, total := x.Documents().List(listing)
		for _, entry := range entries[:min(limit, len(entries))] {
			refs = append(refs, entry.Ref)
		}
		refs = r.request.fetcher(include).fitting(refs)
		page = Page{Total: total}
		if len(refs) < len(entries) {
			page.Next = new(entries[len(refs)-1].Position())
		}
		return refs
	})
	return page, err
}

// Count returns the number of selected documents.
func (r Reader) Count(ctx context.Context, selection Selection) (count int, err error) {
	err = r.request.query(ctx, func(x *index.Index) { count = x.Documents().Summarise(selection, nil, nil).Count })
	return count, err
}

// Summarise counts the selected documents and the values of valueKeys, and finds the least
// and greatest value of extentKeys.
func (r Reader) Summarise(
	ctx context.Context, selection Selection, valueKeys, extentKeys []string,
) (summary Summary, err error) {
	const bytesPerValue = 96
	err = r.request.use(ctx, func(o *Open) error {
		var values int64
		_, err := o.follower.readLatest(ctx, func(x *index.Index) {
			for _, key := range valueKeys {
				values += int64(x.Documents().DistinctValues(key))
			}
		})
		if err != nil {
			return err
		}
		if err := r.request.reply.Estimate(ctx, values*bytesPerValue); err != nil {
			return err
		}
		_, err = o.follower.read(ctx, func(x *index.Index) {
			summary = x.Documents().Summarise(selection, valueKeys, extentKeys)
		})
		return err
	})
	return summary, err
}
