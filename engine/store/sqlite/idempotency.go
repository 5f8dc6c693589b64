package sqlite

import (
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

// replay returns the result that is saved under an idempotency key, or one that is not Replayed.
func replay(c *connection, idempotency store.IdempotencyRecord) (store.Result, error) {
	var saved store.SavedResult
	err := c.Get([]any{&saved.Digest, &saved.JSON}, `SELECT digest, result FROM receipts WHERE key = ? AND expires > ?`,
		[]byte(idempotency.Key), time.Now().UnixMilli())
	if err != nil {
		return store.Result{}, err
	}
	return idempotency.Replay(saved)
}

func saveResult(c *connection, idempotency store.IdempotencyRecord, result store.Result) error {
	saved, err := idempotency.Save(result)
	if err != nil {
		return err
	}
	return c.Exec(`REPLACE INTO receipts (key, digest, expires, result) VALUES (?, ?, ?, ?)`,
		[]byte(idempotency.Key), saved.Digest, idempotency.Expires.UnixMilli(), saved.JSON)
}
