package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"sync"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// maxConnections bounds a store's file descriptors and page caches.
const maxConnections = 4

type fileStore struct {
	id string
	db *sql.DB
	// writer queues commits, which would otherwise poll SQLite's lock.
	writer sync.Mutex
}

// connect opens an existing file, in the mode "ro" or "rw".
func connect(path, mode string) (*sql.DB, error) {
	options := url.Values{
		"mode":    {mode},
		"_txlock": {"immediate"},
		// fullfsync is what makes a sync reach the disk on macOS. A pod has no
		// writable directory for temporary files.
		"_pragma": {"busy_timeout(10000)", "synchronous(FULL)", "fullfsync(1)", "temp_store(MEMORY)"},
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	return db, nil
}

func open(ctx context.Context, path string, space store.Space) (store.Store, error) {
	// Read-only first, because closing a writable connection moves the log into the file.
	reader, err := connect(path, "ro")
	if err != nil {
		return nil, err
	}
	id, err := identify(ctx, reader, space)
	if err := errors.Join(classify(ctx, err), reader.Close()); err != nil {
		return nil, err
	}
	db, err := connect(path, "rw")
	if err != nil {
		return nil, err
	}
	return &fileStore{id: id, db: db}, nil
}

func (s *fileStore) ID() string { return s.id }

func (s *fileStore) Close() error { return s.db.Close() }

// transact runs work in a transaction, which commits only if work succeeds.
func (s *fileStore) transact(ctx context.Context, options *sql.TxOptions, work func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, options)
	if err != nil {
		return classify(ctx, err)
	}
	defer func() { _ = tx.Rollback() }() // fails only when the transaction has already ended
	if err := work(tx); err != nil {
		return classify(ctx, err)
	}
	return classify(ctx, tx.Commit())
}

func classify(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return ctx.Err() // database/sql reports a cancelled transaction in several ways
	}
	if cause, ok := errors.AsType[*driver.Error](err); ok {
		const primaryCode = 0xff
		switch cause.Code() & primaryCode {
		case codes.SQLITE_CORRUPT, codes.SQLITE_NOTADB:
			return fmt.Errorf("%w: %w", record.ErrDamaged, err)
		}
	}
	return err
}
