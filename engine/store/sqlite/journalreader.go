package sqlite

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// selectEntries gives the columns that scanEntries reads.
const selectEntries = `SELECT key, checksum, coalesce(journal_values.value, journal.value)
	FROM journal LEFT JOIN journal_values USING (number) `

var errEntryChecksum = fmt.Errorf("%w: an entry of its history fails its checksum", record.ErrDamaged)

// journalReader is a store.JournalReader inside one of a connection's transactions.
type journalReader struct {
	conn *connection
	// hasTables is false in a store of an older format, whose journal is empty.
	hasTables bool
}

// withJournal calls read with the journal as the connection's transaction sees it.
func withJournal(c *connection, read func(store.JournalReader) error) error {
	var format int
	if err := c.Get([]any{&format}, `PRAGMA user_version`); err != nil {
		return err
	}
	return read(journalReader{conn: c, hasTables: format >= journalFormat})
}

func (j journalReader) Get(ctx context.Context, keys [][]byte) ([][]byte, error) {
	values := make([][]byte, len(keys))
	if !j.hasTables {
		return values, nil
	}
	for i, key := range keys {
		err := scanEntries(ctx, j.conn, func(found store.Entry) error {
			values[i] = found.Value
			return nil
		}, selectEntries+`WHERE key = ?`, key)
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (j journalReader) Scan(ctx context.Context, keys store.KeyRange) (page []store.Entry, err error) {
	if !j.hasTables {
		return nil, nil
	}
	query := selectEntries + `WHERE key >= ? AND key < ? ORDER BY key`
	if keys.Reverse {
		query += ` DESC`
	}
	var bytes int64
	// The limit is not in the query, because SQLite compiles a statement again for each limit that is bound to it.
	err = scanEntries(ctx, j.conn, func(found store.Entry) error {
		page = append(page, found)
		bytes += found.Size()
		if len(page) >= keys.Limit || bytes >= pageBytes {
			return errPageFull
		}
		return nil
	}, query, notNull(keys.From), notNull(keys.To))
	if errors.Is(err, errPageFull) {
		err = nil
	}
	return page, err
}

func (j journalReader) Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	return fetch(ctx, j.conn, keys, withVectors)
}

func (j journalReader) FetchNumbers(ctx context.Context, numbers []int64, withVectors bool) ([]record.Record, error) {
	query := selectRecords(withVectors) + `WHERE number = ? AND ` + isLive
	records := make([]record.Record, 0, len(numbers))
	for _, number := range numbers {
		if err := scanRecords(ctx, j.conn, appendTo(&records), query, number); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// notNull is for binding bytes, since the driver takes nil for NULL.
func notNull(bytes []byte) []byte {
	if bytes == nil {
		return []byte{}
	}
	return bytes
}

func scanEntries(ctx context.Context, c *connection, visit func(store.Entry) error, query string, args ...any) error {
	var entry store.Entry
	var sum int64
	return c.Each([]any{&entry.Key, &sum, &entry.Value}, func() error {
		if sum != store.Checksum(entry.Key, entry.Value) {
			return errEntryChecksum
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		entry.Value = notNull(entry.Value)
		return visit(entry)
	}, query, args...)
}

// verifyJournal checks every entry, and that none is lost.
func verifyJournal(ctx context.Context, c *connection) error {
	written, err := readJournalSize(c)
	if err != nil || !written.hasTables {
		return err
	}
	var read int64
	err = scanEntries(ctx, c, func(store.Entry) error {
		read++
		return fair.Yield(ctx)
	}, selectEntries)
	if err == nil && read != written.entries {
		return fmt.Errorf("%w: its history has %d entries, where %d were written",
			record.ErrDamaged, read, written.entries)
	}
	return err
}
