package sqlite

import (
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

// These keep a step's log as small as that of a scrub.Step.
const (
	deletionsPerStep          = 10_922
	idempotencyRecordsPerStep = 128
)

// expireStep drops some of the rows that are no longer needed, and reports whether there were any.
func expireStep(c *connection, room scrub.Room) (bool, error) {
	if dropped, err := dropOldDeletions(c, room.Scale(deletionsPerStep)); dropped || err != nil {
		return dropped, err
	}
	return dropExpiredIdempotencyRecords(c, room.Scale(idempotencyRecordsPerStep))
}

// dropOldDeletions shortens the list that Changes reads. Readers that are further behind get store.ErrChangesGone.
func dropOldDeletions(c *connection, limit int64) (bool, error) {
	var version, number int64
	err := c.Get([]any{&version, &number}, `SELECT version, number FROM deletions
		WHERE version <= (SELECT version FROM store) - ? ORDER BY version, number LIMIT ?`,
		store.KeptVersions, limit)
	if err != nil || version == 0 {
		return false, err
	}
	return true, c.Exec(`DELETE FROM deletions WHERE (version, number) <= (?1, ?2); UPDATE store SET forgotten = ?1`,
		version, number)
}
