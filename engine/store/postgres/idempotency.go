package postgres

import (
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/store"
)

// queueFindResult asks for what is saved under an idempotency key. Sending the batch fills in the result.
func queueFindResult(c *client, b *pgx.Batch, storeKey int64, key string) *store.SavedResult {
	saved := &store.SavedResult{}
	b.Queue(c.sql(`SELECT digest, result FROM warm.receipts WHERE store = $1 AND key = $2 AND expires > $3`),
		storeKey, []byte(key), time.Now()).QueryRow(into(&saved.Digest, &saved.JSON))
	return saved
}

func queueSaveResult(
	t *transaction, storeKey int64, idempotency store.IdempotencyRecord, result store.Result, changed bool,
) error {
	saved, err := idempotency.Save(result, changed)
	if err != nil {
		return err
	}
	t.queue(`INSERT INTO warm.receipts (store, key, digest, expires, result) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (store, key) DO UPDATE SET digest = $3, expires = $4, result = $5`,
		storeKey, []byte(idempotency.Key), notNull(saved.Digest), idempotency.Expires, saved.JSON)
	return nil
}
