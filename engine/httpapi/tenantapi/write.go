package tenantapi

import (
	"context"

	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// PutOne adds or replaces a document.
func PutOne(ctx context.Context, r *Request, w *Writer) (any, error) {
	document, err := input.DecodeDocument(ctx, r.Body)
	if err != nil {
		return nil, err
	}
	_, err = w.write(ctx, tenant.Change{Puts: []record.Record{document.Record()}})
	return wire.Added{Added: 1}, err
}

// PutBatch adds or replaces documents.
func PutBatch(ctx context.Context, r *Request, w *Writer) (any, error) {
	var documents []wire.Document
	if err := input.DecodeBatch(ctx, r.Body, &documents, input.Lenient); err != nil {
		return nil, err
	}
	if len(documents) == 0 {
		return nil, problem.Invalid("the batch has no documents; it must have 1 to %d", r.Settings.MaxBatch)
	}
	_, err := w.write(ctx, tenant.Change{Puts: recordsOf(documents)})
	return wire.Added{Added: len(documents)}, err
}

// Change deletes some documents and then puts others, in one write.
func Change(ctx context.Context, r *Request, w *Writer) (any, error) {
	var request wire.Change
	if err := input.DecodeBatch(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	change, err := parseChange(ctx, request)
	if err != nil {
		return nil, err
	}
	result, err := w.write(ctx, change)
	return wire.Changed{Added: len(request.Put), Deleted: result.Deleted}, err
}

func parseChange(ctx context.Context, request wire.Change) (tenant.Change, error) {
	required, err := parseSelection(ctx, wire.Selection{Filter: request.RequireFilter})
	if err != nil {
		return tenant.Change{}, err
	}
	if err := checkIDs("require_ids", request.RequireIDs); err != nil {
		return tenant.Change{}, err
	}
	required.IDs = request.RequireIDs
	if required.IDs == nil && required.Filter != nil {
		return tenant.Change{}, problem.Invalid("require_filter applies to require_ids, which is missing")
	}
	change := tenant.Change{Required: required, Puts: recordsOf(request.Put)}
	if request.Delete != nil {
		toDelete, err := parseTarget(ctx, *request.Delete)
		if err != nil {
			return tenant.Change{}, err
		}
		change.Delete = &toDelete
	}
	return change, nil
}

func recordsOf(documents []wire.Document) []record.Record {
	records := make([]record.Record, len(documents))
	for i, document := range documents {
		records[i] = document.Record()
	}
	return records
}

// DeleteOne deletes the document that the path names.
func DeleteOne(ctx context.Context, r *Request, w *Writer) (any, error) {
	// With these, WARM's clients ask for the text to be erased. It always is.
	if err := refuseQuery(r.Params, "purge", "synchronous"); err != nil {
		return nil, err
	}
	id := r.Params.Path("id")
	if err := record.ValidateID(id); err != nil {
		return nil, err
	}
	result, err := w.write(ctx, tenant.Change{Delete: &tenant.Selection{IDs: []string{id}}})
	if err == nil && result.Deleted == 0 {
		return nil, problem.NotFound("no such document")
	}
	return wire.DeletedOne{Deleted: true}, err
}

// DeleteSelected deletes the selected documents, or in a dry run counts them.
func DeleteSelected(ctx context.Context, r *Request, w *Writer) (any, error) {
	if err := refuseQuery(r.Params); err != nil {
		return nil, err
	}
	var request wire.Deletion
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	selection, err := parseTarget(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	if request.DryRun {
		count, err := r.Tenant.Count(ctx, selection)
		return wire.DeletedMany{Deleted: count, DryRun: true}, err
	}
	result, err := w.write(ctx, tenant.Change{Delete: &selection})
	return wire.DeletedMany{Deleted: result.Deleted}, err
}

// Patch sets and removes top-level metadata keys of the selected documents.
func Patch(ctx context.Context, r *Request, w *Writer) (any, error) {
	var request wire.Patch
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	selection, err := parseTarget(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	result, err := w.patch(ctx, tenant.Patch{Selection: selection, Set: request.Set.OrEmpty(), Unset: request.Unset})
	return wire.Patched{Patched: result.Patched}, err
}

// Touch sets one timestamp in the metadata of some documents. It needs no Idempotency-Key and no quota.
func Touch(ctx context.Context, r *Request) (any, error) {
	if err := refuseQuery(r.Params); err != nil {
		return nil, err
	}
	var request wire.Touch
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	if request.DocumentIDs == nil {
		return nil, problem.Invalid("name the documents with document_ids")
	}
	selection, err := parseSelection(ctx, wire.Selection{DocumentIDs: request.DocumentIDs, Filter: request.Filter})
	if err != nil {
		return nil, err
	}
	touched, err := r.Tenant.Touch(ctx, selection, request.Set.OrEmpty())
	return wire.Touched{Touched: touched}, err
}
