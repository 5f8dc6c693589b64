package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/record"
)

// FormatVersion is the layout that this package writes. The table warm_format holds it.
const FormatVersion = len(formats)

// formats holds the statements that lead to each format from the one before. A new schema takes them all.
var formats = [...][]string{{
	`CREATE TABLE warm.warm_format (version integer NOT NULL)`,
	`INSERT INTO warm.warm_format VALUES (0)`,
	// A tenant has at most one current store. Since is when the state was set, or a draft last grew.
	`CREATE TABLE warm.stores (
		key         bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		id          text        NOT NULL,
		tenant      text        NOT NULL COLLATE "C",
		state       text        NOT NULL CHECK (state IN ('draft', 'current', 'replaced', 'erased')),
		since       timestamptz NOT NULL DEFAULT now(),
		dimension   integer     NOT NULL,
		model       bytea       NOT NULL,
		revision    bytea       NOT NULL,
		version     bigint      NOT NULL DEFAULT 0,
		last_number bigint      NOT NULL DEFAULT 0,
		records     bigint      NOT NULL DEFAULT 0,
		bytes       bigint      NOT NULL DEFAULT 0)`,
	`CREATE UNIQUE INDEX stores_current ON warm.stores (tenant) WHERE state = 'current'`,
	// Commits hold only numbers, so that they keep nothing of what was deleted.
	`CREATE TABLE warm.commits (
		store   bigint      NOT NULL,
		version bigint      NOT NULL,
		token   bigint      NOT NULL,
		at      timestamptz NOT NULL DEFAULT clock_timestamp(),
		written bigint[]    NOT NULL DEFAULT '{}',
		deleted bigint[]    NOT NULL DEFAULT '{}',
		PRIMARY KEY (store, version))`,
	// A name is STORE/KIND/ID. If its index began with the store, as the primary key does, PostgreSQL
	// could pick the wrong one of the two.
	// Text is bytea since it may hold NUL. Metadata has its own checksum, so that a patch need not read the text.
	`CREATE TABLE warm.records (
		store             bigint NOT NULL,
		number            bigint NOT NULL,
		version           bigint NOT NULL,
		size              bigint NOT NULL,
		checksum          bigint NOT NULL,
		metadata_checksum bigint NOT NULL,
		name              bytea  NOT NULL UNIQUE,
		metadata          bytea  NOT NULL,
		text              bytea  NOT NULL,
		PRIMARY KEY (store, number))`,
	// Vectors do not compress, and are read fastest from the row itself.
	`CREATE TABLE warm.vectors (
		store    bigint NOT NULL,
		number   bigint NOT NULL,
		version  bigint NOT NULL,
		checksum bigint NOT NULL,
		vector   bytea  NOT NULL,
		PRIMARY KEY (store, number)) WITH (toast_tuple_target = 8160)`,
	`ALTER TABLE warm.vectors ALTER vector SET STORAGE EXTERNAL`,
	// These are the idempotency records.
	`CREATE TABLE warm.receipts (
		store   bigint      NOT NULL,
		key     bytea       NOT NULL,
		digest  bytea       NOT NULL,
		expires timestamptz NOT NULL,
		result  bytea       NOT NULL,
		PRIMARY KEY (store, key))`,
}}

// errMigrated stops a replica once a newer one has upgraded the schema. Its clients get 503, and so try another.
var errMigrated = fmt.Errorf("%w: a newer warm-server has changed the schema's format", record.ErrUnavailable)

// schemaState is what a schema has, before it is prepared.
type schemaState struct {
	exists, hasIdentity bool
	// format is 0 if it has no tables yet.
	format int
}

// lockSchema keeps other processes from preparing the schema, and inspects it. It refuses a newer format.
func lockSchema(ctx context.Context, t *transaction, name string) (schemaState, error) {
	var schema schemaState
	var hasFormat bool
	t.lock(schemaLock)
	t.queue(`SELECT true, EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'warm_format'),
		EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'warm_storage')
		FROM pg_namespace n WHERE nspname = $1`, name).QueryRow(into(&schema.exists, &hasFormat, &schema.hasIdentity))
	if err := t.flush(ctx, writeTimeout); err != nil || !hasFormat {
		return schema, err
	}
	t.queue(`SELECT version FROM warm.warm_format`).QueryRow(into(&schema.format))
	err := t.flush(ctx, writeTimeout)
	if schema.format > FormatVersion {
		err = fmt.Errorf("%w: the schema has format version %d, but this server reads up to version %d; "+
			"run a newer warm-server", record.ErrIncompatible, schema.format, FormatVersion)
	}
	return schema, err
}

// migrate makes a locked schema, or brings it to the present format.
func migrate(ctx context.Context, t *transaction, schema schemaState) error {
	if schema.format == FormatVersion {
		return nil
	}
	// CREATE SCHEMA IF NOT EXISTS would need a privilege that the schema's owner may lack.
	if !schema.exists {
		// This bypasses queue, which would rewrite a name that has "warm." in it.
		t.pending.Queue(`CREATE SCHEMA ` + pgx.Identifier{t.client.schema}.Sanitize())
		if err := t.flush(ctx, writeTimeout); err != nil {
			return err
		}
	}
	for _, statements := range formats[schema.format:] {
		// A batch is parsed before any of it runs, so each statement needs its own.
		for _, statement := range statements {
			t.queue(statement)
			if err := t.flush(ctx, writeTimeout); err != nil {
				return err
			}
		}
	}
	t.queue(`UPDATE warm.warm_format SET version = $1`, FormatVersion)
	return nil
}

// queueHasTable asks whether the schema has a table that is outside the formats. The next flush fills in the answer.
func queueHasTable(t *transaction, name string, exists *bool) {
	t.queue(`SELECT true FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE nspname = $1 AND relname = $2`, t.client.schema, name).QueryRow(into(exists))
}

// addTable adds such a table to a locked schema that lacks it.
func addTable(ctx context.Context, t *transaction, name, create string) error {
	var exists bool
	queueHasTable(t, name, &exists)
	if err := t.flush(ctx, writeTimeout); err != nil || exists {
		return err
	}
	t.queue(create)
	return t.flush(ctx, writeTimeout)
}

// addStoreTable is addTable for one whose rows belong to stores. If the table stores is new, its stores will have the
// keys of earlier ones, so this empties a table that has outlived it.
func addStoreTable(ctx context.Context, t *transaction, name, create string, areStoresNew bool) error {
	if err := addTable(ctx, t, name, create); err != nil || !areStoresNew {
		return err
	}
	t.queue(`DELETE FROM warm.` + name)
	return nil
}
