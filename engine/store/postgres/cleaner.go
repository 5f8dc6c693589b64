package postgres

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	cleanupInterval = time.Minute
	// keepCommits is longer than a replica keeps an idle tenant open, so it can catch up and need not reload.
	keepCommits = time.Hour
	// keepDraft is how long a draft may go without growing before it counts as abandoned.
	keepDraft = 15 * time.Minute
	// rowsPerStep keeps each transaction short while a large store is deleted.
	rowsPerStep = 2000
)

// cleaner deletes the rows that are no longer needed. Every replica runs one.
//
// A store goes in two stages. Setting its state to erased takes effect at once. Its rows are then deleted in steps,
// and if that is interrupted, any replica's next cleanup finishes it.
type cleaner struct{ client *client }

// keepCleaning runs until ctx ends.
func (c cleaner) keepCleaning(ctx context.Context, log *slog.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(cleanupInterval):
		}
		// The client has already logged an outage.
		if err := c.clean(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, record.ErrUnavailable) {
			log.Error("old rows are not yet deleted", "error", err)
		}
	}
}

// clean tends the journals first, as those that are behind need the old commits.
func (c cleaner) clean(ctx context.Context) error {
	err := c.tendJournals(ctx)
	return errors.Join(err, c.deleteOld(ctx))
}

// tendJournals finishes what version 0.2.0 has begun: it deletes the journals of the stores that are gone, and has
// the others catch up.
func (c cleaner) tendJournals(ctx context.Context) error {
	// This reads only the first row of each journal, which is its mark. That begins with its version.
	const query = `WITH RECURSIVE marks AS (
			(SELECT store, key, value FROM warm.warm_journal ORDER BY store, key LIMIT 1)
			UNION ALL SELECT next.* FROM marks, LATERAL (SELECT store, key, value FROM warm.warm_journal
				WHERE store > marks.store ORDER BY store, key LIMIT 1) next)
		SELECT store, s.key IS NULL FROM marks LEFT JOIN warm.stores s ON s.key = store
		WHERE s.key IS NULL OR (marks.key = '' AND substr(value, 1, 8) <> int8send(version))`
	var key int64
	var isGone bool
	due := map[int64]bool{}
	var b pgx.Batch
	b.Queue(forceIndexScans)
	b.Queue(c.client.sql(query)).Query(each([]any{&key, &isGone}, func() { due[key] = isGone }))
	failures := []error{c.client.query(ctx, &b)}
	for key, isGone := range due {
		if isGone {
			failures = append(failures, deleteJournal(ctx, c.client, key))
		} else {
			failures = append(failures, catchUpInSteps(ctx, c.client, key))
		}
	}
	return errors.Join(failures...)
}

func (c cleaner) deleteOld(ctx context.Context) error {
	var key int64
	var erased []int64
	err := c.client.write(ctx, func(t *transaction) error {
		// Without the lock, the cleaners of two replicas could deadlock.
		t.lock(cleanupLock)
		// Unlike all others, these statements are meant to read whole tables.
		t.queue(`SELECT set_config('enable_seqscan', 'on', true)`)
		t.queue(`UPDATE warm.stores SET state = 'erased'
			WHERE (state = 'replaced' AND since <= now() - $1::interval)
			OR (state = 'draft' AND since <= now() - $2::interval)`, store.KeepReplaced, keepDraft)
		t.queue(`DELETE FROM warm.commits c USING warm.stores s WHERE c.store = s.key AND s.state <> 'erased'
			AND c.version < s.version - $1 AND c.at < now() - $2::interval`, store.KeptVersions, keepCommits)
		t.queue(`DELETE FROM warm.receipts r USING warm.stores s WHERE r.store = s.key AND s.state <> 'erased'
			AND expires <= $1`, time.Now())
		t.queue(deleteOrphanedTouches)
		t.queue(`SELECT key FROM warm.stores WHERE state = 'erased'`).
			Query(each([]any{&key}, func() { erased = append(erased, key) }))
		return nil
	})
	if err != nil {
		return err
	}
	return c.deleteStores(ctx, erased)
}

