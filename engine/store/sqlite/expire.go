package sqlite

import (
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

// These keep a step's log as small as that of a scrub.Step.
const (
	deletionsPerStep          = 10_922
	idempotencyRecordsPerStep = 128
)

// expireStep drops some of the rows that are no longer needed, and reports whether there were any.
func expireStep(c *connection) (bool, error) {
	if dropped, err := dropOldDeletions(c); dropped || err != nil {
		return dropped, err
	}
	return dropExpiredIdempotencyRecords(c)
}

// dropOldDeletions shortens the list that Changes reads. Readers that are further behind get store.ErrChangesGone.
func dropOldDeletions(c *connection) (bool, error) {
	var version, number int64
	err := c.Get([]any{&version, &number}, `SELECT version, number FROM deletions
		WHERE version <= (SELECT version FROM store) - ? ORDER BY version, number LIMIT ?`,
		store.KeptVersions, deletionsPerStep)
	if err != nil || version == 0 {
		return false, err
	}
	return true, c.Exec(`DELETE FROM deletions WHERE (version, number) <= (?1, ?2); UPDATE store SET forgotten = ?1`,
		version, number)
}

// dropExpiredIdempotencyRecords looks only at the oldest, since they expire in about the order that they came.
func dropExpiredIdempotencyRecords(c *connection) (bool, error) {
	dropped, err := c.change(`DELETE FROM receipts
		WHERE rowid IN (SELECT rowid FROM receipts ORDER BY rowid LIMIT ?) AND expires <= ?`,
		idempotencyRecordsPerStep, time.Now().UnixMilli())
	return dropped > 0, err
}
