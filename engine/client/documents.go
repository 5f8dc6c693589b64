package client

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/wire"
)

// Stats says what the tenant holds.
func (c *Client) Stats(ctx context.Context) (wire.Stats, error) {
	return sendPatiently[wire.Stats](ctx, c, http.MethodGet, "/api/v1/stats", nil)
}

// Pages yields a listing's pages to the last, or to the first error.
func (c *Client) Pages(ctx context.Context, listing wire.Listing) iter.Seq2[wire.Page, error] {
	return func(yield func(wire.Page, error) bool) {
		for next := listing; ; {
			page, err := sendPatiently[wire.Page](ctx, c, http.MethodPost, "/api/v1/documents/list", next)
			if !yield(page, err) || err != nil || page.NextCursor == nil {
				return
			}
			next.After, next.Offset = *page.NextCursor, 0
		}
	}
}

// Search returns the documents that best match some words, best first.
func (c *Client) Search(ctx context.Context, search wire.Search) ([]wire.Hit, error) {
	reply, err := sendPatiently[wire.Hits](ctx, c, http.MethodPost, "/api/v1/search", search)
	return reply.Hits, err
}

// Count counts the selected documents.
func (c *Client) Count(ctx context.Context, selection wire.Selection) (int, error) {
	reply, err := sendPatiently[wire.Counted](ctx, c, http.MethodPost, "/api/v1/documents/count", selection)
	return reply.Count, err
}

// CountStrings says how many of the selected documents have each string under a metadata key.
func (c *Client) CountStrings(ctx context.Context, selection wire.Selection, key string) (map[string]int, error) {
	reply, err := sendPatiently[struct {
		ValueCounts map[string][]struct {
			Value jsontext.Value `json:"value"`
			Count int            `json:"count"`
		} `json:"value_counts"`
	}](ctx, c, http.MethodPost, "/api/v1/documents/aggregate", wire.Aggregation{Selection: selection, ValueCounts: []string{key}})
	counts := map[string]int{}
	for _, each := range reply.ValueCounts[key] {
		var value string
		if each.Value.Kind() == '"' && json.Unmarshal(each.Value, &value, wire.StoredMetadata) == nil {
			counts[value] += each.Count
		}
	}
	return counts, err
}

// Delete deletes the selected documents, and counts them. The server refuses an empty Selection.
func (c *Client) Delete(ctx context.Context, selection wire.Selection) (int, error) {
	deletion := wire.Deletion{Target: wire.Target{Selection: selection}}
	reply, err := sendPatiently[wire.DeletedMany](ctx, c, http.MethodPost, "/api/v1/documents/delete", deletion)
	return reply.Deleted, err
}

// sendPatiently waits out the tenant's rate limit, which paging alone can reach. A request that
// the limit refused has had no effect.
func sendPatiently[Reply any](ctx context.Context, c *Client, method, path string, body any) (Reply, error) {
	const maxTries = 30
	for tries := 1; ; tries++ {
		reply, err := send[Reply](ctx, c, method, path, body)
		if problem, ok := errors.AsType[*wire.Problem](err); !ok || problem.Code != "rate_limited" || tries == maxTries {
			return reply, err
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return reply, ctx.Err()
		}
	}
}
