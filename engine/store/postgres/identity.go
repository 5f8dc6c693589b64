package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// This file has the table warm_storage, whose one row says which schema this is, and whose.
//
// The table is outside the numbered formats, because version 0.2.0 must go on using a schema that has it. It is not a
// part of warm_format, because altering that table would hold up every replica behind the longest export.

const (
	createIdentity = `CREATE TABLE warm.warm_storage (id text NOT NULL, owner text NOT NULL, take_overs jsonb NOT NULL)`
	selectCheck    = `SELECT (SELECT max(version) FROM warm.warm_format), id, owner, pg_is_in_recovery()
		FROM warm.warm_storage`
)

// ErrTaken means that the schema has another owner. Such an error is also a record.ErrUnavailable.
var ErrTaken = errors.New("the schema has another owner")

var (
	errSchemaGone     = fmt.Errorf("%w: %w", record.ErrUnavailable, tablesGone)
	errSchemaReplaced = fmt.Errorf("%w: the schema has been made anew; bring the old one back, or restart the server",
		record.ErrUnavailable)
)

type takenError struct{ owner, advice string }

func (e takenError) Error() string { return wire.SchemaTakenPrefix + e.owner + e.advice }
func (takenError) Unwrap() []error { return []error{ErrTaken, record.ErrUnavailable} }

// checkOwner lets a server that has no name use any schema, and any server use a schema that has no owner.
func checkOwner(own, schemas string) error {
	if own != "" && schemas != "" && own != schemas {
		return takenError{owner: schemas}
	}
	return nil
}

// checkUnchanged returns a callback for the row of selectCheck.
func checkUnchanged(preparedID, own string) func(pgx.Row) error {
	return func(row pgx.Row) error {
		var format *int
		var id, owner string
		var isStandby bool
		if err := into(&format, &id, &owner, &isStandby)(row); err != nil {
			return err
		}
		switch taken := checkOwner(own, owner); {
		case isStandby: // a pooler can move its clients to one at any time
			return errStandby
		case format == nil:
			return errSchemaGone
		case *format > FormatVersion:
			return errMigrated
		case taken != nil:
			return taken
		case id != preparedID:
			return errSchemaReplaced
		}
		return nil
	}
}

// identity is the row of warm_storage.
type identity struct {
	id, owner string
	// takeOvers has the TakeOverFrom with which each owner last started, if it had one. That setting is used up.
	// Otherwise two owners that name each other would take the schema back at every restart.
	takeOvers map[string]string
}

// claimedBy returns the identity that the schema has once a server has started on it.
func (i identity) claimedBy(config Config) (identity, error) {
	if config.Owner == "" {
		return i, nil
	}
	if err := checkOwner(config.Owner, i.owner); err != nil {
		if config.TakeOverFrom != i.owner {
			return i, err
		}
		if i.takeOvers[config.Owner] == i.owner {
			return i, takenError{owner: i.owner, advice: "; this server's take-over from it has been used"}
		}
	}
	claimed := identity{id: i.id, owner: config.Owner, takeOvers: maps.Clone(i.takeOvers)}
	delete(claimed.takeOvers, config.Owner)
	if config.TakeOverFrom != "" {
		claimed.takeOvers[config.Owner] = config.TakeOverFrom
	}
	return claimed, nil
}

// readIdentity returns one with no id if the schema has none yet.
func readIdentity(ctx context.Context, t *transaction, schema schemaState) (identity, error) {
	found := identity{takeOvers: map[string]string{}}
	if schema.hasIdentity {
		t.queue(`SELECT id, owner, take_overs FROM warm.warm_storage`).
			QueryRow(into(&found.id, &found.owner, &found.takeOvers))
	}
	err := t.flush(ctx, writeTimeout)
	return found, err
}

// prepareSchema makes the schema or brings it to the present format, claims it, and returns its id.
func prepareSchema(ctx context.Context, t *transaction, config Config) (id string, err error) {
	schema, err := lockSchema(ctx, t, config.Schema)
	if err != nil {
		return "", err
	}
	found, err := readIdentity(ctx, t, schema)
	if err != nil {
		return "", err
	}
	claimed, err := found.claimedBy(config)
	if err != nil {
		return "", err
	}
	if err := migrate(ctx, t, schema); err != nil {
		return "", err
	}
	if err := prepareLastNumbers(ctx, t); err != nil {
		return "", err
	}
	if err := addStoreTable(ctx, t, "warm_touches", createTouches, schema.format == 0); err != nil {
		return "", err
	}
	if err := addStoreTable(ctx, t, "warm_journal", createJournal, schema.format == 0); err != nil {
		return "", err
	}
	if !schema.hasIdentity {
		t.queue(createIdentity)
		if err := t.flush(ctx, writeTimeout); err != nil {
			return "", err
		}
	}
	// New tables are new storage, even if the old id has outlived the old ones.
	if claimed.id == "" || schema.format == 0 {
		claimed.id = rand.Text()
	}
	if claimed.id != found.id || claimed.owner != found.owner || !maps.Equal(claimed.takeOvers, found.takeOvers) {
		t.queue(`DELETE FROM warm.warm_storage`)
		t.queue(`INSERT INTO warm.warm_storage VALUES ($1, $2, $3)`, claimed.id, claimed.owner, claimed.takeOvers)
	}
	return claimed.id, nil
}
