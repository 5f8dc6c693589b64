package tenantapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Query finds the documents nearest to a vector.
func Query(ctx context.Context, r *Request) (any, error) {
	var request wire.Query
	if err := input.Decode(ctx, r.Body, &request, input.Lenient); err != nil {
		return nil, err
	}
	query, err := parseQuery(ctx, request, r.Settings)
	if err != nil {
		return nil, err
	}
	// Only a client that has asked gets a partial reply. Any other would take it for all that there is.
	if request.AllowPartial {
		found, isPartial, err := r.Tenant.SearchPage(ctx, query)
		return wire.Matches{Matches: matchesOf(found), Partial: isPartial}, err
	}
	found, err := r.Tenant.Search(ctx, query)
	if errors.Is(err, record.ErrTooLarge) {
		return nil, fmt.Errorf("%w, or set allow_partial and page with after", err)
	}
	return wire.Matches{Matches: matchesOf(found)}, err
}

func parseQuery(ctx context.Context, request wire.Query, settings *Settings) (tenant.Query, error) {
	const defaultTopK, maxEF = 3, 4096
	if err := checkQuery(request); err != nil {
		return tenant.Query{}, err
	}
	index, err := parseChoice("index", request.Index, "auto", "exact")
	if err != nil {
		return tenant.Query{}, err
	}
	k, err := parseCount("top_k", request.TopK, defaultTopK, settings.MaxTopK)
	if err != nil {
		return tenant.Query{}, err
	}
	if _, err := parseCount("ef", request.EF, 1, maxEF); err != nil {
		return tenant.Query{}, err
	}
	selection, err := parseSelection(ctx, request.Selection)
	if err != nil {
		return tenant.Query{}, err
	}
	after, err := parseQueryCursor(request.After)
	if err != nil {
		return tenant.Query{}, err
	}
	isExact := index == "exact" || (request.Index == nil && settings.IsExactByDefault)
	return tenant.Query{Selection: selection, Vector: request.QueryVector, K: k, After: after, IsExact: isExact}, nil
}

func checkQuery(request wire.Query) error {
	ids := request.DocumentIDs
	switch {
	case request.Text != nil:
		return problem.NotImplemented("this server runs no models; " +
			"send query_vector without query, or search by words with POST /api/v1/search")
	case request.Index != nil && *request.Index == "graph":
		return problem.NotImplemented(`there is no graph index; use "auto" or "exact"`)
	case request.QueryVector == nil:
		return problem.Invalid("query_vector is required")
	case ids != nil && (len(ids) == 0 || hasDuplicates(ids)):
		return problem.Invalid("document_ids must hold one or more ids, each once")
	}
	return nil
}

func hasDuplicates(ids []string) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(ids)
}

func parseQueryCursor(cursor *wire.QueryCursor) (*tenant.Hit, error) {
	if cursor == nil {
		return nil, nil
	}
	if cursor.Score == nil || cursor.ID == nil {
		return nil, problem.InvalidJSON("after needs the score and the id of a match")
	}
	hit := &tenant.Hit{Cosine: float32(*cursor.Score)}
	hit.ID = *cursor.ID
	return hit, nil
}

func matchesOf(found []tenant.Match) []wire.Match {
	matches := make([]wire.Match, len(found))
	for i, match := range found {
		matches[i] = wire.Match{ID: match.ID, Text: match.Text, Metadata: match.Metadata, Score: match.Score}
	}
	return matches
}

// Search finds documents by their words.
func Search(ctx context.Context, r *Request) (any, error) {
	const defaultTopK = 10
	var request wire.Search
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	if err := checkWords(request.Query); err != nil {
		return nil, err
	}
	k, err := parseCount("top_k", request.TopK, defaultTopK, r.Settings.MaxTopK)
	if err != nil {
		return nil, err
	}
	selection, err := parseSelection(ctx, request.Selection)
	if err != nil {
		return nil, err
	}
	if err := checkInclude(request.Include, "text", "metadata"); err != nil {
		return nil, err
	}
	withText := slices.Contains(request.Include, "text")
	withMetadata := slices.Contains(request.Include, "metadata")
	found, err := r.Tenant.SearchWords(ctx, *request.Query, k, selection, withText)
	if err != nil {
		return nil, err
	}
	hits := make([]wire.Hit, len(found))
	for i, match := range found {
		hits[i] = wire.Hit{ID: match.ID, Score: match.Score}
		if withText {
			hits[i].Text = &found[i].Text
		}
		if withMetadata {
			hits[i].Metadata = match.Metadata
		}
	}
	return wire.Hits{Hits: hits}, nil
}

func checkWords(query *string) error {
	switch {
	case query == nil:
		return problem.InvalidJSON("query is required")
	case len(*query) > wire.MaxSearchBytes:
		return problem.Invalid("query has %d bytes; the limit is %d", len(*query), wire.MaxSearchBytes)
	case strings.TrimSpace(*query) == "":
		return problem.Invalid("query must hold one word or more")
	}
	return nil
}
