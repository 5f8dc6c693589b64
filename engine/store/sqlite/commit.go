package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// totals mirrors the counters in the store table.
type totals struct {
	version                    store.Version
	lastNumber, records, bytes int64
}

// A commit applies one batch within a transaction.
type commit struct {
	tx      *sql.Tx
	after   totals
	changed bool
	result  store.Result
}

func (s *fileStore) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	s.writer.Lock()
	defer s.writer.Unlock()
	var c commit
	err := s.transact(ctx, nil, func(tx *sql.Tx) error {
		c.tx = tx
		return c.run(ctx, batch)
	})
	if err != nil {
		return store.Result{}, err
	}
	return c.result, nil
}

func (c *commit) run(ctx context.Context, batch store.Batch) error {
	var before totals
	if err := c.tx.QueryRowContext(ctx, `SELECT version, last_number, records, bytes FROM store`).
		Scan(&before.version, &before.lastNumber, &before.records, &before.bytes); err != nil {
		return err
	}
	c.after = before
	c.after.version++
	if err := c.apply(ctx, batch); err != nil {
		return err
	}
	if !c.changed {
		c.result.Version = before.version
		return nil
	}
	if err := errors.Join(
		checkQuota("records", before.records, c.after.records, batch.Quota.Records),
		checkQuota("bytes", before.bytes, c.after.bytes, batch.Quota.Bytes),
	); err != nil {
		return err
	}
	c.result.Version = c.after.version
	if err := c.exec(ctx, `DELETE FROM deletions WHERE version <= ?`, c.after.version-store.History); err != nil {
		return err
	}
	return c.exec(ctx, `UPDATE store SET version = ?, last_number = ?, records = ?, bytes = ?`,
		c.after.version, c.after.lastNumber, c.after.records, c.after.bytes)
}

func checkQuota(unit string, before, after, limit int64) error {
	if limit > 0 && after > limit && after > before {
		return fmt.Errorf("%w: the tenant would hold %d %s; its limit is %d", record.ErrQuota, after, unit, limit)
	}
	return nil
}

func (c *commit) apply(ctx context.Context, batch store.Batch) error {
	for _, key := range batch.Deletes {
		if err := c.delete(ctx, key); err != nil {
			return err
		}
	}
	for _, r := range batch.Puts {
		if _, err := c.write(ctx, r, true); err != nil {
			return err
		}
	}
	for _, r := range batch.Inserts {
		number, err := c.write(ctx, r, false)
		if err != nil {
			return err
		}
		c.result.Numbers = append(c.result.Numbers, number)
	}
	return nil
}

// find returns the number and size of a record, or zeros if it is absent.
func (c *commit) find(ctx context.Context, key record.Key) (number, size int64, err error) {
	err = c.tx.QueryRowContext(ctx, `SELECT number, size FROM records WHERE kind = ? AND id = ?`, key.Kind, []byte(key.ID)).
		Scan(&number, &size)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return number, size, err
}

func (c *commit) delete(ctx context.Context, key record.Key) error {
	number, size, err := c.find(ctx, key)
	if err != nil || number == 0 {
		return err
	}
	c.changed = true
	c.after.records--
	c.after.bytes -= size
	c.result.Deleted++
	return c.exec(ctx, `DELETE FROM records WHERE number = ?1; DELETE FROM vectors WHERE number = ?1;
		INSERT INTO deletions (version, number) VALUES (?2, ?1)`, number, c.after.version)
}

func (c *commit) write(ctx context.Context, r record.Record, replace bool) (int64, error) {
	number, oldSize, err := c.find(ctx, r.Key)
	if err != nil || (number != 0 && !replace) {
		return number, err
	}
	if number == 0 {
		c.after.lastNumber++
		c.after.records++
		number = c.after.lastNumber
	}
	c.changed = true
	c.after.bytes += r.Size() - oldSize
	id, text, vector := []byte(r.ID), []byte(r.Text), encodeVector(r.Vector)
	if err := c.exec(ctx, `REPLACE INTO records (number, kind, id, version, size, checksum, metadata, text) VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
		number, r.Kind, id, c.after.version, r.Size(), checksum([]byte{byte(r.Kind)}, id, r.Metadata, text), r.Metadata, text); err != nil {
		return 0, err
	}
	return number, c.exec(ctx, `REPLACE INTO vectors (number, checksum, vector) VALUES (?, ?, ?)`, number, checksum(vector), vector)
}

func (c *commit) exec(ctx context.Context, statement string, args ...any) error {
	_, err := c.tx.ExecContext(ctx, statement, args...)
	return err
}
