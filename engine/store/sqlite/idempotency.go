package sqlite

import (
	"errors"
	"time"

	"crewmemory.dev/warm-operator/engine/store"
)

// The rowids of the table receipts give the order in which its rows came. Those of batches that changed
// something count up from 1, and the others down from -1. So each kind can be bounded without an index.

// replay returns the result that is saved under an idempotency key, or one that is not Replayed.
func replay(c *connection, idempotency store.IdempotencyRecord) (store.Result, error) {
	var saved store.SavedResult
	err := c.Get([]any{&saved.Digest, &saved.JSON}, `SELECT digest, result FROM receipts WHERE key = ? AND expires > ?`,
		[]byte(idempotency.Key), time.Now().UnixMilli())
	if err != nil {
		return store.Result{}, err
	}
	return idempotency.Replay(saved)
}

// saveResult also drops the oldest record of its kind, if there are more than kept.
// It drops two if it can, which wears down the excess that an older server may have left.
func saveResult(c *connection, idempotency store.IdempotencyRecord, result store.Result, changed bool, kept int) error {
	saved, err := idempotency.Save(result, changed)
	if err != nil {
		return err
	}
	next, excess := `max(0, coalesce(max(rowid), 0)) + 1`,
		`rowid BETWEEN 1 AND last_insert_rowid() - ? ORDER BY rowid`
	if !changed {
		next, excess = `min(0, coalesce(min(rowid), 0)) - 1`,
			`rowid BETWEEN last_insert_rowid() + ? AND -1 ORDER BY rowid DESC`
	}
	err = c.Exec(`REPLACE INTO receipts (rowid, key, digest, expires, result)
		VALUES ((SELECT `+next+` FROM receipts), ?, ?, ?, ?)`,
		[]byte(idempotency.Key), saved.Digest, idempotency.Expires.UnixMilli(), saved.JSON)
	if err != nil {
		return err
	}
	var unwanted []int64
	var rowid int64
	err = c.Each([]any{&rowid}, func() error {
		unwanted = append(unwanted, rowid)
		return nil
	}, `SELECT rowid FROM receipts WHERE `+excess+` LIMIT 2`, kept)
	for _, rowid := range unwanted {
		err = errors.Join(err, c.Exec(`DELETE FROM receipts WHERE rowid = ?`, rowid))
	}
	return err
}

// dropExpiredIdempotencyRecords looks only at the oldest, since they expire in about the order that they came.
func dropExpiredIdempotencyRecords(c *connection, limit int64) (bool, error) {
	for _, oldestFirst := range []string{`rowid > 0 ORDER BY rowid`, `rowid < 0 ORDER BY rowid DESC`} {
		dropped, err := c.change(`DELETE FROM receipts
			WHERE rowid IN (SELECT rowid FROM receipts WHERE `+oldestFirst+` LIMIT ?) AND expires <= ?`,
			limit, time.Now().UnixMilli())
		if dropped > 0 || err != nil {
			return dropped > 0, err
		}
	}
	return false, nil
}

// readExpiry returns a storeState's expiry: when the last record expires, or in a minute if some
// will have expired by then. So a silent store is not opened for each of its records.
func readExpiry(c *connection) (expiry int64, err error) {
	var first, last int64
	err = c.Get([]any{&first, &last}, `SELECT coalesce(min(expires), 0), coalesce(max(expires), 0) FROM receipts
		WHERE rowid IN ((SELECT min(rowid) FROM receipts), (SELECT max(rowid) FROM receipts),
			(SELECT min(rowid) FROM receipts WHERE rowid > 0), (SELECT max(rowid) FROM receipts WHERE rowid < 0))`)
	return max(first, min(last, time.Now().Add(time.Minute).UnixMilli())), err
}
