package postgres

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/store"
)

// commitID names a commit. The version alone does not, since a database that has gone back in time gives it again.
type commitID struct {
	version store.Version
	token   int64
}

// head is a store's latest commit.
type head struct {
	commitID
	records int64
	// followsCursor means that the store is still the tenant's, and still has the cursor's commit.
	followsCursor bool
}

func (h *head) check() error {
	if !h.followsCursor {
		return store.ErrStale
	}
	return nil
}

// cursor remembers the last commit that an open store's caller has been told of. Everything that the caller was told
// before led to that commit. So as long as the database has it, all that the caller knows is still true.
type cursor struct {
	client *client
	ref    storeRef
	last   atomic.Pointer[commitID]
	// lock is held to move last. Otherwise a slow scan could move it back, or onto a commit
	// that does not follow the one that another scan has just moved it to.
	lock mutex
}

func newCursor(c *client, ref storeRef, last commitID) *cursor {
	made := &cursor{client: c, ref: ref, lock: newMutex()}
	made.last.Store(&last)
	return made
}

// queueHead asks for the store's head. Once the batch is sent, the caller must check it.
func (c *cursor) queueHead(b *pgx.Batch) *head {
	const query = `SELECT true, version, records,
			(SELECT token FROM warm.commits WHERE store = $1 AND version = s.version)
		FROM warm.stores s WHERE key = $1 AND id = $2 AND state = 'current'
		AND (SELECT token FROM warm.commits WHERE store = $1 AND version = $3) = $4`
	last := c.last.Load()
	found := &head{}
	b.Queue(c.client.sql(query), c.ref.key, c.ref.id, last.version, last.token).
		QueryRow(into(&found.followsCursor, &found.version, &found.records, &found.token))
	return found
}

// advance makes the first flush of a transaction that sees one version, and moves the cursor to that version.
func (c *cursor) advance(ctx context.Context, t *transaction) (*head, error) {
	if err := c.lock.acquire(ctx); err != nil {
		return nil, err
	}
	defer c.lock.release()
	found := c.queueHead(t.pending)
	if err := t.flush(ctx, readTimeout); err != nil {
		return nil, err
	}
	if err := found.check(); err != nil {
		return nil, err
	}
	c.last.Store(&found.commitID)
	return found, nil
}
