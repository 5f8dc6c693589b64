package postgres

import (
	"context"
	"errors"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

const (
	tidyInterval = time.Minute
	// keepCommits outlasts the time for which a replica keeps an idle tenant open, so it can catch up and need not reload.
	keepCommits = time.Hour
	// keepDraft is how long a draft may go without growing before its importer is taken for dead.
	keepDraft = 15 * time.Minute
)

// keepTidy is the janitor. Every replica runs one.
func (d *Database) keepTidy() {
	for {
		select {
		case <-d.running.Done():
			return
		case <-time.After(tidyInterval):
		}
		if err := d.Cleanup(d.running); err != nil && d.running.Err() == nil && !errors.Is(err, record.ErrUnavailable) {
			d.log.Error("old rows are not yet deleted", "error", err)
		}
	}
}

// Cleanup deletes old history, expired receipts, and the stores that are erased, abandoned or no longer kept.
// It runs by itself every minute.
func (d *Database) Cleanup(ctx context.Context) error {
	var key int64
	var erased []int64
	if err := d.write(ctx, func(t *transaction) error {
		// Two janitors could deadlock, and these statements do read whole tables.
		t.lockName("/janitor")
		t.queue(`SELECT set_config('enable_seqscan', 'on', true)`)
		t.queue(`UPDATE warm.stores SET state = 'erased'
			WHERE (state = 'replaced' AND since <= now() - $1::interval) OR (state = 'draft' AND since <= now() - $2::interval)`, store.KeepReplaced, keepDraft)
		t.queue(`DELETE FROM warm.commits c USING warm.stores s
			WHERE c.store = s.key AND s.state <> 'erased' AND c.version < s.version - $1 AND c.at < now() - $2::interval`, store.KeptVersions, keepCommits)
		t.queue(`DELETE FROM warm.receipts r USING warm.stores s WHERE r.store = s.key AND s.state <> 'erased' AND expires <= $1`, time.Now())
		t.queue(`SELECT key FROM warm.stores WHERE state = 'erased'`).Query(each([]any{&key}, func() { erased = append(erased, key) }))
		return nil
	}); err != nil {
		return err
	}
	return d.sweep(ctx, erased)
}

// sweep deletes the rows of erased stores.
func (d *Database) sweep(ctx context.Context, keys []int64) (err error) {
	for _, key := range keys {
		for last := int64(0); last >= 0 && err == nil; {
			last, err = d.sweepStep(ctx, key, last)
		}
	}
	return err
}

// sweepStep deletes some of the records that follow a number, and returns the last of theirs. With none
// left it deletes the store itself, and returns -1.
func (d *Database) sweepStep(ctx context.Context, key, after int64) (last int64, err error) {
	const stepRows = 2000
	last = -1
	err = d.write(ctx, func(t *transaction) error {
		var isErased bool
		// After a failover, the key may be that of a store in use.
		t.queue(`SELECT true FROM warm.stores WHERE key = $1 AND state = 'erased' FOR UPDATE`, key).QueryRow(into(&isErased))
		t.queue(`SELECT number FROM warm.records WHERE store = $1 AND number > $2 ORDER BY number OFFSET $3 LIMIT 1`, key, after, stepRows).QueryRow(into(&last))
		if err := t.flush(ctx, lockTimeout); err != nil || !isErased {
			last = -1
			return err
		} else if last >= 0 {
			t.queue(`DELETE FROM warm.records WHERE store = $1 AND number > $2 AND number <= $3`, key, after, last)
			t.queue(`DELETE FROM warm.vectors WHERE store = $1 AND number > $2 AND number <= $3`, key, after, last)
			return nil
		}
		for _, table := range []string{"records", "vectors", "commits", "receipts"} {
			t.queue(`DELETE FROM warm.`+table+` WHERE store = $1`, key)
		}
		t.queue(`DELETE FROM warm.stores WHERE key = $1`, key)
		return nil
	})
	return last, err
}
