package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"crewmemory.dev/warm-operator/engine/record"
)

// The SQLSTATEs that this package acts on.
const (
	uniqueViolation = "23505"
	duplicateTable  = "42P07"
	diskFull        = "53100"
	dataCorrupted   = "XX001"
	indexCorrupted  = "XX002"
)

// serverError returns the server's error if it has this SQLSTATE, and otherwise nil.
func serverError(err error, code string) *pgconn.PgError {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == code {
		return refusal
	}
	return nil
}

// classify sorts an error of pgx into the engine's classes. If the database is unavailable, it also returns why.
// Both are shown to tenants, and at /readyz, so they name no host, user or table.
func classify(err error) (outage string, classified error) {
	if _, ok := errors.AsType[pgx.ScanArgError](err); ok {
		return "", fmt.Errorf("%w: a column has the wrong type", record.ErrDamaged)
	}
	refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
	_, isConnecting := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case !isRefusal:
		outage = networkCause(err)
	case isConnecting:
		outage = cmp.Or(serverCause(refusal.Code), "it refused the session, with SQLSTATE "+refusal.Code)
	case refusal.Code == diskFull:
		return "", fmt.Errorf("%w: nothing was written; grow the database's volume", record.ErrDiskFull)
	case refusal.Code == dataCorrupted || refusal.Code == indexCorrupted:
		return "", fmt.Errorf("%w: the database reports corrupt data", record.ErrDamaged)
	default:
		outage = serverCause(refusal.Code)
	}
	switch outage {
	case "":
		return "", err
	case tablesGone:
		return outage, errSchemaGone
	}
	return outage, fmt.Errorf("%w: %s", record.ErrUnavailable, outage)
}

const tablesGone = "the schema's tables are gone"

// serverCauses is by SQLSTATE, or by its class.
var serverCauses = map[string]string{
	"08":    "the connection failed",
	"25006": "it is read-only",
	"25P03": "it ended a transaction that had stalled",
	"25P04": "it ended a transaction that took too long",
	"28":    "it refused the user or the password",
	"3D":    "it has no database of that name",
	"3F":    tablesGone,
	"40":    "it ended a transaction that was in another's way",
	"42501": "the user lacks a privilege; it must own the schema, or have CREATE on the database",
	"42P01": tablesGone,
	"53":    "it is out of resources",
	"53300": "it has no connections to spare",
	"55P03": "a lock was not granted in time",
	"57":    "it is starting or stopping, or has ended the session",
	"58":    "it has met a fault of its disk or system",
}

func serverCause(code string) string {
	if cause, found := serverCauses[code]; found || len(code) < 2 {
		return cause
	}
	return serverCauses[code[:2]]
}

func networkCause(err error) string {
	_, isUnnamed := errors.AsType[*net.DNSError](err)
	untrusted := certificateCause(err)
	switch {
	case isUnnamed:
		return "its host name does not resolve"
	case untrusted != "":
		return untrusted
	case strings.Contains(err.Error(), "read only connection"):
		return "it is a standby, and not the primary"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "it refused the connection"
	case strings.Contains(err.Error(), "refused TLS"):
		return "it does not offer TLS"
	case errors.Is(err, context.DeadlineExceeded) || pgconn.Timeout(err):
		return "it did not answer in time"
	}
	return "the connection failed"
}
