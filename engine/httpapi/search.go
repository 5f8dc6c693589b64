package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (c *call) query() (any, error) {
	const defaultTopK, maxEF = 3, 4096
	var query wire.Query
	if err := c.decode(&query, lenient); err != nil {
		return nil, err
	}
	k, kErr := bounded("top_k", query.TopK, defaultTopK, c.MaxTopK)
	_, efErr := bounded("ef", query.EF, 1, maxEF)
	selection, selectionErr := parseSelection(query.Selection)
	after, afterErr := parsePlace(query.After)
	isExact, indexErr := isSecond("index", query.Index, "auto", "exact")
	if err := cmp.Or(checkQuery(query), indexErr, kErr, efErr, selectionErr, afterErr); err != nil {
		return nil, err
	}
	found, isPartial, err := c.nearest(query.AllowPartial, tenant.Query{
		Selection: selection, Vector: query.QueryVector, K: k, After: after, IsExact: isExact || (query.Index == nil && c.IsExactByDefault),
	})
	matches := make([]wire.Match, len(found))
	for i, match := range found {
		matches[i] = wire.Match{ID: match.ID, Text: match.Text, Metadata: match.Metadata, Score: match.Score}
	}
	return wire.Matches{Matches: matches, Partial: isPartial}, err
}

// nearest ends early only for a client that has asked, since any other would take a short reply for all that there is.
func (c *call) nearest(allowPartial bool, query tenant.Query) (found []tenant.Match, isPartial bool, err error) {
	if allowPartial {
		return c.tenant.SearchPage(c.Context(), query)
	}
	found, err = c.tenant.Search(c.Context(), query)
	if errors.Is(err, record.ErrTooLarge) {
		err = fmt.Errorf("%w, or set allow_partial and page with after", err)
	}
	return found, false, err
}

func parsePlace(place *wire.Place) (*tenant.Hit, error) {
	if place == nil {
		return nil, nil
	} else if place.Score == nil || place.ID == nil {
		return nil, invalidJSON("after needs the score and the id of a match")
	}
	hit := &tenant.Hit{Cosine: float32(*place.Score)}
	hit.ID = *place.ID
	return hit, nil
}

func checkQuery(query wire.Query) error {
	ids := query.DocumentIDs
	switch {
	case query.Text != nil:
		return notImplemented("this server runs no models; send query_vector without query, or search by words with POST /api/v1/search")
	case query.Index != nil && *query.Index == "graph":
		return notImplemented(`there is no graph index; use "auto" or "exact"`)
	case query.QueryVector == nil:
		return invalid("query_vector is required")
	case ids != nil && (len(ids) == 0 || len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(ids)):
		return invalid("document_ids must hold one or more ids, each once")
	}
	return nil
}

func (c *call) search() (any, error) {
	const defaultTopK = 10
	var search wire.Search
	switch err := c.decode(&search, strict); {
	case err != nil:
		return nil, err
	case search.Query == nil:
		return nil, invalidJSON("query is required")
	case len(*search.Query) > wire.MaxSearchBytes:
		return nil, invalid("query has %d bytes; the limit is %d", len(*search.Query), wire.MaxSearchBytes)
	case strings.TrimSpace(*search.Query) == "":
		return nil, invalid("query must hold one word or more")
	}
	k, err := bounded("top_k", search.TopK, defaultTopK, c.MaxTopK)
	selection, selectionErr := parseSelection(search.Selection)
	if err := cmp.Or(err, selectionErr, checkInclude(search.Include, "text", "metadata")); err != nil {
		return nil, err
	}
	found, err := c.tenant.SearchWords(c.Context(), *search.Query, k, selection, slices.Contains(search.Include, "text"))
	hits := make([]wire.Hit, len(found))
	for i, match := range found {
		hits[i] = wire.Hit{ID: match.ID, Score: match.Score}
		if slices.Contains(search.Include, "text") {
			hits[i].Text = &match.Text
		}
		if slices.Contains(search.Include, "metadata") {
			hits[i].Metadata = match.Metadata
		}
	}
	return wire.Hits{Hits: hits}, err
}
