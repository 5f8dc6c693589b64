package store

import (
	"bytes"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/record"
)

// A store keeps only its newest idempotency records, so that no tenant can fill the storage with them.
const (
	// KeptResults is for batches that changed something. It covers a minute of retries at 800 writes a second.
	KeptResults = 50_000
	// KeptEmptyResults is for the others, which so cannot displace those. To run one again repeats no effect.
	KeptEmptyResults = 2000
)

// EmptyResultMark is in the JSON of each SavedResult whose batch changed nothing.
const EmptyResultMark = `"empty":true`

// IdempotencyRecord makes a batch safe to send again. Until it expires, a batch with the same Key changes nothing.
// That batch gets the first one's Result, or record.ErrKeyReused if its Digest differs.
type IdempotencyRecord struct {
	Key     string
	Digest  []byte
	Expires time.Time
	// Reply is JSON that is saved with the Result. No delete erases it, so it must hold nothing of a record.
	Reply jsontext.Value
}

// SavedResult is what a back end keeps under the Key of an IdempotencyRecord. It is zero if nothing is kept.
type SavedResult struct {
	Digest []byte
	// JSON is the batch's Result.
	JSON []byte
}

// Save returns what a back end must keep, so that Replay can return this result.
func (r IdempotencyRecord) Save(result Result, changed bool) (SavedResult, error) {
	result.Reply = r.Reply
	encoded, err := json.Marshal(struct {
		Result
		IsEmpty bool `json:"empty,omitzero"`
	}{result, !changed})
	return SavedResult{Digest: r.Digest, JSON: encoded}, err
}

// Replay returns the result of the earlier batch with this Key. If there was none, the result is not Replayed.
func (r IdempotencyRecord) Replay(saved SavedResult) (Result, error) {
	if saved.JSON == nil {
		return Result{}, nil
	}
	if !bytes.Equal(saved.Digest, r.Digest) {
		return Result{}, record.ErrKeyReused
	}
	result := Result{Replayed: true}
	if json.Unmarshal(saved.JSON, &result) != nil {
		return Result{}, fmt.Errorf("%w: an idempotency record cannot be read", record.ErrDamaged)
	}
	return result, nil
}
