package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
)

// pooledLifetime is short because a pooler in session mode has no other way to give a waiting client its turn.
const pooledLifetime = 15 * time.Second

// A connection is a session with the primary, or with a pooler in front of it.
type connection struct {
	*pgx.Conn
	isPooled bool
	// keepsNames means that a statement which is prepared under a name is still there in the next transaction.
	keepsNames bool
	// isUnconfirmed means that a commit has stopped waiting for the standbys. PostgreSQL reports that as a success.
	isUnconfirmed bool
	// isSpoilt means that it is open, but must not be used again.
	isSpoilt bool

	opened, expires, lastUsed time.Time
}

// dial makes a connection, and finds out what is at its other end.
func dial(ctx context.Context, s settings) (_ *connection, err error) {
	c := &connection{}
	config := s.conn.Copy()
	// This mode leaves nothing in the session, and is safe behind any pooler.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.BuildContextWatcherHandler = func(session *pgconn.PgConn) ctxwatch.Handler {
		return &canceller{session: session, conn: c}
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		c.isUnconfirmed = c.isUnconfirmed || notice.Routine == "SyncRepWaitForLSN"
	}
	config.ValidateConnect = func(ctx context.Context, session *pgconn.PgConn) error {
		// A pooler lets a client log in, and then keeps it waiting until it has a session for it.
		limited, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
		defer cancel(nil)
		defer context.AfterFunc(ctx, func() { cancel(errTimeout) })()
		err := c.inspect(limited, session, !s.forbidsNames)
		if err != nil && ctx.Err() != nil {
			return errQueued
		}
		return err
	}
	c.Conn, err = pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, explainRefusal(err, config.RuntimeParams)
	}
	c.opened, c.lastUsed = time.Now(), time.Now()
	c.expires = c.opened.Add(s.lifetime)
	if c.isPooled {
		c.expires = c.opened.Add(min(s.lifetime, pooledLifetime))
	}
	return c, nil
}

func (c *connection) inspect(ctx context.Context, session *pgconn.PgConn, mayName bool) error {
	process, err := checkPrimary(ctx, session)
	if err != nil {
		return err
	}
	// A pooler makes up the process id that it gives its client.
	c.isPooled = process != strconv.FormatUint(uint64(session.PID()), 10)
	c.keepsNames = mayName && !c.isPooled
	if mayName && c.isPooled {
		c.keepsNames, err = poolerKeepsNames(ctx, session)
	}
	return err
}

// checkPrimary returns the id of the server's process, unless the session could not write.
func checkPrimary(ctx context.Context, session *pgconn.PgConn) (process string, _ error) {
	const query = `SELECT pg_backend_pid(), pg_is_in_recovery(), current_setting('transaction_read_only')::bool`
	result := session.ExecParams(ctx, query, nil, nil, nil, nil).Read()
	switch {
	case result.Err != nil:
		return "", result.Err
	case len(result.Rows) != 1 || len(result.Rows[0]) != 3:
		return "", errors.New("the server's answer is not PostgreSQL's")
	case string(result.Rows[0][1]) == "t":
		return "", errStandby
	case string(result.Rows[0][2]) == "t":
		return "", errReadOnly
	}
	return string(result.Rows[0][0]), nil
}

// poolerKeepsNames asks whether a statement has reached the server under a name of PgBouncer's. It renames them when
// it prepares them again wherever they are needed. The statement is closed in the same round trip, so that any other
// pooler's session is left as it was.
func poolerKeepsNames(ctx context.Context, session *pgconn.PgConn) (bool, error) {
	const query = `SELECT FROM pg_prepared_statements WHERE name LIKE 'PGBOUNCER%' AND statement = current_query()`
	name := "warm_" + rand.Text()
	pipeline := session.StartPipeline(ctx)
	pipeline.SendPrepare(name, query, nil)
	pipeline.SendQueryPrepared(name, nil, nil, nil)
	pipeline.SendDeallocate(name)
	var result any
	var isRenamed bool
	err := pipeline.Sync()
	for more := err == nil; more; more = err == nil && result != nil {
		result, err = pipeline.GetResults()
		if rows, ok := result.(*pgconn.ResultReader); ok {
			isRenamed = rows.Read().CommandTag.RowsAffected() > 0
		}
	}
	if err = errors.Join(err, pipeline.Close()); session.IsClosed() {
		return false, err
	}
	return isRenamed && err == nil, nil
}

// sendBatch takes one round trip, and more for statements that the connection has not sent before.
func (c *connection) sendBatch(ctx context.Context, b *pgx.Batch) error {
	if c.keepsNames {
		for _, queued := range b.QueuedQueries {
			if _, err := c.Prepare(ctx, queued.SQL, queued.SQL); err != nil {
				return err
			}
		}
	}
	c.isUnconfirmed = false
	err := c.SendBatch(ctx, b).Close()
	if err == nil && c.isUnconfirmed {
		return errUnconfirmed
	}
	return err
}

func (c *connection) isInTransaction() bool { return c.PgConn().TxStatus() != 'I' }

func (c *connection) hasFailedTransaction() bool { return c.PgConn().TxStatus() == 'E' }

func (c *connection) isReusable() bool {
	return !c.IsClosed() && !c.isSpoilt && !c.PgConn().IsBusy() && !c.isInTransaction() && time.Now().Before(c.expires)
}

func (c *connection) close() {
	if !c.IsClosed() {
		_ = c.PgConn().Conn().SetDeadline(time.Now().Add(time.Second))
		_ = c.Close(context.Background()) // the socket is closed in any case
	}
}
