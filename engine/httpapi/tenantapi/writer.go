package tenantapi

import (
	"context"
	"time"

	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Writer makes a request's write, under the tenant's quota and the request's Idempotency-Key, and audits it.
// Call it only after the body has been read, since a retry is recognised by the body's digest.
type Writer struct {
	request        *Request
	options        tenant.WriteOptions
	idempotencyKey string
	ttl            time.Duration

	// Replayed means that the write had been made before, and its result came from an idempotency record.
	Replayed bool
	// Ingested counts the documents that were added or replaced.
	Ingested int
}

// NewWriter takes the values of the request's Idempotency-Key header, and how long a key is remembered.
func NewWriter(r *Request, idempotencyKeys []string, ttl time.Duration) (*Writer, error) {
	options, err := r.WriteOptions()
	if err != nil {
		return nil, err
	}
	if len(idempotencyKeys) == 0 {
		return &Writer{request: r, options: options}, nil
	}
	if len(idempotencyKeys) > 1 || !input.IsID(idempotencyKeys[0]) {
		return nil, problem.Invalid("send one %s of 1 to 128 visible ASCII characters", wire.IdempotencyKeyHeader)
	}
	return &Writer{request: r, options: options, idempotencyKey: idempotencyKeys[0], ttl: ttl}, nil
}

func (w *Writer) write(ctx context.Context, change tenant.Change) (tenant.Result, error) {
	result, err := w.request.Tenant.Write(ctx, change, w.currentOptions())
	w.Replayed = result.Replayed
	if err == nil && !result.Replayed {
		w.Ingested = len(change.Puts)
	}
	if change.Delete != nil {
		w.audit(ctx, audit.Delete, int64(result.Deleted), err)
	}
	return result, err
}

func (w *Writer) patch(ctx context.Context, patch tenant.Patch) (tenant.Result, error) {
	result, err := w.request.Tenant.Patch(ctx, patch, w.currentOptions())
	w.Replayed = result.Replayed
	return result, err
}

func (w *Writer) deleteNotes(ctx context.Context, selection tenant.NoteSelection) (tenant.Result, error) {
	result, err := w.request.Tenant.DeleteNotes(ctx, selection, w.currentOptions())
	w.Replayed = result.Replayed
	w.audit(ctx, audit.DeleteNotes, int64(result.Deleted), err)
	return result, err
}

func (w *Writer) audit(ctx context.Context, action audit.Action, count int64, err error) {
	if !w.Replayed {
		w.request.auditAtomic(ctx, action, count, err)
	}
}

// currentOptions needs the body to have been read.
func (w *Writer) currentOptions() tenant.WriteOptions {
	options := w.options
	if w.idempotencyKey != "" {
		options.Idempotency = &tenant.IdempotencyRecord{
			Key: w.idempotencyKey, Digest: w.request.Body.Digest(), Expires: time.Now().Add(w.ttl),
		}
	}
	return options
}
