package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Both give the columns that scanRecord reads. The checksum of no vector is 0.
const (
	selectWithVectors = `SELECT number, kind, id, records.checksum, metadata, text, coalesce(vectors.checksum, -1), vector
		FROM records LEFT JOIN vectors USING (number) `
	selectWithoutVectors = `SELECT number, kind, id, checksum, metadata, text, 0, NULL FROM records `
	selectVersion        = `SELECT version FROM store`
)

var readOnly = &sql.TxOptions{ReadOnly: true}

func (s *fileStore) Version(ctx context.Context) (store.Version, error) {
	var version store.Version
	err := s.db.QueryRowContext(ctx, selectVersion).Scan(&version)
	return version, classify(ctx, err)
}

func (s *fileStore) Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	query := selectWithoutVectors
	if withVectors {
		query = selectWithVectors
	}
	var records []record.Record
	err := s.transact(ctx, readOnly, func(tx *sql.Tx) error {
		for _, key := range keys {
			r, err := scanRecord(tx.QueryRowContext(ctx, query+`WHERE kind = ? AND id = ?`, key.Kind, []byte(key.ID)))
			if errors.Is(err, sql.ErrNoRows) {
				continue
			} else if err != nil {
				return err
			}
			records = append(records, r)
		}
		return nil
	})
	return records, err
}

func (s *fileStore) Changes(ctx context.Context, since store.Version, visit func(store.Change) error) (store.Version, error) {
	var version store.Version
	err := s.transact(ctx, readOnly, func(tx *sql.Tx) error {
		if err := tx.QueryRowContext(ctx, selectVersion).Scan(&version); err != nil {
			return err
		}
		if since > version || since < version-store.History {
			return store.ErrHistoryGone
		}
		if err := forEach(ctx, tx, scanDeletion, visit, `SELECT number FROM deletions WHERE version > ?`, since); err != nil {
			return err
		}
		visitRecord := func(r record.Record) error { return visit(store.Change{Record: r}) }
		return forEach(ctx, tx, scanRecord, visitRecord, selectWithVectors+`WHERE version > ? ORDER BY version`, since)
	})
	return version, err
}

func (s *fileStore) Snapshot(ctx context.Context, visit func(record.Record) error) (store.Version, error) {
	var version store.Version
	err := s.transact(ctx, readOnly, func(tx *sql.Tx) error {
		if err := tx.QueryRowContext(ctx, selectVersion).Scan(&version); err != nil {
			return err
		}
		return forEach(ctx, tx, scanRecord, visit, selectWithVectors+`ORDER BY number`)
	})
	return version, err
}

type scanner interface{ Scan(columns ...any) error }

func forEach[T any](ctx context.Context, tx *sql.Tx, scan func(scanner) (T, error), visit func(T) error, query string, args ...any) error {
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return err
		}
		if err := visit(item); err != nil {
			return err
		}
	}
	return rows.Err()
}

func scanDeletion(row scanner) (store.Change, error) {
	change := store.Change{Deleted: true}
	err := row.Scan(&change.Record.Number)
	return change, err
}

func scanRecord(row scanner) (record.Record, error) {
	var r record.Record
	var id, text, vector []byte
	var recordSum, vectorSum int64
	if err := row.Scan(&r.Number, &r.Kind, &id, &recordSum, &r.Metadata, &text, &vectorSum, &vector); err != nil {
		return r, err
	}
	if recordSum != checksum([]byte{byte(r.Kind)}, id, r.Metadata, text) || vectorSum != checksum(vector) {
		return r, fmt.Errorf("%w: record %d fails its checksum", record.ErrDamaged, r.Number)
	}
	r.ID, r.Text, r.Vector = string(id), string(text), decodeVector(vector)
	return r, nil
}
