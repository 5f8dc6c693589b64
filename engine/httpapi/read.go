package httpapi

import (
	"net/http"
	"slices"
	"strconv"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

const (
	defaultTopK = 3
	defaultPage = 100
)

func (s *Server) query(c call) (any, error) {
	var query wire.Query
	if err := c.decode(&query); err != nil {
		return nil, err
	}
	if err := checkQuery(query); err != nil {
		return nil, err
	}
	k, err := bounded("top_k", query.TopK, defaultTopK, s.info.MaxTopK)
	if err != nil {
		return nil, err
	}
	selection, err := parseSelection(query.Selection)
	if err != nil {
		return nil, err
	}
	found, err := c.tenant.Search(c.Context(), query.QueryVector, k, selection)
	matches := make([]wire.Match, len(found))
	for i, match := range found {
		matches[i] = wire.Match{ID: match.ID, Text: match.Text, Metadata: match.Metadata, Score: match.Cosine}
	}
	return wire.Matches{Matches: matches}, err
}

func checkQuery(query wire.Query) error {
	ids := query.DocumentIDs
	switch {
	case query.QueryVector == nil:
		return record.Invalidf("query_vector is required; this server does not embed text")
	case ids != nil && (len(ids) == 0 || len(slices.Compact(slices.Sorted(slices.Values(ids)))) < len(ids)):
		return record.Invalidf("document_ids must hold one or more ids, each once")
	case query.Index == "graph":
		return problem(http.StatusNotImplemented, "not_implemented", `there is no graph index; use "auto" or "exact"`)
	case !slices.Contains([]string{"", "auto", "exact"}, query.Index):
		return record.Invalidf(`index must be "auto" or "exact"`)
	}
	return nil
}

func (*Server) listAll(c call) (any, error) {
	parameters := c.URL.Query()
	listing := wire.Listing{After: parameters.Get("after")}
	if parameters.Has("limit") {
		limit, err := strconv.Atoi(parameters.Get("limit"))
		if err != nil {
			return nil, record.Invalidf("limit must be a whole number from 1 to %d", wire.MaxPage)
		}
		listing.Limit = &limit
	}
	return list(c, listing)
}

func (*Server) listSelected(c call) (any, error) {
	var listing wire.Listing
	if err := c.decodeStrictly(&listing); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(listing.Include, func(field string) bool { return field != "text" && field != "vector" }) {
		return nil, record.Invalidf(`include may hold only "text" and "vector"`)
	}
	return list(c, listing)
}

func list(c call, listing wire.Listing) (any, error) {
	limit, err := bounded("limit", listing.Limit, defaultPage, wire.MaxPage)
	if err != nil {
		return nil, err
	}
	selection, err := parseSelection(listing.Selection)
	if err != nil {
		return nil, err
	}
	page, err := c.tenant.List(c.Context(), tenant.Listing{
		Selection: selection, After: listing.After, Limit: limit, WithVectors: slices.Contains(listing.Include, "vector"),
	})
	if err != nil {
		return nil, err
	}
	reply := wire.Page{Documents: make([]wire.Listed, len(page.Records)), Count: page.Total}
	for i, r := range page.Records {
		reply.Documents[i] = wire.Listed{ID: r.ID, Metadata: r.Metadata, Vector: r.Vector}
		if slices.Contains(listing.Include, "text") {
			reply.Documents[i].Text = &r.Text
		}
	}
	if page.More {
		reply.NextCursor = &page.Records[len(page.Records)-1].ID
	}
	return reply, nil
}

func (*Server) chunk(call) (any, error) {
	return nil, problem(http.StatusNotImplemented, "not_implemented", "documents are stored whole; read them with POST /api/v1/documents/list")
}

func (*Server) stats(c call) (any, error) {
	usage, err := c.tenant.Usage(c.Context())
	return wire.Stats{
		IndexState: indexState(usage), Tenant: c.tenantID,
		Documents: usage.Documents, Vectors: usage.Documents, UsedBytes: usage.Bytes,
	}, err
}

// maintain has nothing to do, since every write updates the index.
func (*Server) maintain(c call) (any, error) {
	usage, err := c.tenant.Usage(c.Context())
	return indexState(usage), err
}

func indexState(usage tenant.Usage) wire.IndexState {
	return wire.IndexState{VectorIndex: wire.VectorIndex{Rows: usage.Documents, Current: true}}
}
