package tenant

import (
	"cmp"
	"context"
	"fmt"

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
	limit := listing.Limit
	listing.Limit++ // one more shows whether there is another page
	pick := func(x *index.Index) (refs []index.Ref) {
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
	}
	work := func(x *index.Index) int64 { return x.Documents().ListBytes(listing) }
	page.Records, err = r.request.read(ctx, include, func(o *Open) (choice, error) {
		if err := r.request.reserve(ctx, o, listing.Selection, work); err != nil {
			return choice{}, err
		}
		return o.choose(ctx, record.Document, pick)
	})
	return page, err
}

// Count returns the number of selected documents.
func (r Reader) Count(ctx context.Context, selection Selection) (count int, err error) {
	err = r.request.use(ctx, func(o *Open) error {
		defer r.request.reply.Release()
		if err := r.request.reserve(ctx, o, selection, noMore); err != nil {
			return err
		}
		_, err := o.follower.readLatest(ctx, func(x *index.Index) { count = x.Documents().Count(selection) })
		return err
	})
	return count, err
}

// Summarise answers an Aggregation. The answer's size is not known beforehand, and most are small. So it reserves
// little memory, and starts again with more if that runs out.
func (r Reader) Summarise(ctx context.Context, wanted Aggregation) (Summary, error) {
	const usualBytes, growth = 64 << 10, 8
	reply := r.request.reply
	for bytes := min(usualBytes, reply.Share()); ; {
		summary, fits, err := r.summariseWithin(ctx, wanted, bytes)
		switch {
		case err != nil || fits:
			return summary, err
		case bytes < reply.Share():
			bytes = min(growth*bytes, reply.Share())
		case bytes < reply.Largest():
			bytes = reply.Largest()
		default:
			return Summary{}, fmt.Errorf(
				"%w: the values take more than the %d bytes that this server's memory limit allows at once; "+
					"select fewer documents", record.ErrTooLarge, bytes)
		}
	}
}

func (r Reader) summariseWithin(
	ctx context.Context, wanted Aggregation, bytes int64,
) (summary Summary, fits bool, err error) {
	err = r.request.use(ctx, func(o *Open) error {
		if err := r.request.reserve(ctx, o, wanted.Selection, func(*index.Index) int64 { return bytes }); err != nil {
			return err
		}
		_, err := o.follower.readLatest(ctx, func(x *index.Index) {
			summary, fits = x.Documents().Summarise(wanted, bytes)
		})
		return cmp.Or(err, ctx.Err())
	})
	return summary, fits, err
}
