package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"syscall"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"crewmemory.dev/warm-operator/engine/record"
)

const readerCache = "cache_size(-64)"

// The page caches are small because many stores are open at once, and the system caches the files too.
// The driver's allocator makes each take twice its size.
var (
	readOnly = url.Values{"mode": {"ro"}, "_pragma": {"busy_timeout(10000)", readerCache, "temp_store(MEMORY)"}}
	// immutable takes no locks and makes no files. It is for a store that has no log and no writer.
	immutable = url.Values{"mode": {"ro"}, "immutable": {"1"}}
	// private keeps the index of the log in its own memory, and so makes no files either. It takes no locks.
	private   = url.Values{"mode": {"ro"}, "vfs": {"unix-none"}, "_pragma": {"locking_mode(EXCLUSIVE)"}}
	readWrite = url.Values{"mode": {"rw"}, "_pragma": {
		// There is one writer, so only a checkpoint waits, for readers. It can try again later.
		"busy_timeout(250)",
		"cache_size(-256)",
		// fullfsync is what makes a sync reach the disk on macOS.
		"synchronous(FULL)", "fullfsync(1)",
		// A pod has no writable directory for temporary files.
		"temp_store(MEMORY)",
		// Both are for erasing what is deleted: see package scrub.
		"secure_delete(ON)", "wal_autocheckpoint(0)",
	}}
)

// A connection keeps its statements prepared, as compiling one costs more than running it.
// It takes no contexts: to watch one, the driver starts a goroutine for each statement.
type connection struct {
	db         *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
}

// connect opens an existing file when it is first used.
func connect(path string, options url.Values) (*connection, error) {
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
	return &connection{db: db, statements: map[string]*sql.Stmt{}}, err
}

func (c *connection) close() (err error) {
	for _, statement := range c.statements {
		err = errors.Join(err, statement.Close())
	}
	if c.conn != nil {
		err = errors.Join(err, c.conn.Close())
	}
	return errors.Join(err, c.db.Close())
}

func (c *connection) prepared(query string) (*sql.Stmt, error) {
	if statement := c.statements[query]; statement != nil {
		return statement, nil
	}
	if c.conn == nil {
		conn, err := c.db.Conn(context.Background())
		if err != nil {
			return nil, err
		}
		c.conn = conn
	}
	statement, err := c.conn.PrepareContext(context.Background(), query)
	if err != nil {
		return nil, err
	}
	c.statements[query] = statement
	return statement, nil
}

func (c *connection) run(query string, args []any) (sql.Result, error) {
	statement, err := c.prepared(query)
	if err != nil {
		return nil, err
	}
	return statement.Exec(args...)
}

// change runs a statement, and returns how many rows it changed.
func (c *connection) change(query string, args ...any) (int64, error) {
	result, err := c.run(query, args)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// insert runs a statement, and returns the rowid that it gave.
func (c *connection) insert(query string, args ...any) (int64, error) {
	result, err := c.run(query, args)
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}

func (c *connection) Exec(query string, args ...any) error {
	_, err := c.run(query, args)
	return err
}

// Each scans every row into columns, and calls visit. That may run other queries, but must not write.
func (c *connection) Each(columns []any, visit func() error, query string, args ...any) error {
	statement, err := c.prepared(query)
	if err != nil {
		return err
	}
	rows, err := statement.Query(args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if rows.Scan(columns...) != nil {
			// The cause would quote what the column holds.
			return fmt.Errorf("%w: a column has the wrong type", record.ErrDamaged)
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Get scans the query's last row into columns, and leaves them as they are if there is none.
func (c *connection) Get(columns []any, query string, args ...any) error {
	return c.Each(columns, func() error { return nil }, query, args...)
}

// transact runs work in a transaction, which commits only if work succeeds.
func (c *connection) transact(begin string, work func() error) error {
	if err := c.Exec(begin); err != nil {
		return classify(err)
	}
	committed := false
	defer func() {
		if !committed {
			_ = c.Exec("ROLLBACK") // fails if SQLite has rolled back already
		}
	}()
	err := work()
	if err == nil {
		err = c.Exec("COMMIT")
	}
	committed = err == nil
	return classify(err)
}

func (c *connection) Write(work func() error) error { return c.transact("BEGIN IMMEDIATE", work) }

// primaryCode masks the class of one of SQLite's error codes.
const primaryCode = 0xff

// classify turns errors of SQLite and of the file system into the engine's classes, where one fits.
func classify(err error) error {
	if cause, ok := errors.AsType[*driver.Error](err); ok {
		switch primary := cause.Code() & primaryCode; {
		case primary == codes.SQLITE_CORRUPT || primary == codes.SQLITE_NOTADB:
			// The cause is not wrapped, so that a second call leaves this error as it is.
			return fmt.Errorf("%w: %s", record.ErrDamaged, cause.Error())
		case primary == codes.SQLITE_FULL || cause.Code() == codes.SQLITE_IOERR_SHMSIZE:
			return errDiskFull
		}
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return errDiskFull
	}
	return err
}

// classifyOpening is classify for a connection's first use, which makes the log and its index. SQLite reports
// a file that there is no room for as it does any other that it cannot open.
func classifyOpening(dir string, err error) error {
	if cause, ok := errors.AsType[*driver.Error](err); ok && cause.Code()&primaryCode == codes.SQLITE_CANTOPEN {
		if found, _ := measureVolume(dir); found.total > 0 && (found.freeInodes == 0 || found.free < logIndexBytes) {
			return errDiskFull
		}
	}
	return classify(err)
}
