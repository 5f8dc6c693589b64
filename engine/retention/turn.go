package retention

import (
	"context"
	"errors"
	"time"

	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
	"crewmemory.dev/warm-operator/engine/tenant"
)

// trimsPerTurn bounds the commits with which one turn trims history.
const trimsPerTurn = 16

// A turn does a bounded part of what is due on one store, so that the other tenants need not wait for the rest.
type turn struct {
	config   Config
	listed   store.Summary
	schedule *schedule
	now      time.Time
	store    store.Store
	locks    *tenant.WriteLocks

	// These are its results.
	erased  int64
	outcome audit.Outcome
	stats   history.Stats
	hasMore bool
}

func (t *turn) run(ctx context.Context) error {
	var trimErr, expiryErr error
	if t.schedule.trim.isDue(t.now, t.listed.Version) {
		trimErr = t.trim(ctx)
	}
	if t.schedule.hasRule() && t.schedule.scan.isDue(t.now, t.listed.Version) {
		expiryErr = t.expire(ctx)
	}
	return errors.Join(trimErr, expiryErr, t.readStats(ctx))
}

func (t *turn) trim(ctx context.Context) error {
	keep := t.schedule.retention.KeepHistory()
	for range trimsPerTurn {
		var next time.Time
		err := t.store.ReadJournal(ctx, func(journal store.JournalReader) (err error) {
			next, err = history.View{Journal: journal, Now: t.now, Keep: keep}.NextTrim(ctx)
			return err
		})
		if err != nil {
			return err
		}
		if next.IsZero() || next.After(t.now) {
			t.schedule.trim = newTimer(t.now, t.listed.Version, precision(keep), next)
			return nil
		}
		if err := t.verify(ctx); err != nil {
			return err
		}
		if t.retentionNow().KeepHistory() != keep {
			break
		}
		err = t.locks.WithSharedWrites(ctx, func() error {
			_, err := t.store.Commit(ctx, store.Batch{TrimAt: t.now, KeepHistory: keep})
			return err
		})
		if err != nil {
			return err
		}
	}
	t.schedule.trim, t.hasMore = timer{}, true
	return nil
}

func (t *turn) expire(ctx context.Context) error {
	rule := t.schedule.retention
	overlayBytes := min(t.config.Memory, store.OverlayBytes(t.listed.Records))
	unused, err := findUnused(ctx, t.store, rule, t.now, t.config.documentsPerTurn, overlayBytes)
	if err != nil {
		return err
	}
	for unused.hasBatch() {
		if err := t.verify(ctx); err != nil {
			return err
		}
		if !t.retentionNow().HasRuleOf(rule) {
			return nil
		}
		if err := t.locks.WithNoWritesOrTouches(ctx, func() error { return t.eraseBatch(ctx, unused) }); err != nil {
			return err
		}
	}
	if unused.isPartial {
		t.schedule.scan, t.hasMore = timer{}, true
		return nil
	}
	interval := scanInterval(rule.KeepUnused(), t.listed.Records)
	t.schedule.scan = newTimer(t.now, t.listed.Version, interval, unused.oldestKept.Add(rule.KeepUnused()))
	return nil
}

// eraseBatch deletes by key alone, so history loses just what it holds of those documents.
func (t *turn) eraseBatch(ctx context.Context, unused *unusedSet) error {
	lock, err := t.store.Lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	keys, err := unused.takeBatch(ctx)
	if err != nil || len(keys) == 0 {
		return err
	}
	// A commit that was cut short might take effect all the same, with no audit line to count it.
	result, err := lock.Commit(context.WithoutCancel(ctx), store.Batch{Deletes: keys, ExpiredAt: t.config.Now()})
	t.erased += int64(result.Deleted)
	if errors.Is(err, record.ErrUnavailable) {
		t.outcome = audit.Unknown
	}
	return err
}

// verify comes before each commit, since a damaged store must be left untouched. It also yields the core.
func (t *turn) verify(ctx context.Context) error {
	if !t.schedule.isVerified {
		if _, err := t.store.Snapshot(ctx, nil, func(record.Record) error { return fair.Yield(ctx) }); err != nil {
			return err
		}
		t.schedule.isVerified = true
	}
	return fair.Yield(ctx)
}

// retentionNow shows whether the keys file has changed since the turn began.
func (t *turn) retentionNow() auth.Retention { return t.config.Keys.Retention(t.listed.Tenant) }

func (t *turn) readStats(ctx context.Context) error {
	err := t.store.ReadJournal(ctx, func(journal store.JournalReader) (err error) {
		t.stats, err = history.ReadStats(ctx, journal)
		return err
	})
	if err == nil {
		interval := min(time.Minute, precision(t.schedule.retention.KeepUnused()))
		t.schedule.count = newTimer(t.now, t.listed.Version, interval, time.Time{})
	}
	return err
}
