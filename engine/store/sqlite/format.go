package sqlite

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// FormatVersion is the layout that this package writes. It is the file's user_version.
const FormatVersion = 1

// applicationID, "WARM" in ASCII, tells a store from any other SQLite file.
const applicationID = 0x5741524d

// Vectors have their own table so that reading text does not page them in.
// Deletions hold only numbers, so that they keep nothing of what was deleted.
// auto_vacuum cannot be turned on later without rewriting the file.
const schema = `
PRAGMA auto_vacuum = INCREMENTAL;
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
CREATE TABLE vectors (
	number   INTEGER PRIMARY KEY,
	checksum INTEGER NOT NULL,
	vector   BLOB    NOT NULL
) STRICT;
CREATE TABLE deletions (
	version INTEGER NOT NULL,
	number  INTEGER NOT NULL,
	PRIMARY KEY (version, number)
) STRICT, WITHOUT ROWID;
`

func initialise(ctx context.Context, path string, space store.Space) (err error) {
	db, err := connect(path, "rw")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	stamp := fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d;", applicationID, FormatVersion)
	if _, err := db.ExecContext(ctx, schema+stamp); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, `INSERT INTO store (id, dimension, model, revision) VALUES (?, ?, ?, ?)`,
		rand.Text(), space.Dimension, space.Model, space.Revision); err != nil {
		return err
	}
	// Last, so that all of the above is in the file itself when it is renamed.
	_, err = db.ExecContext(ctx, `PRAGMA journal_mode = WAL`)
	return err
}

// identify checks, without writing, that db is a store for space, and returns its id.
func identify(ctx context.Context, db *sql.DB, space store.Space) (string, error) {
	var application, format int64
	err := db.QueryRowContext(ctx, `SELECT * FROM pragma_application_id, pragma_user_version`).Scan(&application, &format)
	switch {
	case err != nil:
		return "", err
	case application != applicationID:
		return "", fmt.Errorf("%w: the file is not a warm-server store", record.ErrDamaged)
	case format != FormatVersion:
		return "", fmt.Errorf("%w: it has format version %d, but this server reads version %d; run a newer warm-server",
			record.ErrIncompatible, format, FormatVersion)
	}
	var id string
	var stored store.Space
	if err := db.QueryRowContext(ctx, `SELECT id, dimension, model, revision FROM store`).
		Scan(&id, &stored.Dimension, &stored.Model, &stored.Revision); err != nil {
		return "", err
	}
	if stored != space {
		return "", fmt.Errorf("%w: it was made for %s, but this server runs with %s", record.ErrIncompatible, stored, space)
	}
	return id, nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is the CRC-32C of parts, one after another. SQLite checks the structure of
// its pages, but not what they hold.
func checksum(parts ...[]byte) int64 {
	var sum uint32
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return int64(sum)
}

func encodeVector(vector []float32) []byte {
	data := make([]byte, 0, 4*len(vector))
	for _, x := range vector {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	return data
}

func decodeVector(data []byte) []float32 {
	if len(data) == 0 {
		return nil
	}
	vector := make([]float32, len(data)/4)
	for i := range vector {
		vector[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return vector
}
