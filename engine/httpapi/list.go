package httpapi

import (
	"cmp"
	"encoding/base64"
	"math"
	"slices"
	"strings"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

const defaultPage = 100

func (c *call) listAll() (any, error) {
	parameters, err := c.parameters()
	if err != nil {
		return nil, err
	}
	limit, err := wholeParameter(parameters, "limit", defaultPage, 1, wire.MaxPage)
	if err != nil {
		return nil, err
	}
	listing := wire.Listing{After: parameters.Get("after"), Limit: new(int(limit))}
	page, err := c.list(listing)
	return cacheable{page}, err
}

func (c *call) listSelected() (any, error) {
	var listing wire.Listing
	if err := c.decode(&listing, strict); err != nil {
		return nil, err
	}
	page, err := c.list(listing)
	return encoded(page, listing.Shape), err
}

func (c *call) list(request wire.Listing) (wire.Page, error) {
	listing, err := parseListing(request)
	if err != nil {
		return wire.Page{}, err
	}
	page, err := c.tenant.List(c.Context(), listing, included(request.Shape))
	reply := wire.Page{Documents: shaped(page.Records, request.Shape), Count: page.Total}
	if page.Next != nil {
		reply.NextCursor = new(cursorOf(*page.Next, listing.Sort))
	}
	return reply, err
}

func parseListing(request wire.Listing) (tenant.Listing, error) {
	limit, limitErr := bounded("limit", request.Limit, defaultPage, wire.MaxPage)
	selection, selectionErr := parseSelection(request.Selection)
	listing := tenant.Listing{Selection: selection, After: tenant.Position{ID: request.After}, Offset: request.Offset, Limit: limit}
	switch err := cmp.Or(limitErr, selectionErr, checkShape(request.Shape)); {
	case err != nil:
		return listing, err
	case request.Offset < 0 || request.Offset > math.MaxInt32:
		return listing, invalid("offset is %d; it must be from 0 to %d", request.Offset, math.MaxInt32)
	case request.Sort == nil:
		return listing, nil
	case request.Sort.Key == nil:
		return listing, invalidJSON("sort needs a key")
	}
	descending, orderErr := isSecond("sort.order", request.Sort.Order, "asc", "desc")
	after, cursorErr := parseSortedCursor(request.After)
	listing.Sort, listing.After = &tenant.Sort{Key: *request.Sort.Key, Descending: descending}, after
	return listing, cmp.Or(orderErr, cursorErr)
}

// In id order a cursor is an id, as in WARM. In a sorted listing the rank comes first.
func cursorOf(position tenant.Position, sort *tenant.Sort) string {
	if sort == nil {
		return position.ID
	}
	return base64.RawURLEncoding.EncodeToString([]byte(position.Rank)) + "~" + position.ID
}

func parseSortedCursor(cursor string) (tenant.Position, error) {
	encodedRank, id, _ := strings.Cut(cursor, "~")
	rank, err := base64.RawURLEncoding.DecodeString(encodedRank)
	if cursor != "" && (err != nil || id == "") {
		return tenant.Position{}, invalid("after must be the next_cursor of a listing with the same sort")
	}
	return tenant.Position{Rank: filter.Value(rank), ID: id}, nil
}

func (c *call) fetch() (any, error) {
	var request wire.Fetch
	if err := c.decode(&request, strict); err != nil {
		return nil, err
	} else if request.DocumentIDs == nil {
		return nil, invalidJSON("document_ids is required")
	}
	if err := cmp.Or(checkIDs("document_ids", request.DocumentIDs), checkShape(request.Shape)); err != nil {
		return nil, err
	}
	if request.Include == nil {
		request.Include = []string{"text", "vector"}
	}
	records, err := c.tenant.Fetch(c.Context(), request.DocumentIDs, included(request.Shape))
	reply := wire.Fetched{Documents: shaped(records, request.Shape)}
	for _, id := range request.DocumentIDs {
		if len(records) > 0 && records[0].ID == id {
			records = records[1:]
		} else {
			reply.Missing = append(reply.Missing, id)
		}
	}
	return encoded(reply, request.Shape), err
}

func included(shape wire.Shape) tenant.Include {
	return tenant.Include{Text: slices.Contains(shape.Include, "text"), Vector: slices.Contains(shape.Include, "vector")}
}

func checkShape(shape wire.Shape) error {
	_, err := wantsBase64(shape)
	return cmp.Or(checkInclude(shape.Include, "text", "vector"), err)
}

func wantsBase64(shape wire.Shape) (bool, error) {
	return isSecond("vector_encoding", shape.VectorEncoding, "array", "base64")
}

func shaped(records []record.Record, shape wire.Shape) []wire.Listed {
	documents, withText := make([]wire.Listed, len(records)), slices.Contains(shape.Include, "text")
	for i, r := range records {
		documents[i] = wire.Listed{ID: r.ID, Metadata: r.Metadata, Vector: r.Vector}
		if withText {
			documents[i].Text = &records[i].Text
		}
	}
	return documents
}

func encoded(reply any, shape wire.Shape) any {
	if wanted, _ := wantsBase64(shape); wanted {
		return inBase64{reply}
	}
	return reply
}