// erase erases those of a tenant's stores that meet a condition, in which $1 is the tenant and args follow.
// It returns store.ErrNotExist if there are none.
func (c cleaner) erase(ctx context.Context, tenant, condition string, args ...any) error {
	var key int64
	var erased []int64
	args = append([]any{tenant}, args...)
	err := withTenantLock(ctx, c.client, tenant, func(t *transaction, _ storeRow) error {
		t.queue(`UPDATE warm.stores SET state = 'erased' WHERE `+condition+` RETURNING key`, args...).
			Query(each([]any{&key}, func() { erased = append(erased, key) }))
		return nil
	})
	if err != nil {
		return err
	}
	if len(erased) == 0 {
		return store.ErrNotExist
	}
	return c.deleteStores(ctx, erased)
}

// eraseTenant erases all of a tenant's stores, drafts included, and finishes any erasure that was interrupted.
// Unless id is empty, that must be the id of its current store.
func (c cleaner) eraseTenant(ctx context.Context, tenant, id string) error {
	var key int64
	var erased []int64
	err := withTenantLock(ctx, c.client, tenant, func(t *transaction, current storeRow) error {
		isMeant := id == "" || id == current.id
		if !isMeant && current.exists() {
			return record.ErrStoreChanged
		}
		if current.exists() {
			queueKeepLastNumber(t, tenant, current.totals.LastNumber)
		}
		t.queue(`UPDATE warm.stores SET state = 'erased' WHERE tenant = $1 AND ($2 OR state = 'erased') RETURNING key`,
			tenant, isMeant).Query(each([]any{&key}, func() { erased = append(erased, key) }))
		// This is sent before the commit, which does not give up when the request ends.
		return t.flush(ctx, lockTimeout)
	})
	if err != nil {
		return err
	}
	if len(erased) == 0 {
		return store.ErrNotExist
	}
	// The tenant is no longer listed, so its caller may stop every replica without asking again.
	return c.deleteStores(context.WithoutCancel(ctx), erased)
}

// deleteStores deletes all rows of erased stores.
func (c cleaner) deleteStores(ctx context.Context, keys []int64) error {
	for _, key := range keys {
		if err := deleteJournal(ctx, c.client, key); err != nil {
			return err
		}
		var last int64
		for more := true; more; {
			err := c.client.write(ctx, func(t *transaction) (err error) {
				last, more, err = deleteStep(ctx, t, key, last)
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// deleteStep deletes some of an erased store's records after a number, and returns the last of their numbers.
// If few are left, it deletes the whole store, and more is false.
func deleteStep(ctx context.Context, t *transaction, key, after int64) (last int64, more bool, err error) {
	var isErased, hasTouches bool
	// A process that only erases may find a schema as version 0.2.0 left it.
	queueHasTable(t, "warm_touches", &hasTouches)
	// After a failover, the key may be that of a store in use.
	t.queue(`SELECT true FROM warm.stores WHERE key = $1 AND state = 'erased' FOR UPDATE`, key).
		QueryRow(into(&isErased))
	t.queue(`SELECT number, true FROM warm.records WHERE store = $1 AND number > $2 ORDER BY number OFFSET $3 LIMIT 1`,
		key, after, rowsPerStep).QueryRow(into(&last, &more))
	if err := t.flush(ctx, lockTimeout); err != nil || !isErased {
		return 0, false, err
	}
	if more {
		t.queue(`DELETE FROM warm.records WHERE store = $1 AND number > $2 AND number <= $3`, key, after, last)
		t.queue(`DELETE FROM warm.vectors WHERE store = $1 AND number > $2 AND number <= $3`, key, after, last)
		return last, true, nil
	}
	for _, table := range []string{"records", "vectors", "commits", "receipts"} {
		t.queue(`DELETE FROM warm.`+table+` WHERE store = $1`, key)
	}
	if hasTouches {
		t.queue(`DELETE FROM warm.warm_touches WHERE store = $1`, key)
	}
	t.queue(`DELETE FROM warm.stores WHERE key = $1`, key)
	return 0, false, nil
}
