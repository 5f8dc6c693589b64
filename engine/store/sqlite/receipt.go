package sqlite

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

func (s *fileStore) Replay(ctx context.Context, receipt store.Receipt) (result store.Result, err error) {
	err = s.readers.read(ctx, func(c *connection) (err error) {
		result, err = findReceipt(c, receipt)
		return err
	})
	return result, err
}

func findReceipt(c *connection, receipt store.Receipt) (store.Result, error) {
	var digest, saved []byte
	if err := c.get([]any{&digest, &saved}, `SELECT digest, result FROM receipts WHERE key = ? AND expires > ?`,
		[]byte(receipt.Key), time.Now().UnixMilli()); err != nil || saved == nil {
		return store.Result{}, err
	}
	if !bytes.Equal(digest, receipt.Digest) {
		return store.Result{}, record.ErrKeyReused
	}
	result := store.Result{Replayed: true}
	if json.Unmarshal(saved, &result) != nil {
		return store.Result{}, fmt.Errorf("%w: a receipt cannot be read", record.ErrDamaged)
	}
	return result, nil
}

func saveReceipt(c *connection, receipt store.Receipt, result store.Result) error {
	saved, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return c.exec(`REPLACE INTO receipts (key, digest, expires, result) VALUES (?, ?, ?, ?)`,
		[]byte(receipt.Key), receipt.Digest, receipt.Expires.UnixMilli(), saved)
}
