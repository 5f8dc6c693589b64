package sqlite

import (
	"crypto/rand"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// FormatVersion is the layout that this package writes. It is the file's user_version.
const FormatVersion = len(formats)

// applicationID, "WARM" in ASCII, tells a store from any other SQLite file.
const applicationID = 0x5741524d

// formats holds the step that leads to each format from the one before. A new store takes them all.
// SQLite stores this text as it is written. The table receipts holds the idempotency records.
var formats = [...]string{`
CREATE TABLE store (
	id          TEXT    NOT NULL,
	dimension   INTEGER NOT NULL,
	model       TEXT    NOT NULL,
	revision    TEXT    NOT NULL,
	version     INTEGER NOT NULL DEFAULT 0,
	last_number INTEGER NOT NULL DEFAULT 0,
	records     INTEGER NOT NULL DEFAULT 0,
	bytes       INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE TABLE records (
	number   INTEGER PRIMARY KEY,
	kind     INTEGER NOT NULL,
	id       BLOB    NOT NULL,
	version  INTEGER NOT NULL,
	size     INTEGER NOT NULL,
	checksum INTEGER NOT NULL,
	metadata BLOB    NOT NULL,
	text     BLOB    NOT NULL,
	UNIQUE (kind, id)
) STRICT;
CREATE INDEX records_by_version ON records (version);
-- Vectors have their own table so that reading text does not page them in.
CREATE TABLE vectors (
	number   INTEGER PRIMARY KEY,
	checksum INTEGER NOT NULL,
	vector   BLOB    NOT NULL
) STRICT;
-- Deletions hold only numbers, so that they keep nothing of what was deleted.
CREATE TABLE deletions (
	version INTEGER NOT NULL,
	number  INTEGER NOT NULL,
	PRIMARY KEY (version, number)
) STRICT, WITHOUT ROWID;
`, `
-- Records that are deleted, but whose rows are still there.
CREATE TABLE unscrubbed (number INTEGER PRIMARY KEY) STRICT;
CREATE TABLE receipts (
	key     BLOB    NOT NULL UNIQUE,
	digest  BLOB    NOT NULL,
	expires INTEGER NOT NULL, -- Unix milliseconds
	result  BLOB    NOT NULL  -- store.Result, as JSON
) STRICT;
-- The last version whose deletions may have been dropped.
ALTER TABLE store ADD forgotten INTEGER NOT NULL DEFAULT 0;
-- An estimate of the bytes that erasing has left unused inside pages.
ALTER TABLE store ADD slack INTEGER NOT NULL DEFAULT 0;
-- While the rows are being repacked, the number to go on from. Otherwise 0.
ALTER TABLE store ADD repack_from INTEGER NOT NULL DEFAULT 0;
-- Format 1 left old text in its pages, which repacking overwrites.
UPDATE store SET forgotten = max(0, version - 256), repack_from = 1;
`, `
CREATE TABLE journal (
	key      BLOB    PRIMARY KEY,
	checksum INTEGER NOT NULL,
	size     INTEGER NOT NULL, -- of the value
	number   INTEGER NOT NULL, -- of a long value's row in journal_values. Otherwise 0.
	value    BLOB    NOT NULL  -- empty if it is long
) STRICT, WITHOUT ROWID;
CREATE TABLE journal_values (number INTEGER PRIMARY KEY, value BLOB NOT NULL) STRICT;
-- Long values that are removed, but whose rows are still there.
CREATE TABLE unscrubbed_values (number INTEGER PRIMARY KEY) STRICT;
ALTER TABLE store ADD journal_entries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE store ADD journal_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE store ADD journal_long_bytes INTEGER NOT NULL DEFAULT 0;
`}

const (
	// leastUsableFormat is what an older store is upgraded to when it is opened.
	leastUsableFormat = 2
	// journalFormat waits for the journal's first entry, so that a store can be used on a volume with no room for it.
	journalFormat = 3
)

func migrate(c *connection, from, to int) error {
	for _, step := range formats[from:to] {
		if err := c.Exec(step); err != nil {
			return err
		}
	}
	return c.Exec(fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", applicationID, to))
}

// initialise writes the schema of a new store into an empty file.
func initialise(path string, space store.Space, lastNumber int64) (err error) {
	c, err := connect(path, readWrite)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	// This cannot be turned on once there are tables.
	if err := c.Exec(`PRAGMA auto_vacuum = INCREMENTAL`); err != nil {
		return err
	}
	if err := c.Write(func() error {
		if err := migrate(c, 0, FormatVersion); err != nil {
			return err
		}
		return c.Exec(`INSERT INTO store (id, dimension, model, revision, last_number) VALUES (?, ?, ?, ?, ?)`,
			rand.Text(), space.Dimension, space.Model, space.Revision, lastNumber)
	}); err != nil {
		return err
	}
	// Last, so that all of the above is in the file itself when it is renamed.
	return c.Exec(`PRAGMA journal_mode = WAL`)
}

// header is what every format says about a store.
type header struct {
	format  int
	id      string
	space   store.Space
	totals  store.Totals
	journal journalSize
	// pages is the size of the file once its log is in it, and expiry is as in storeState.
	pages, expiry int64
}

func readHeader(c *connection) (h header, err error) {
	var application int64
	err = c.Get([]any{&application, &h.format, &h.pages},
		`SELECT * FROM pragma_application_id, pragma_user_version, pragma_page_count`)
	switch {
	case err != nil:
		return h, err
	case application != applicationID || h.format < 1:
		return h, fmt.Errorf("%w: the file is not a warm-server store", record.ErrDamaged)
	case h.format > FormatVersion:
		return h, fmt.Errorf("%w: it has format version %d, but this server reads up to version %d; "+
			"run a newer warm-server", record.ErrIncompatible, h.format, FormatVersion)
	}
	columns := []any{
		&h.id, &h.space.Dimension, &h.space.Model, &h.space.Revision,
		&h.totals.Version, &h.totals.LastNumber, &h.totals.Records, &h.totals.Bytes,
	}
	err = c.Get(columns, `SELECT id, dimension, model, revision, version, last_number, records, bytes FROM store`)
	if err == nil && h.id == "" {
		err = fmt.Errorf("%w: the store has lost its header", record.ErrDamaged)
	}
	if err == nil {
		h.journal, err = readJournalSize(c)
	}
	// Format 1 has no idempotency records, and damage to them need not keep the records from being read.
	h.expiry, _ = readExpiry(c)
	return h, err
}

func recordChecksum(kind record.Kind, id, metadata, text []byte) int64 {
	return store.Checksum([]byte{byte(kind)}, id, metadata, text)
}
