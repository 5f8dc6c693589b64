package postgres

import (
	"context"
	"iter"
	"strconv"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/store"
)

// This file has the table warm_touches. Like warm_storage, it is outside the numbered formats.
//
// A row holds frames, from the store.TouchPosition (position, start). A frame is added to its store's last row until
// that is full. With a row for each frame, a store's rows would lie on as many pages, and deleting one would cost
// a whole page in the database's log.
//
// The table has no foreign key, since checking that would wait for the store's lock. The cleaner deletes the rows of
// a store that version 0.2.0 has erased.

const (
	// The free half of each page lets a row grow there, with no change to the index.
	createTouches = `CREATE TABLE warm.warm_touches (
		store    bigint NOT NULL,
		position bigint NOT NULL,
		start    bigint NOT NULL,
		frames   bytea  NOT NULL,
		PRIMARY KEY (store, position, start)) WITH (fillfactor = 50)`
	deleteOrphanedTouches = `DELETE FROM warm.warm_touches t
		WHERE NOT EXISTS (SELECT FROM warm.stores WHERE key = t.store)`
	fromLastTouches = `FROM warm.warm_touches WHERE store = $1 ORDER BY position DESC, start DESC LIMIT 1`

	// touchRowBytes is below the size at which PostgreSQL compresses a row, or moves it out of its page.
	touchRowBytes = 1800
)

// touchLog implements store.TouchLog.
type touchLog struct {
	reader *reader
	// appending keeps a tenant's touches to one connection.
	appending mutex
}

// lock names an advisory lock of this store's.
func (l *touchLog) lock(purpose string) advisoryLock {
	return advisoryLock("/" + purpose + "/" + strconv.FormatInt(l.reader.storeKey, 10))
}

// Append takes one round trip, so no replica can freeze while it has the lock. It waits for nothing but other
// appends, so it is in the lane for reads.
//
// The lock makes frames visible in order. A new row's position comes from the clock, because a crash of the database
// can lose the last rows, and a replica that has read those would skip others that had their positions.
func (l *touchLog) Append(ctx context.Context, frame []byte) error {
	const insert = `INSERT INTO warm.warm_touches AS t VALUES ($1, coalesce(
			(SELECT position FROM (SELECT * ` + fromLastTouches + `) last
				WHERE octet_length(frames) + octet_length($3::bytea) <= $4),
			greatest((SELECT position + 1 ` + fromLastTouches + `),
				(extract(epoch FROM clock_timestamp()) * 1e6)::bigint)), $2, $3)
		ON CONFLICT (store, position, start) DO UPDATE SET frames = t.frames || excluded.frames`
	if err := l.appending.acquire(ctx); err != nil {
		return err
	}
	defer l.appending.release()
	// This client has no lender, since the connection of a write lock is in another transaction.
	c := &client{schemaAccess: l.reader.client.schemaAccess}
	t, err := c.begin(ctx, readLane,
		`BEGIN ISOLATION LEVEL READ COMMITTED`, forceIndexScans, `SET LOCAL synchronous_commit = off`)
	if err != nil {
		return err
	}
	defer t.end()
	t.lock(l.lock("append"))
	t.queue(insert, l.reader.storeKey, int64(store.AppendedOffset), frame, touchRowBytes)
	t.queue(`COMMIT`)
	return t.flush(ctx, readTimeout)
}

func (l *touchLog) Read(ctx context.Context, after store.TouchPosition) (store.TouchPage, error) {
	var page *store.TouchPage
	r := l.reader
	version, err := r.read(ctx, func(b *pgx.Batch) { page = queueTouchPage(r.client, b, r.storeKey, after) })
	page.Version = version
	return *page, err
}

// queueTouchPage asks for a page, which is filled in when the batch is sent.
func queueTouchPage(c *client, b *pgx.Batch, storeKey int64, after store.TouchPosition) *store.TouchPage {
	// The first comparison lets the index find the row that the position is in.
	const query = `SELECT position, stop, frames,
			(SELECT position ` + fromLastTouches + `) AS last_position,
			(SELECT start + octet_length(frames) ` + fromLastTouches + `) AS last_stop
		FROM (SELECT *, sum(bytes) OVER (ORDER BY position, start ROWS UNBOUNDED PRECEDING) AS total FROM
			(SELECT position, start, start + octet_length(frames) AS stop, octet_length(frames) AS bytes,
				CASE WHEN position = $2 AND start < $3 THEN substr(frames, ($3 - start + 1)::int)
					ELSE frames END AS frames
			FROM warm.warm_touches WHERE store = $1 AND (position, start) > ($2::bigint, $3::bigint - $4::bigint)
			AND (position, start + octet_length(frames)) > ($2, $3) ORDER BY position, start LIMIT 32) next) page
		WHERE total <= $5 ORDER BY position, start`
	page := &store.TouchPage{Next: after, End: after}
	var frames []byte
	columns := []any{&page.Next.At, &page.Next.Offset, &frames, &page.End.At, &page.End.Offset}
	b.Queue(c.sql(query), storeKey, after.At, after.Offset, int64(store.MaxFrameBytes), int64(store.TouchPageBytes)).
		Query(each(columns, func() { page.Chunks = append(page.Chunks, frames) }))
	return page
}

// Compact keeps the row that the position is in, as frames may still be added to it. So it holds up no Append.
func (l *touchLog) Compact(ctx context.Context, through store.TouchPosition, frames iter.Seq[[]byte]) error {
	storeKey := l.reader.storeKey
	return l.reader.client.write(ctx, func(t *transaction) error {
		// Another replica may have compacted the log as far, or further.
		var isWanted bool
		t.lock(l.lock("compact"))
		t.queue(`SELECT start = $3 FROM warm.warm_touches WHERE store = $1 AND position = $2 ORDER BY start LIMIT 1`,
			storeKey, through.At, int64(store.AppendedOffset)).QueryRow(into(&isWanted))
		if err := t.flush(ctx, lockTimeout); err != nil || !isWanted {
			return err
		}
		t.queue(`DELETE FROM warm.warm_touches WHERE store = $1 AND position < $2`, storeKey, through.At)
		var start int64
		for frame := range frames {
			t.queue(`INSERT INTO warm.warm_touches VALUES ($1, $2, $3, $4)`, storeKey, through.At, start, frame)
			start += int64(len(frame))
			if t.pending.Len()*store.MaxFrameBytes < bytesAtOnce {
				continue
			}
			if err := t.flush(ctx, writeTimeout); err != nil {
				return err
			}
		}
		return nil
	})
}
