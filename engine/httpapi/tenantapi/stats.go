package tenantapi

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/httpapi/reply"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Stats says what the tenant holds, and whether it has room for more.
func Stats(ctx context.Context, r *Request) (any, error) {
	documents, err := r.Tenant.Count(ctx, tenant.Selection{})
	if err != nil {
		return nil, err
	}
	notes, err := r.Tenant.CountNotes(ctx, tenant.NoteSelection{})
	if err != nil {
		return nil, err
	}
	refusal, err := writeRefusal(ctx, r.Tenant, r.storageQuota())
	if err != nil {
		return nil, err
	}
	usage, err := r.Tenant.Usage(ctx)
	if err != nil {
		return nil, err
	}
	historyBytes, err := r.Tenant.HistoryBytes(ctx)
	if err != nil {
		return nil, err
	}
	return reply.Cacheable{Value: wire.Stats{
		IndexState:    indexState(documents),
		Tenant:        r.TenantID,
		Documents:     documents,
		Vectors:       documents,
		Notes:         notes,
		UsedBytes:     usage.Bytes,
		CapacityBytes: r.Quota.Bytes,
		HistoryBytes:  historyBytes,
		Quota:         r.Quota,
		WritesRefused: refusal,
	}}, nil
}

// writeRefusal says why a write would be refused for lack of room. Any other failure is an error.
func writeRefusal(ctx context.Context, t tenant.Tenant, quota tenant.Quota) (*wire.ProblemSummary, error) {
	err := t.CheckWrite(ctx, quota)
	if record.IsLackOfRoom(err) {
		refusal, _ := problem.From(err)
		return &refusal.Summary, nil
	}
	return nil, err
}

// Maintain answers WARM's request to maintain the index. It has nothing to do, since every write updates the index.
func Maintain(ctx context.Context, r *Request) (any, error) {
	content, err := r.Body.ReadAll(ctx)
	if err != nil {
		return nil, err
	}
	if len(content) > 0 && !isEmptyObject(content) {
		return nil, problem.Invalid("the body must be empty or {}")
	}
	documents, err := r.Tenant.Count(ctx, tenant.Selection{})
	return indexState(documents), err
}

func isEmptyObject(value jsontext.Value) bool {
	err := value.Compact()
	return err == nil && string(value) == "{}"
}

func indexState(documents int) wire.IndexState {
	return wire.IndexState{VectorIndex: wire.VectorIndex{Rows: documents, Current: true}}
}
