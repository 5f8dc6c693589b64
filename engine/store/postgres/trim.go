package postgres

import (
	"math/rand/v2"

	"crewmemory.dev/warm-operator/engine/store"
)

const (
	// commitsPerTrim is an average. Leaving it to chance needs no count that replicas would have to share.
	commitsPerTrim = 512
	// rowsPerTrim bounds one trim. It is far more than the commits between two of them add.
	rowsPerTrim = 10_000
	// keptCommitBytes bounds a store's rows in the table commits, apart from the last store.KeptVersions.
	// That is some 50,000 small commits. A replica that is further behind loads the tenant again.
	keptCommitBytes = 8 << 20
)

// queueTrimSometimes keeps a flood of writes from growing a store's commits and idempotency records without bound.
// The cleaner deletes them only by age.
func queueTrimSometimes(t *transaction, storeKey int64, version store.Version) {
	if rand.IntN(commitsPerTrim) > 0 { //nolint:gosec // nothing depends on its being unpredictable
		return
	}
	// Rows that the cleaner is deleting are skipped, as waiting for it could deadlock.
	for isEmpty, kept := range map[bool]int{false: store.KeptResults, true: store.KeptEmptyResults} {
		t.queue(`DELETE FROM warm.receipts WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM warm.receipts WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM warm.receipts WHERE store = $1 AND (position($2::bytea IN result) > 0) = $3
				ORDER BY expires DESC OFFSET $4 LIMIT $5))
			FOR UPDATE SKIP LOCKED))`, storeKey, []byte(store.EmptyResultMark), isEmpty, kept, rowsPerTrim)
	}
	t.queue(`DELETE FROM warm.commits WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM warm.commits WHERE store = $1 AND version <= (
			SELECT max(version) FROM (
				SELECT version,
					sum(100 + pg_column_size(written) + pg_column_size(deleted)) OVER (ORDER BY version DESC) AS bytes
				FROM warm.commits WHERE store = $1 AND version < $2) newer
			WHERE bytes > $3)
		ORDER BY version LIMIT $4 FOR UPDATE SKIP LOCKED))`,
		storeKey, version-store.KeptVersions, keptCommitBytes, rowsPerTrim)
}
