package sqlite

import (
	"context"

	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/sqlite/scrub"
)

const (
	// maxShortValue is the longest value that lies beside its key, which keeps that row within one page. A longer one
	// has a row in journal_values. Removing it only hides it, as with a record, so that it takes little log.
	maxShortValue = 900
	// entryOverhead is roughly what an entry takes beyond its size.
	entryOverhead = 16
	// journalCommitBytes is the log that a small write's entries may add.
	journalCommitBytes = 6 * scrub.PageBytes
)

// journalSize is what a store's header says of its journal.
type journalSize struct {
	hasTables bool
	// bytes is the sum of the entries' sizes, and longBytes is the part of that in journal_values.
	entries, bytes, longBytes int64
}

func readJournalSize(c *connection) (size journalSize, err error) {
	var format int
	if err := c.Get([]any{&format}, `PRAGMA user_version`); err != nil || format < journalFormat {
		return size, err
	}
	size.hasTables = true
	err = c.Get([]any{&size.entries, &size.bytes, &size.longBytes},
		`SELECT journal_entries, journal_bytes, journal_long_bytes FROM store`)
	return size, err
}

// droppable is about the least that dropping every entry would take off the file.
func (s journalSize) droppable() int64 {
	return max(0, s.bytes+s.entries*entryOverhead-scrub.PageBytes)
}

// keyPages is the most pages that the table journal is likely to have. A page is usually at least half full.
func (s journalSize) keyPages() int64 {
	return 2*(s.bytes-s.longBytes+s.entries*entryOverhead)/scrub.PageBytes + 2
}

// journal is the store.Journal of a transaction.
type journal struct {
	journalReader
	t *transaction
	// claim sets disk space aside for a write.
	claim func(bytes int64) error
}

func (j *journal) Write(_ context.Context, deletes [][]byte, puts []store.Entry) error {
	if !j.hasTables && len(puts) == 0 {
		return nil
	}
	if err := j.claim(j.bytesToWrite(deletes, puts)); err != nil {
		return err
	}
	if !j.hasTables {
		if err := migrate(j.conn, journalFormat-1, journalFormat); err != nil {
			return err
		}
		j.hasTables, j.t.journal.hasTables = true, true
	}
	for _, key := range deletes {
		if err := j.delete(key); err != nil {
			return err
		}
	}
	for _, entry := range puts {
		if err := j.put(entry); err != nil {
			return err
		}
	}
	return nil
}

// bytesToWrite allows a page for each key, until the transaction may have changed every page of keys.
func (j *journal) bytesToWrite(deletes [][]byte, puts []store.Entry) int64 {
	pages := min(int64(len(deletes)+len(puts)), max(0, j.t.journal.keyPages()-j.t.keyPages))
	j.t.keyPages += pages
	bytes := pages * scrub.PageBytes
	for _, entry := range puts {
		bytes += 3 * (entry.Size() + entryOverhead)
	}
	if !j.hasTables {
		bytes += commitBytes
	}
	return bytes
}

func (j *journal) delete(key []byte) error {
	found, err := j.release(key)
	if err != nil || !found {
		return err
	}
	return j.conn.Exec(`DELETE FROM journal WHERE key = ?`, key)
}

func (j *journal) put(entry store.Entry) error {
	_, err := j.release(entry.Key)
	if err != nil {
		return err
	}
	short, number := notNull(entry.Value), int64(0)
	if len(entry.Value) > maxShortValue {
		short = []byte{}
		if number, err = j.conn.insert(`INSERT INTO journal_values (value) VALUES (?)`, entry.Value); err != nil {
			return err
		}
		j.t.journal.longBytes += int64(len(entry.Value))
	}
	j.t.journal.entries++
	j.t.journal.bytes += entry.Size()
	j.t.changesJournal = true
	return j.conn.Exec(`REPLACE INTO journal (key, checksum, size, number, value) VALUES (?, ?, ?, ?, ?)`,
		entry.Key, store.Checksum(entry.Key, entry.Value), len(entry.Value), number, short)
}

// release comes before a key's row is deleted or replaced. It hides the old value if that is long.
func (j *journal) release(key []byte) (found bool, err error) {
	size, number := int64(-1), int64(0)
	err = j.conn.Get([]any{&size, &number}, `SELECT size, number FROM journal WHERE key = ?`, key)
	if err != nil || size < 0 {
		return false, err
	}
	j.t.journal.entries--
	j.t.journal.bytes -= int64(len(key)) + size
	j.t.changesJournal = true
	if number == 0 {
		return true, nil
	}
	j.t.journal.longBytes -= size
	j.t.garbage += size
	return true, j.conn.Exec(`INSERT INTO unscrubbed_values VALUES (?)`, number)
}
