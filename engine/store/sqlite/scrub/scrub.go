// Package scrub removes deleted and replaced data from a SQLite store's files.
//
// The engine promises that what someone deletes is erased: a search of the files must not find it. SQLite does not
// give that by itself, even with secure_delete, because copies of a row survive in three places.
//
//   - The row itself. Zeroing it writes as much log as the row is large, and a delete must work on a full disk. So a
//     delete only lists the row in the table unscrubbed, and Step erases it later. The journal's long values go
//     the same way.
//   - The write-ahead log, which keeps old versions of pages until it is truncated. Checkpointer truncates it.
//   - The unused middle of a page. When SQLite rebuilds a page it leaves copies of live rows there, which
//     secure_delete does not zero when it later deletes those rows. Checkpointer finds and wipes them.
//
// VACUUM would deal with all three, but it needs room for a second copy of the store and blocks writes while it runs.
// Step gives the space back to the volume instead, a few megabytes at a time.
//
// A Checkpointer can also fold a log into its file on a volume that has no byte free: see fold.go.
//
// Nothing here changes what readers see. The tables are defined in the parent package's format.go.
package scrub

import "fmt"

// Conn is a store's only writing connection, which the caller has locked.
// It must have secure_delete on and automatic checkpoints off.
type Conn interface {
	Exec(query string, args ...any) error
	// Get scans the query's last row into columns, and leaves them as they are if there is none.
	Get(columns []any, query string, args ...any) error
	// Each scans every row into columns, and calls visit.
	Each(columns []any, visit func() error, query string, args ...any) error
	// Write runs work in a transaction, which commits only if work succeeds.
	Write(work func() error) error
}

// A step ends with the record that takes it past stepBytes. So it writes at most about three megabytes of log, which
// fits in the disk's reserve and delays no commit for long. Rows are bounded too, since each can dirty an index page.
const (
	stepRows  = 128
	stepBytes = 512 << 10
	stepPages = 128
	// rowOverhead is roughly what a record takes beyond its size.
	rowOverhead = 48
)

// Room is how many bytes a step may add to the log.
type Room int64

// FullStep is the room for a step of the usual size.
const FullStep = 3 << 20

// Scale makes one of a step's bounds fit the room.
func (r Room) Scale(bound int64) int64 { return max(1, bound*min(int64(r), FullStep)/FullStep) }

// Step does one bounded piece of erasing or compacting, and reports whether there was any to do.
// It must run in a write transaction. Once there is none, a checkpoint removes the last copies.
func Step(c Conn, room Room) (worked bool, err error) {
	for _, step := range []func(Conn, Room) (bool, error){eraseDeleted, eraseJournalValues, shrink, repack} {
		worked, err = step(c, room)
		if worked || err != nil {
			break
		}
	}
	return worked, err
}

// nextRows runs a query for record numbers and sizes. It returns the last number that fits in one step, or 0 if
// there are no rows, and the bytes of the rows up to that number.
func nextRows(c Conn, room Room, query string, args ...any) (last, bytes int64, err error) {
	var number, size int64
	err = c.Each([]any{&number, &size}, func() error {
		if bytes < room.Scale(stepBytes) {
			last = number
			bytes += size + rowOverhead
		}
		return nil
	}, query+" ORDER BY number LIMIT ?", append(args, room.Scale(stepRows))...)
	return last, bytes, err
}

// eraseDeleted erases the rows of deleted records. If a put has reused the key, only the vector is left to erase.
func eraseDeleted(c Conn, room Room) (bool, error) {
	last, bytes, err := nextRows(c, room, `SELECT number, coalesce(size, 4 * (SELECT dimension FROM store))
		FROM unscrubbed LEFT JOIN records USING (number)`)
	if err != nil || last == 0 {
		return false, err
	}
	return true, c.Exec(`
		DELETE FROM records WHERE number IN (SELECT number FROM unscrubbed WHERE number <= ?1);
		DELETE FROM vectors WHERE number IN (SELECT number FROM unscrubbed WHERE number <= ?1);
		DELETE FROM unscrubbed WHERE number <= ?1;
		UPDATE store SET slack = slack + ?2`, last, bytes)
}

// eraseJournalValues erases the long values that have been removed from the journal. They need no repacking, because
// the rest of their pages go when they are old enough.
func eraseJournalValues(c Conn, room Room) (bool, error) {
	var hasTable bool
	err := c.Get([]any{&hasTable}, `SELECT true FROM sqlite_schema WHERE name = 'unscrubbed_values'`)
	if err != nil || !hasTable {
		return false, err
	}
	last, _, err := nextRows(c, room,
		`SELECT number, coalesce(length(value), 0) FROM unscrubbed_values LEFT JOIN journal_values USING (number)`)
	if err != nil || last == 0 {
		return false, err
	}
	return true, c.Exec(`
		DELETE FROM journal_values WHERE number IN (SELECT number FROM unscrubbed_values WHERE number <= ?1);
		DELETE FROM unscrubbed_values WHERE number <= ?1`, last)
}

// shrink gives free pages back to the volume.
func shrink(c Conn, room Room) (bool, error) {
	var free int64
	if err := c.Get([]any{&free}, `PRAGMA freelist_count`); err != nil || free == 0 {
		return false, err
	}
	pages := room.Scale(stepPages)
	if err := c.Exec(fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, pages)); err != nil {
		return false, err
	}
	// A repack resets slack when it begins, so the pages that it frees must not be subtracted again.
	freed := min(free, pages) * PageBytes
	return true, c.Exec(`UPDATE store SET slack = max(0, slack - ?) WHERE repack_from = 0`, freed)
}

// repack rewrites every row, once holes take up an eighth of the store. Without it, deleting every other record
// would free nothing: SQLite merges pages only when they are two thirds empty, and new rows go at the end.
func repack(c Conn, room Room) (bool, error) {
	var from, slack, held int64
	if err := c.Get([]any{&from, &slack, &held}, `SELECT repack_from, slack, bytes FROM store`); err != nil {
		return false, err
	}
	if from == 0 {
		if slack < max(held/8, stepBytes/4) {
			return false, nil
		}
		return true, c.Exec(`UPDATE store SET repack_from = 1, slack = 0`)
	}
	last, _, err := nextRows(c, room, `SELECT number, size FROM records WHERE number >= ?`, from)
	if err != nil {
		return false, err
	}
	if last == 0 {
		return true, c.Exec(`UPDATE store SET repack_from = 0`)
	}
	for _, table := range []string{"records", "vectors"} {
		if err := c.Exec(fmt.Sprintf(`
			CREATE TEMP TABLE moving AS SELECT * FROM %[1]s WHERE number BETWEEN ?1 AND ?2;
			DELETE FROM %[1]s WHERE number BETWEEN ?1 AND ?2;
			INSERT INTO %[1]s SELECT * FROM moving;
			DROP TABLE moving`, table), from, last); err != nil {
			return false, err
		}
	}
	return true, c.Exec(`UPDATE store SET repack_from = ?`, last+1)
}
