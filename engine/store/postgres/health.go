package postgres

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/fair"
)

// This file finds out whether a write would succeed, and how many connections are left. It writes nothing, and waits
// for no tenant's lock.

// writtenTables are those that a write needs. A touch may be lost, so its table is not among them.
var writtenTables = []string{"stores", "commits", "records", "vectors", "receipts", "warm_last_numbers", "warm_journal"}

const selectWritable = `SELECT current_setting('transaction_read_only')::bool, count(*),
		count(*) FILTER (WHERE has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'INSERT')
			AND has_table_privilege(c.oid, 'DELETE') AND (has_table_privilege(c.oid, 'UPDATE') OR relname = 'commits')),
		current_setting('synchronous_standby_names')
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = ANY ($2)`

// selectRoom compares each limit with the sessions that count against it. Any role can see these columns.
const selectRoom = `WITH sessions AS (SELECT usename = session_user AS of_role, datname = current_database() AS here,
			application_name = current_setting('application_name') AS ours
		FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL),
	limits (scope, most) AS (
		SELECT 'role', rolconnlimit FROM pg_roles WHERE rolname = session_user AND NOT rolsuper
		UNION ALL SELECT 'database', datconnlimit FROM pg_database
			WHERE datname = current_database() AND NOT current_setting('is_superuser')::bool
		UNION ALL SELECT 'server', current_setting('max_connections')::int
			- current_setting('superuser_reserved_connections')::int
			- coalesce(current_setting('reserved_connections', true)::int, 0))
	SELECT min(most - used), bool_or(replicas >= most AND replicas > 1)
	FROM limits, LATERAL (SELECT count(*) AS used, count(*) FILTER (WHERE ours) AS replicas FROM sessions
		WHERE CASE scope WHEN 'role' THEN of_role WHEN 'database' THEN here ELSE true END) counted
	WHERE most >= 0`

// room is what is left under the lowest limit on connections.
type room struct {
	spare int
	// isCrowded means that this server and its replicas hold every connection. None is given up to other programs,
	// which might not give it back.
	isCrowded bool
}

// check returns an error that names the cause if writes would fail, and record.ErrBusy if it cannot tell.
// It also fits the pool to the database's limits. Calls must not overlap.
func (c *client) check(ctx context.Context, timeout time.Duration) error {
	// With a name of its own, it waits behind neither a tenant's requests nor the operator's.
	ctx = fair.WithTenant(ctx, "/check")
	conn, err := c.acquire(ctx, readLane, timeout)
	hasScans := c.pool.shares.scansHeld() > 0
	if errors.Is(err, errPoolBusy) && !hasScans {
		// The only connection may be in a commit that waits for a lost standby. A scan is allowed one more.
		conn, err = c.acquire(ctx, scanLane, timeout)
	}
	if err != nil {
		return err
	}
	defer conn.Release()
	standbyNames, err := c.checkWritable(ctx, conn, timeout)
	if errors.Is(err, errTimeout) && conn.isPooled && hasScans {
		return errPoolBusy // the scans may have all of the pooler's connections
	}
	if err == nil && standbyNames != "" {
		err = c.checkStandbys(ctx, conn, standbyNames)
	}
	c.pool.adapt(conn.connection, c.survey(ctx, conn))
	if err == nil {
		c.lastOutage.Store(nil)
	}
	return err
}

func (c *client) checkWritable(ctx context.Context, conn lease, timeout time.Duration) (standbyNames string, _ error) {
	var isReadOnly bool
	var present, granted int
	var b pgx.Batch
	c.queueCheck(&b)
	b.Queue(selectWritable, c.schema, writtenTables).QueryRow(into(&isReadOnly, &present, &granted, &standbyNames))
	if err := c.send(ctx, conn, &b, timeout); err != nil {
		return "", err
	}
	var cause error
	switch {
	case isReadOnly:
		cause = errReadOnly
	case present < len(writtenTables):
		cause = outageError("some of the schema's tables are gone")
	case granted < present:
		cause = outageError("the user lacks a privilege on the schema's tables; grant it all of them")
	}
	return standbyNames, c.handleError(ctx, conn.connection, cause)
}

func (c *client) checkStandbys(ctx context.Context, conn lease, setting string) error {
	var connected []string
	var b pgx.Batch
	b.Queue(`SELECT array_agg(application_name) FROM pg_stat_replication`).QueryRow(into(&connected))
	if !c.peek(ctx, conn, &b) || hasEnoughStandbys(setting, connected) {
		return nil
	}
	const tooFew outageError = "too few of its synchronous standbys are connected, so writes would wait"
	return c.handleError(ctx, nil, tooFew)
}

// survey returns nil if it cannot tell. Behind a pooler, the sessions that it would count are the pooler's.
func (c *client) survey(ctx context.Context, conn lease) *room {
	var found room
	var b pgx.Batch
	b.Queue(selectRoom).QueryRow(into(&found.spare, &found.isCrowded))
	if conn.isPooled || !c.peek(ctx, conn, &b) {
		return nil
	}
	return &found
}

// peek reads the server's statistics, and reports whether it could. A server that hides them is asked only once.
func (c *client) peek(ctx context.Context, conn lease, b *pgx.Batch) bool {
	if c.hidesStatistics.Load() || conn.IsClosed() {
		return false
	}
	err := c.send(ctx, conn, b, readTimeout)
	if errors.Is(err, errNoPrivilege) {
		c.hidesStatistics.Store(true)
	}
	return err == nil
}

var (
	standbyQuorum = regexp.MustCompile(`(?is)^\s*(?:any|first)?\s*(\d+)\s*\((.*)\)\s*$`)
	standbyName   = regexp.MustCompile(`"((?:""|[^"])*)"|([^\s,]+)`)
)

// hasEnoughStandbys compares synchronous_standby_names with the names of the standbys that are connected.
// An ordinary role cannot see which of them PostgreSQL counts.
func hasEnoughStandbys(setting string, connected []string) bool {
	missing := 1
	if parts := standbyQuorum.FindStringSubmatch(setting); parts != nil {
		missing, _ = strconv.Atoi(parts[1])
		setting = parts[2]
	}
	listed := standbyName.FindAllStringSubmatch(setting, -1)
	for _, standby := range connected {
		if slices.ContainsFunc(listed, func(parts []string) bool {
			name := strings.ReplaceAll(parts[1], `""`, `"`) + parts[2]
			return name == "*" || strings.EqualFold(name, standby)
		}) {
			missing--
		}
	}
	return missing <= 0 || len(listed) == 0
}
