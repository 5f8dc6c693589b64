package sqlite

import (
	"context"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/store"
)

func (s *fileStore) Replay(ctx context.Context, receipt store.IdempotencyRecord) (result store.Result, err error) {
	err = s.readers.read(ctx, func(c *connection) (err error) {
		result, err = findReceipt(c, receipt)
		return err
	})
	return result, err
}

func findReceipt(c *connection, receipt store.IdempotencyRecord) (store.Result, error) {
	var digest, saved []byte
	if err := c.get([]any{&digest, &saved}, `SELECT digest, result FROM receipts WHERE key = ? AND expires > ?`,
		[]byte(receipt.Key), time.Now().UnixMilli()); err != nil {
		return store.Result{}, err
	}
	return receipt.Replay(digest, saved)
}

func saveReceipt(c *connection, receipt store.IdempotencyRecord, result store.Result) error {
	saved, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return c.exec(`REPLACE INTO receipts (key, digest, expires, result) VALUES (?, ?, ?, ?)`,
		[]byte(receipt.Key), receipt.Digest, receipt.Expires.UnixMilli(), saved)
}
