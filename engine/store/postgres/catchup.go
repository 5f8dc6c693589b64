package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// A replica of version 0.2.0 commits without the journal. This file tells the journal of those commits, from the table
// commits. That happens before the journal is read or written, so that nothing which they erased is seen again.

// missedPerStep keeps a transaction short while a journal catches up by itself.
const missedPerStep = 256

var errBehind = fmt.Errorf("%w: its history has yet to catch up with an older replica's writes; try again",
	record.ErrBusy)

// markKey is the journal's empty key, which package history leaves free.
var markKey = []byte{}

// A mark is the last commit that a journal knows of. A store has none only while its journal is empty.
type mark struct {
	version store.Version
	// lastNumber tells the records that later commits add from those that they overwrite.
	lastNumber int64
}

func markOf(totals store.Totals) mark { return mark{totals.Version, totals.LastNumber} }

func (m mark) write(ctx context.Context, j *journal) error {
	value, err := binary.Append(nil, binary.BigEndian, [...]int64{m.version, m.lastNumber})
	if err != nil {
		return err
	}
	return j.Write(ctx, nil, []store.Entry{{Key: markKey, Value: value}})
}

// readMark returns the mark if the journal is behind a store that is at this version, and otherwise nil.
func readMark(ctx context.Context, j *journal, version store.Version) (*mark, error) {
	values, err := j.Get(ctx, [][]byte{markKey})
	if err != nil || values[0] == nil {
		return nil, err
	}
	var fields [2]int64
	if _, err := binary.Decode(values[0], binary.BigEndian, &fields); err != nil {
		return nil, errEntryChecksum
	}
	if fields[0] == version {
		return nil, nil
	}
	return &mark{fields[0], fields[1]}, nil
}

// checkCaughtUp returns errBehind unless a journal may be read as it is.
func checkCaughtUp(ctx context.Context, j *journal, version store.Version) error {
	behind, err := readMark(ctx, j, version)
	if behind != nil || errors.Is(err, errEntryChecksum) {
		return errBehind
	}
	return err
}

// whenCaughtUp repeats a read that fails with errBehind, and has the journal catch up in between. The read takes no
// lock, so that a long one holds up no write. An older replica seldom commits again before the next attempt begins.
func whenCaughtUp(ctx context.Context, c *client, storeKey int64, read func() error) error {
	deadline := time.Now().Add(lockTimeout)
	for {
		if err := read(); !errors.Is(err, errBehind) || time.Now().After(deadline) {
			return err
		}
		if err := catchUpInSteps(ctx, c, storeKey); err != nil {
			return err
		}
	}
}

// catchUpInSteps locks a current or replaced store for each step. It does nothing to any other.
func catchUpInSteps(ctx context.Context, c *client, storeKey int64) error {
	for more := true; more; {
		step := func(t *transaction) (err error) {
			var row storeRow
			t.lockBriefly(func() {
				t.queue(selectStore+`WHERE key = $1 AND state IN ('current', 'replaced') FOR UPDATE`, storeKey).
					QueryRow(into(row.columns()...))
			})
			if err := t.flush(ctx, lockTimeout); err != nil || !row.exists() {
				more = false
				return err
			}
			more, err = catchUpBy(ctx, newLockedStore(t, row), missedPerStep)
			return err
		}
		if err := whileLocked(ctx, func() error { return c.write(ctx, step) }); err != nil {
			return err
		}
	}
	return nil
}

// catchUp tells a locked store's journal of every commit that it has missed, and leaves its writes queued.
func catchUp(ctx context.Context, s *lockedStore) error {
	_, err := catchUpBy(ctx, s, math.MaxInt32)
	return err
}

// catchUpBy is catchUp for about limit commits. It reports whether there are more.
func catchUpBy(ctx context.Context, s *lockedStore, limit int64) (more bool, _ error) {
	defer s.journal.queueWrites()
	at, err := readMark(ctx, s.journal, s.row.totals.Version)
	if at == nil {
		return false, s.journal.dropIfDamaged(err)
	}
	for end := at.version + limit; err == nil && at.version != s.row.totals.Version && at.version < end; {
		err = recordMissed(ctx, s, at)
	}
	if err != nil {
		return false, s.journal.dropIfDamaged(err)
	}
	return at.version != s.row.totals.Version, at.write(ctx, s.journal)
}

// recordMissed records the next commits after a mark, and moves it. If they are gone, it drops the history.
func recordMissed(ctx context.Context, s *lockedStore, at *mark) error {
	commits, err := readMissed(ctx, s.tx, s.storeKey, at)
	if err != nil {
		return err
	}
	if len(commits) == 0 {
		*at = markOf(s.row.totals)
		_, err := history.Clear(ctx, s.journal, time.Now())
		return err
	}
	var deleted []record.Key
	for _, commit := range commits {
		if len(commit.Deleted)+len(commit.Overwritten)+len(commit.Added) == 0 {
			continue // it only patched, which is how that version touches
		}
		keys, _, err := history.CatchUp(ctx, s.journal, commit)
		if err != nil {
			return err
		}
		deleted = append(deleted, keys...)
	}
	// That version deletes nothing from replaced stores either.
	return s.eraseFromReplaced(ctx, store.Batch{Deletes: deleted})
}

// readMissed returns some of the commits that follow a mark with no gap, and moves it to the last of them.
func readMissed(ctx context.Context, t *transaction, storeKey int64, at *mark) ([]history.MissedCommit, error) {
	// Only a put gives a vector its version, so a record with an older vector was patched. A patch that a later commit
	// has overwritten counts as an overwrite too, which erases no more than that one will.
	const query = `SELECT c.version, c.at, c.deleted, put.numbers, put.names FROM warm.commits c, LATERAL (
			SELECT array_agg(wanted) AS numbers, array_agg(r.name) AS names
			FROM (SELECT DISTINCT unnest(c.written) AS wanted) written,
				LATERAL (SELECT version FROM warm.vectors WHERE store = $1 AND number = wanted LIMIT 1) v,
				LATERAL (SELECT name FROM warm.records WHERE store = $1 AND number = wanted LIMIT 1) r
			WHERE v.version >= c.version) put
		WHERE c.store = $1 AND c.version > $2 ORDER BY c.version LIMIT $3`
	var commits []history.MissedCommit
	var version store.Version
	var when time.Time
	var deleted, numbers []int64
	var names [][]byte
	t.queue(query, storeKey, at.version, missedPerStep).
		Query(each([]any{&version, &when, &deleted, &numbers, &names}, func() {
			if version != at.version+1 {
				return
			}
			commit, lastBefore := history.MissedCommit{Time: when, Deleted: deleted}, at.lastNumber
			for i, number := range numbers {
				// A record that has lost its name is reported by whatever reads it.
				key, _ := keyOf(storeKey, names[i])
				if put := (record.Record{Key: key, Number: number}); number > lastBefore {
					commit.Added = append(commit.Added, put)
				} else {
					commit.Overwritten = append(commit.Overwritten, put)
				}
				at.lastNumber = max(at.lastNumber, number)
			}
			at.version = version
			commits = append(commits, commit)
		}))
	err := t.flush(ctx, writeTimeout)
	return commits, err
}
