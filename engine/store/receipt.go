package store

import (
	"bytes"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/record"
)

// IdempotencyRecord makes a batch safe to send again. Until it expires, a batch with the same Key
// changes nothing: it gets the first one's Result, or record.ErrKeyReused if its Digest differs.
type IdempotencyRecord struct {
	Key     string
	Digest  []byte
	Expires time.Time
}

// Replay answers a batch, given the digest and result that are saved under its receipt's key, or nil.
func (r IdempotencyRecord) Replay(digest, saved []byte) (Result, error) {
	if saved == nil {
		return Result{}, nil
	} else if !bytes.Equal(digest, r.Digest) {
		return Result{}, record.ErrKeyReused
	}
	result := Result{Replayed: true}
	if json.Unmarshal(saved, &result) != nil {
		return Result{}, fmt.Errorf("%w: a receipt cannot be read", record.ErrDamaged)
	}
	return result, nil
}
