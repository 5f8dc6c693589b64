package tenantapi

import (
	"context"
	"encoding/base64"
	"math"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

const defaultPageSize = 100

// ListAll returns a page of ids and metadata, in the order of the ids.
func ListAll(ctx context.Context, r *Request) (any, error) {
	query, err := r.Params.Query()
	if err != nil {
		return nil, err
	}
	limit, err := parseIntParam(query, "limit", defaultPageSize, 1, wire.MaxPage)
	if err != nil {
		return nil, err
	}
	page, err := listPage(ctx, r.Tenant, wire.Listing{After: query.Get("after"), Limit: new(int(limit))})
	return reply.Cacheable{Value: page}, err
}

// ListSelected returns a page of the selected documents.
func ListSelected(ctx context.Context, r *Request) (any, error) {
	var request wire.Listing
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	page, err := listPage(ctx, r.Tenant, request)
	return withVectorEncoding(page, request.Projection), err
}

func listPage(ctx context.Context, t tenant.Tenant, request wire.Listing) (wire.Page, error) {
	listing, err := parseListing(ctx, request)
	if err != nil {
		return wire.Page{}, err
	}
	include := includeOf(request.Projection)
	found, err := t.List(ctx, listing, include)
	if err != nil {
		return wire.Page{}, err
	}
	page := wire.Page{Documents: documentsOf(found.Records, include), Count: found.Total}
	if found.Next != nil {
		page.NextCursor = new(formatCursor(*found.Next, listing.Sort))
	}
	return page, nil
}

func parseListing(ctx context.Context, request wire.Listing) (tenant.Listing, error) {
	limit, err := parseCount("limit", request.Limit, defaultPageSize, wire.MaxPage)
	if err != nil {
		return tenant.Listing{}, err
	}
	selection, err := parseSelection(ctx, request.Selection)
	if err != nil {
		return tenant.Listing{}, err
	}
	if err := checkProjection(request.Projection); err != nil {
		return tenant.Listing{}, err
	}
	if request.Offset < 0 || request.Offset > math.MaxInt32 {
		return tenant.Listing{}, problem.Invalid("offset is %d; it must be from 0 to %d", request.Offset, math.MaxInt32)
	}
	sort, err := parseSort(request.Sort)
	if err != nil {
		return tenant.Listing{}, err
	}
	after, err := parseCursor(request.After, sort)
	if err != nil {
		return tenant.Listing{}, err
	}
	return tenant.Listing{Selection: selection, Sort: sort, After: after, Offset: request.Offset, Limit: limit}, nil
}

func parseSort(sort *wire.Sort) (*tenant.Sort, error) {
	if sort == nil {
		return nil, nil
	}
	if sort.Key == nil {
		return nil, problem.InvalidJSON("sort needs a key")
	}
	order, err := parseChoice("sort.order", sort.Order, "asc", "desc")
	if err != nil {
		return nil, err
	}
	return &tenant.Sort{Key: *sort.Key, Descending: order == "desc"}, nil
}

// formatCursor gives just the id for a listing in id order, as WARM does. In a sorted listing the rank comes first.
func formatCursor(position tenant.Position, sort *tenant.Sort) string {
	if sort == nil {
		return position.ID
	}
	return base64.RawURLEncoding.EncodeToString([]byte(position.Rank)) + "~" + position.ID
}

func parseCursor(cursor string, sort *tenant.Sort) (tenant.Position, error) {
	if sort == nil || cursor == "" {
		return tenant.Position{ID: cursor}, nil
	}
	encodedRank, id, _ := strings.Cut(cursor, "~")
	rank, err := base64.RawURLEncoding.DecodeString(encodedRank)
	if err != nil || id == "" {
		return tenant.Position{}, problem.Invalid("after must be the next_cursor of a listing with the same sort")
	}
	return tenant.Position{Rank: filter.Value(rank), ID: id}, nil
}

// Fetch reads documents by id.
func Fetch(ctx context.Context, r *Request) (any, error) {
	var request wire.Fetch
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	if request.DocumentIDs == nil {
		return nil, problem.InvalidJSON("document_ids is required")
	}
	if err := checkIDs("document_ids", request.DocumentIDs); err != nil {
		return nil, err
	}
	if err := checkProjection(request.Projection); err != nil {
		return nil, err
	}
	include := tenant.Include{Text: true, Vector: true}
	if request.Include != nil {
		include = includeOf(request.Projection)
	}
	records, err := r.Tenant.Fetch(ctx, request.DocumentIDs, include)
	if err != nil {
		return nil, err
	}
	fetched := wire.Fetched{Documents: documentsOf(records, include), Missing: missingIDs(request.DocumentIDs, records)}
	return withVectorEncoding(fetched, request.Projection), nil
}

// missingIDs takes the records that were found in the order of ids.
func missingIDs(ids []string, found []record.Record) (missing []string) {
	for _, id := range ids {
		if len(found) > 0 && found[0].ID == id {
			found = found[1:]
		} else {
			missing = append(missing, id)
		}
	}
	return missing
}

func checkProjection(projection wire.Projection) error {
	if err := checkInclude(projection.Include, "text", "vector"); err != nil {
		return err
	}
	_, err := parseChoice("vector_encoding", projection.VectorEncoding, "array", "base64")
	return err
}

func includeOf(projection wire.Projection) tenant.Include {
	return tenant.Include{
		Text:   slices.Contains(projection.Include, "text"),
		Vector: slices.Contains(projection.Include, "vector"),
	}
}

func documentsOf(records []record.Record, include tenant.Include) []wire.Listed {
	documents := make([]wire.Listed, len(records))
	for i, r := range records {
		documents[i] = wire.Listed{ID: r.ID, Metadata: r.Metadata, Vector: r.Vector}
		if include.Text {
			documents[i].Text = &records[i].Text
		}
	}
	return documents
}

func withVectorEncoding(value any, projection wire.Projection) any {
	if projection.VectorEncoding != nil && *projection.VectorEncoding == "base64" {
		return reply.Base64{Value: value}
	}
	return value
}
