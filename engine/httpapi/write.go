package httpapi

import (
	"fmt"
	"net/http"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (*Server) putOne(c call) (any, error) {
	var document wire.Document
	if err := c.decode(&document); err != nil {
		return nil, err
	}
	return put(c, []wire.Document{document})
}

func (*Server) putBatch(c call) (any, error) {
	var documents []wire.Document
	if err := c.decode(&documents); err != nil {
		return nil, err
	}
	return put(c, documents)
}

func put(c call, documents []wire.Document) (any, error) {
	if len(documents) == 0 || len(documents) > wire.MaxBatch {
		return nil, record.Invalidf("the batch has %d documents; it must have 1 to %d", len(documents), wire.MaxBatch)
	}
	records := make([]record.Record, len(documents))
	for i, document := range documents {
		if document.ID == nil {
			return nil, problem(http.StatusBadRequest, "invalid_json", "document %d has no id", i)
		}
		var err error
		if records[i], err = document.Record(); err != nil {
			return nil, fmt.Errorf("document %d: %w", i, err)
		}
	}
	return wire.Added{Added: len(records)}, c.tenant.Put(c.Context(), records)
}

func (*Server) deleteOne(c call) (any, error) {
	id := c.PathValue("id")
	if err := record.ValidateID(id); err != nil {
		return nil, err
	}
	deleted, err := c.tenant.Delete(c.Context(), tenant.Selection{IDs: []string{id}})
	if err == nil && deleted == 0 {
		return nil, problem(http.StatusNotFound, "not_found", "no such document")
	}
	return wire.DeletedOne{Deleted: true}, err
}

func (*Server) deleteSelected(c call) (any, error) {
	var request wire.Selection
	if err := c.decodeStrictly(&request); err != nil {
		return nil, err
	}
	selection, err := parseSelection(request)
	if err != nil {
		return nil, err
	}
	if selection.IDs == nil && selection.Filter.IsEmpty() {
		return nil, record.Invalidf("name what to delete, with document_ids or a filter that is not empty")
	}
	deleted, err := c.tenant.Delete(c.Context(), selection)
	return wire.DeletedMany{Deleted: deleted}, err
}
