package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"crewmemory.dev/warm-operator/engine/record"
)

// The SQLSTATEs that this package acts on.
const (
	uniqueViolation  = "23505"
	duplicateTable   = "42P07"
	diskFull         = "53100"
	lockNotAvailable = "55P03"
	dataCorrupted    = "XX001"
	indexCorrupted   = "XX002"
)

// An outageError says why the database is unavailable. It is shown to tenants, and at /readyz, so it names no host,
// user or table.
type outageError string

func (e outageError) Error() string { return string(e) }

const (
	errTimeout     outageError = "it did not answer in time"
	errStandby     outageError = "it is a standby, and not the primary"
	errReadOnly    outageError = "it is read-only; if it no longer is, have its pooler reconnect"
	errFull        outageError = "it has no connections to spare"
	errQueued      outageError = "its pooler has no connections to spare, or cannot reach it"
	errUnconfirmed outageError = "its standbys have not confirmed a commit"
	errNoPrivilege outageError = "the user lacks a privilege; it must own the schema, or have CREATE on the database"
	errLogin       outageError = "it refused the user or the password"
	errNoDatabase  outageError = "it has no database of that name"
	errNoStatement outageError = "its session has lost a prepared statement; add pgbouncer=true to the URL"
	tablesGone     outageError = "the schema's tables are gone"
)

var (
	errPoolBusy = fmt.Errorf("%w: its connections to the database are all in use; try again", record.ErrBusy)
	errLockHeld = fmt.Errorf("%w: another transaction in the database holds a lock; try again", record.ErrBusy)
)

// serverError returns the server's error if it has this SQLSTATE, and otherwise nil.
func serverError(err error, code string) *pgconn.PgError {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == code {
		return refusal
	}
	return nil
}

// classify sorts an error of pgx into the engine's classes. If the database is unavailable, it also returns why.
func classify(err error) (outage outageError, classified error) {
	if _, ok := errors.AsType[pgx.ScanArgError](err); ok {
		return "", fmt.Errorf("%w: a column has the wrong type", record.ErrDamaged)
	}
	outage, isNamed := errors.AsType[outageError](err)
	refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
	_, isConnecting := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case isNamed:
	case !isRefusal:
		outage = networkCause(err)
	case isConnecting:
		outage = cmp.Or(serverCause(refusal), outageError("it refused the session, with SQLSTATE "+refusal.Code))
	case refusal.Code == diskFull:
		return "", fmt.Errorf("%w: nothing was written; grow the database's volume", record.ErrDiskFull)
	case refusal.Code == dataCorrupted || refusal.Code == indexCorrupted:
		return "", fmt.Errorf("%w: the database reports corrupt data", record.ErrDamaged)
	case refusal.Code == lockNotAvailable:
		return "", errLockHeld
	default:
		outage = serverCause(refusal)
	}
	if outage == "" {
		return "", err
	}
	return outage, fmt.Errorf("%w: %w", record.ErrUnavailable, outage)
}

// spoilsSession reports whether a connection that is still open would go on failing, where a new one might not.
func spoilsSession(err error) bool {
	const changedResultType = "0A000"
	outage, _ := classify(err)
	return outage == errStandby || outage == errReadOnly || outage == errNoStatement ||
		serverError(err, changedResultType) != nil
}

// serverCauses is by SQLSTATE, or by its class.
var serverCauses = map[string]outageError{
	"08":    "the connection failed",
	"25006": errReadOnly,
	"25P02": "an earlier statement of the transaction failed",
	"25P03": "it ended a transaction that had stalled",
	"25P04": "it ended a transaction that took too long",
	"26000": errNoStatement,
	"28":    errLogin,
	"3D":    errNoDatabase,
	"3F":    tablesGone,
	"40":    "it ended a transaction that was in another's way",
	"42501": errNoPrivilege,
	"42P01": tablesGone,
	"42P05": errNoStatement,
	"53":    "it is out of resources",
	"53300": errFull,
	"57":    "it is starting or stopping, or has ended the session",
	"57014": "it cancelled a statement",
	"58":    "it has met a fault of its disk or system",
}

// poolerCauses is by message, since PgBouncer gives all its errors one SQLSTATE.
var poolerCauses = []struct {
	message *regexp.Regexp
	cause   outageError
}{
	{fullMessage, errFull},
	{regexp.MustCompile(`authentication failed|no such user`), errLogin},
	{regexp.MustCompile(`no such database|database ".*" does not exist`), errNoDatabase},
	{regexp.MustCompile(`statement pooling`), "its pooler is in statement mode; use transaction or session mode"},
	{regexp.MustCompile(`query_wait_timeout`), errQueued},
	{regexp.MustCompile(`server login|server conn|connect to server`), "its pooler cannot reach it"},
}

var fullMessage = regexp.MustCompile(
	`SQLSTATE 53300|no more connections allowed|client connections exceeded|too many (connections|clients)`)

// isFull reports whether a dial has met a limit on connections, at any of its hosts.
func isFull(err error) bool { return errors.Is(err, errQueued) || fullMessage.MatchString(err.Error()) }

func serverCause(refusal *pgconn.PgError) outageError {
	const protocolViolation = "08P01"
	for _, known := range poolerCauses {
		if refusal.Code == protocolViolation && known.message.MatchString(refusal.Message) {
			return known.cause
		}
	}
	if cause, found := serverCauses[refusal.Code]; found || len(refusal.Code) < 2 {
		return cause
	}
	return serverCauses[refusal.Code[:2]]
}

// refusedSetting finds the name in an error of PostgreSQL's or of PgBouncer's.
var refusedSetting = regexp.MustCompile(`(?:parameter in options:|parameter:|parameter) "?([\w.-]+)`)

// explainRefusal adds to a dial's error which of the URL's settings the server has refused, if that is the cause.
func explainRefusal(err error, parameters map[string]string) error {
	refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
	if !isRefusal {
		return err
	}
	var name string
	if parts := refusedSetting.FindStringSubmatch(refusal.Message); parts != nil {
		name = parts[1]
	} else if parameters["options"] != "" && refusal.Code == "42601" {
		name = "options"
	} else {
		return err
	}
	cause := fmt.Sprintf("it does not take the URL's option %.63s, or its value; correct or remove it", name)
	if strings.Contains(refusal.Message, "unsupported startup parameter") {
		cause = fmt.Sprintf("its pooler does not take the URL's option %.63s; "+
			"correct or remove it, or set it on the role", name)
	}
	return errors.Join(outageError(cause), err)
}

func networkCause(err error) outageError {
	_, isUnnamed := errors.AsType[*net.DNSError](err)
	untrusted := certificateCause(err)
	switch text := err.Error(); {
	case isUnnamed:
		return "its host name does not resolve"
	case untrusted != "":
		return untrusted
	case errors.Is(err, syscall.ECONNREFUSED):
		return "it refused the connection"
	case strings.Contains(text, "tls: protocol version"):
		return "it offers no version of TLS from ssl_min_protocol_version to ssl_max_protocol_version"
	case strings.Contains(text, "channel binding") || strings.Contains(text, "channel_binding"):
		return "it does not offer what channel_binding requires"
	case strings.Contains(text, "require_auth"):
		return "it asks for a way to log in that require_auth forbids"
	case strings.Contains(text, "refused TLS"):
		return "it does not offer TLS"
	case errors.Is(err, context.DeadlineExceeded) || pgconn.Timeout(err):
		return errTimeout
	}
	return "the connection failed"
}
