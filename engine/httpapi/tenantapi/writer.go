package tenantapi

import (
	"context"
	"regexp"
	"time"

	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Writer makes a request's write, under the tenant's quota and the request's Idempotency-Key.
// Call it only after the body has been read, since a retry is recognised by the body's digest.
type Writer struct {
	request        *Request
	idempotencyKey string
	ttl            time.Duration

	// Replayed means that the write had been made before, and its result came from an idempotency record.
	Replayed bool
	// Ingested counts the documents that were added or replaced.
	Ingested int
}

var idempotencyKeyPattern = regexp.MustCompile(`^[!-~]{1,128}$`)

// NewWriter takes the values of the request's Idempotency-Key header, and how long a key is remembered.
func NewWriter(r *Request, idempotencyKeys []string, ttl time.Duration) (*Writer, error) {
	if len(idempotencyKeys) == 0 {
		return &Writer{request: r}, nil
	}
	if len(idempotencyKeys) > 1 || !idempotencyKeyPattern.MatchString(idempotencyKeys[0]) {
		return nil, problem.Invalid("send one %s of 1 to 128 visible ASCII characters", wire.IdempotencyKeyHeader)
	}
	return &Writer{request: r, idempotencyKey: idempotencyKeys[0], ttl: ttl}, nil
}

func (w *Writer) write(ctx context.Context, change tenant.Change) (tenant.Result, error) {
	result, err := w.request.Tenant.Write(ctx, change, w.options())
	w.Replayed = result.Replayed
	if err == nil && !result.Replayed {
		w.Ingested = len(change.Puts)
	}
	return result, err
}

func (w *Writer) patch(ctx context.Context, patch tenant.Patch) (tenant.Result, error) {
	result, err := w.request.Tenant.Patch(ctx, patch, w.options())
	w.Replayed = result.Replayed
	return result, err
}

func (w *Writer) deleteNotes(ctx context.Context, selection tenant.NoteSelection) (tenant.Result, error) {
	result, err := w.request.Tenant.DeleteNotes(ctx, selection, w.options())
	w.Replayed = result.Replayed
	return result, err
}

func (w *Writer) options() tenant.WriteOptions {
	options := tenant.WriteOptions{Quota: w.request.storageQuota()}
	if w.idempotencyKey != "" {
		options.Idempotency = &tenant.IdempotencyRecord{
			Key: w.idempotencyKey, Digest: w.request.Body.Digest(), Expires: time.Now().Add(w.ttl),
		}
	}
	return options
}
