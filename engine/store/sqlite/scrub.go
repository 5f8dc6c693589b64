package sqlite

import (
	"errors"
	"fmt"
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

// A step ends with the record that takes it past stepBytes. So it writes about three megabytes of log at most,
// fits in the disk's reserve, and delays no commit for long.
// Rows are bounded too, since each can dirty a page of an index.
const (
	stepRows  = 128
	stepBytes = 512 << 10
	stepPages = 128
	// rowOverhead is roughly what a record takes beyond its size.
	rowOverhead = 48
)

// tidyStep does one bounded piece of the work that commits leave, and reports whether there was any.
// No step changes what readers see. With none left, it empties the log, which holds the last copies.
func (s *fileStore) tidyStep() (worked bool, err error) {
	err = s.asWriter(func() error {
		if err := s.writer.write(func() (err error) {
			for _, step := range []func(*connection) (bool, error){scrub, shrink, repack, dropOldDeletions, dropOldReceipts} {
				if worked, err = step(s.writer); worked || err != nil {
					break
				}
			}
			return err
		}); err != nil {
			// A log that has filled the disk would otherwise stay.
			return errors.Join(err, s.checkpoint())
		}
		if worked && s.home.logBytes() < checkpointBytes {
			return nil
		}
		if err := s.checkpoint(); err != nil || worked {
			return err
		}
		// The writer may now be idle for long, and another store can use its cache.
		return errors.Join(s.home.markTidy(), s.writer.exec(`PRAGMA shrink_memory`))
	})
	return worked, err
}

// window reads numbers and sizes in order, and returns the last of a step's worth, or 0, and their size.
func window(c *connection, query string, args ...any) (last, bytes int64, err error) {
	var number, size int64
	err = c.each([]any{&number, &size}, func() error {
		if bytes < stepBytes {
			last, bytes = number, bytes+size+rowOverhead
		}
		return nil
	}, fmt.Sprint(query, " ORDER BY number LIMIT ", stepRows), args...)
	return last, bytes, err
}

// scrub erases the rows of deleted records. A put may have taken a row and left its vector.
func scrub(c *connection) (bool, error) {
	last, bytes, err := window(c, `SELECT number, coalesce(size, 4 * (SELECT dimension FROM store)) FROM unscrubbed LEFT JOIN records USING (number)`)
	if err != nil || last == 0 {
		return false, err
	}
	return true, c.exec(`
		DELETE FROM records WHERE number IN (SELECT number FROM unscrubbed WHERE number <= ?1);
		DELETE FROM vectors WHERE number IN (SELECT number FROM unscrubbed WHERE number <= ?1);
		DELETE FROM unscrubbed WHERE number <= ?1;
		UPDATE store SET slack = slack + ?2`, last, bytes)
}

// shrink gives free pages back to the volume.
func shrink(c *connection) (bool, error) {
	var free int64
	if err := c.get([]any{&free}, `PRAGMA freelist_count`); err != nil || free == 0 {
		return false, err
	}
	if err := c.exec(fmt.Sprintf(`PRAGMA incremental_vacuum(%d)`, stepPages)); err != nil {
		return false, err
	}
	// Pages that a repack frees were struck off when it began.
	return true, c.exec(`UPDATE store SET slack = max(0, slack - ?) WHERE repack_from = 0`, min(free, stepPages)*pageBytes)
}

// repack rewrites every row, once holes take up an eighth of the store. SQLite merges pages only
// when they are two thirds empty, and new rows go at the end, so deleting every other record
// would free nothing.
func repack(c *connection) (bool, error) {
	var from, slack, held int64
	if err := c.get([]any{&from, &slack, &held}, `SELECT repack_from, slack, bytes FROM store`); err != nil {
		return false, err
	}
	if from == 0 {
		if slack < max(held/8, stepBytes/4) {
			return false, nil
		}
		return true, c.exec(`UPDATE store SET repack_from = 1, slack = 0`)
	}
	last, _, err := window(c, `SELECT number, size FROM records WHERE number >= ?`, from)
	if err != nil {
		return false, err
	} else if last == 0 {
		return true, c.exec(`UPDATE store SET repack_from = 0`)
	}
	for _, table := range []string{"records", "vectors"} {
		if err := c.exec(fmt.Sprintf(`
			CREATE TEMP TABLE moving AS SELECT * FROM %[1]s WHERE number BETWEEN ?1 AND ?2;
			DELETE FROM %[1]s WHERE number BETWEEN ?1 AND ?2;
			INSERT INTO %[1]s SELECT * FROM moving;
			DROP TABLE moving`, table), from, last); err != nil {
			return false, err
		}
	}
	return true, c.exec(`UPDATE store SET repack_from = ?`, last+1)
}

func dropOldDeletions(c *connection) (bool, error) {
	const rows = stepBytes / rowOverhead
	var version, number int64
	if err := c.get([]any{&version, &number},
		`SELECT version, number FROM deletions WHERE version <= (SELECT version FROM store) - ? ORDER BY version, number LIMIT ?`,
		store.KeptVersions, rows); err != nil || version == 0 {
		return false, err
	}
	return true, c.exec(`DELETE FROM deletions WHERE (version, number) <= (?1, ?2); UPDATE store SET forgotten = ?1`, version, number)
}

// dropOldReceipts looks only at the oldest, since receipts expire in about the order that they came.
func dropOldReceipts(c *connection) (bool, error) {
	dropped, err := c.change(`DELETE FROM receipts WHERE rowid IN (SELECT rowid FROM receipts ORDER BY rowid LIMIT ?) AND expires <= ?`,
		stepRows, time.Now().UnixMilli())
	return dropped > 0, err
}
