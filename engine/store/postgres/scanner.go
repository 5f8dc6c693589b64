package postgres

import (
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Scans go by pages, so that each round trip has a time limit while their callers have none.
const (
	pageRows  = 256
	pageBytes = 1 << 20
)

const (
	// withSizeBefore adds the column before: the total size of the earlier rows.
	withSizeBefore = `SELECT *, sum(size) OVER (ORDER BY number ROWS UNBOUNDED PRECEDING) - size AS before FROM `
	// fromPageAfter takes up to $4 records after the number $2.
	fromPageAfter = `FROM (` + withSizeBefore + `
		(SELECT * FROM warm.records WHERE store = $1 AND number > $2 ORDER BY number LIMIT $4) page) r `
	// fromPageAmong takes the records with the numbers $2.
	fromPageAmong = `FROM (` + withSizeBefore + `unnest($2::bigint[]) wanted,
		LATERAL (SELECT * FROM warm.records WHERE store = $1 AND number = wanted LIMIT 1) found) r `
	// withinPage ends either with the row that takes it past $3 bytes.
	withinPage = ` WHERE r.before < $3 ORDER BY r.number`
)

// scanner has the methods of store.Store that read many records of one version. Each moves the cursor to it.
type scanner struct {
	client   *client
	storeKey int64
	cursor   *cursor
}

// scan runs work in a transaction that sees one version, and gives it the store's head at that version.
func (s *scanner) scan(ctx context.Context, l lane, work func(*transaction, *head) error) error {
	t, err := s.client.beginSnapshot(ctx, l)
	if err != nil {
		return err
	}
	defer t.end()
	latest, err := s.cursor.advance(ctx, t)
	if err != nil {
		return err
	}
	return work(t, latest)
}

// scanWithJournal is scan at a version that the journal has caught up with.
func (s *scanner) scanWithJournal(ctx context.Context, l lane, work func(*journal, *head) error) error {
	return whenCaughtUp(ctx, s.client, s.storeKey, func() error {
		return s.scan(ctx, l, func(t *transaction, latest *head) error {
			j := newJournal(t, s.storeKey)
			if err := checkCaughtUp(ctx, j, latest.version); err != nil {
				return err
			}
			return work(j, latest)
		})
	})
}

func (s *scanner) ReadJournal(ctx context.Context, read func(store.JournalReader) error) error {
	return s.scanWithJournal(ctx, readLane, func(j *journal, _ *head) error { return read(j) })
}

func (s *scanner) Changes(
	ctx context.Context, since store.Version, visit func(store.Change) error,
) (store.Version, error) {
	t, err := s.client.beginSnapshot(ctx, readLane)
	if err != nil {
		return 0, err
	}
	defer t.end()
	changes := s.queueCommitsSince(t, since)
	latest, err := s.cursor.advance(ctx, t)
	if err != nil {
		return 0, err
	}
	if since > latest.version || changes.commits != latest.version-since+1 {
		return 0, store.ErrChangesGone
	}
	for _, number := range changes.deleted {
		if err := visit(store.Change{Record: record.Record{Number: number}, Deleted: true}); err != nil {
			return 0, err
		}
	}
	slices.Sort(changes.written)
	return latest.version, s.visitNumbers(ctx, t, slices.Compact(changes.written), func(r record.Record) error {
		return visit(store.Change{Record: r, IsPatch: changes.patched[r.Number]})
	})
}

// changedNumbers holds the numbers of the records that were written and deleted after a version.
type changedNumbers struct {
	written, deleted []int64
	// patched holds the written records whose vectors are older than the version.
	patched map[int64]bool
	// commits counts the commits that were found. It includes the one of that version, which proves
	// that the store had it.
	commits int64
}

func (s *scanner) queueCommitsSince(t *transaction, since store.Version) *changedNumbers {
	changes := &changedNumbers{patched: map[int64]bool{}}
	var written, deleted []int64
	t.queue(`SELECT CASE WHEN version > $2 THEN written END, CASE WHEN version > $2 THEN deleted END
		FROM warm.commits WHERE store = $1 AND version >= $2`, s.storeKey, since).
		Query(each([]any{&written, &deleted}, func() {
			changes.commits++
			changes.written = append(changes.written, written...)
			changes.deleted = append(changes.deleted, deleted...)
		}))
	var number int64
	t.queue(`SELECT wanted FROM warm.commits c, unnest(written) wanted,
		LATERAL (SELECT version FROM warm.vectors WHERE store = $1 AND number = wanted LIMIT 1) v
		WHERE c.store = $1 AND c.version > $2 AND v.version <= $2`, s.storeKey, since).
		Query(each([]any{&number}, func() { changes.patched[number] = true }))
	return changes
}

func (s *scanner) Snapshot(
	ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error,
) (version store.Version, _ error) {
	err := s.scan(ctx, scanLane, func(t *transaction, latest *head) error {
		version = latest.version
		return s.visitAll(ctx, t, latest, skipVector, visit)
	})
	return version, err
}

func (s *scanner) Export(
	ctx context.Context, overlayBytes int64, visit func(record.Record) error, read func(store.JournalReader) error,
) error {
	return s.scanWithJournal(ctx, scanLane, func(j *journal, latest *head) error {
		if err := s.visitAll(ctx, j.tx, latest, nil, s.withTouches(ctx, j.tx, overlayBytes, visit)); err != nil {
			return err
		}
		return read(j)
	})
}

func (s *scanner) ScanTouched(ctx context.Context, overlayBytes int64, visit func(record.Record) error) error {
	return s.scan(ctx, scanLane, func(t *transaction, latest *head) error {
		return s.visitAll(ctx, t, latest, store.SkipVectors, s.withTouches(ctx, t, overlayBytes, visit))
	})
}

// withTouches reads the touches in the scan's own transaction, as the pool may have no second connection.
func (s *scanner) withTouches(
	ctx context.Context, t *transaction, overlayBytes int64, visit func(record.Record) error,
) func(record.Record) error {
	read := func(ctx context.Context, after store.TouchPosition) (store.TouchPage, error) {
		page := queueTouchPage(s.client, t.pending, s.storeKey, after)
		err := t.flush(ctx, readTimeout)
		return *page, err
	}
	return store.WithTouches(ctx, read, s.cursor.ref.id, overlayBytes, visit)
}

func (s *scanner) visitAll(
	ctx context.Context, t *transaction, latest *head,
	skipVector func(record.Record) bool, visit func(record.Record) error,
) error {
	query := selectWithoutVectors + fromPageAfter + withinPage
	if skipVector == nil {
		query = selectWithVectors + fromPageAfter + joinVectors + withinPage
	}
	var last, count int64
	for {
		page, err := t.readRecords(ctx, s.storeKey, query, s.storeKey, last, pageBytes, fair.StepSize(ctx, pageRows))
		if err != nil {
			return err
		}
		if len(page) == 0 {
			return store.CheckCount(count, latest.records)
		}
		for _, r := range page {
			if skipVector == nil || skipVector(r) {
				err = visit(r)
			} else {
				err = s.visitNumbers(ctx, t, []int64{r.Number}, visit)
			}
			if err != nil {
				return err
			}
		}
		last = page[len(page)-1].Number
		count += int64(len(page))
	}
}

// visitNumbers visits those of the records that exist, with their vectors. The numbers must rise.
func (s *scanner) visitNumbers(
	ctx context.Context, t *transaction, numbers []int64, visit func(record.Record) error,
) error {
	const query = selectWithVectors + fromPageAmong + joinVectors + withinPage
	for len(numbers) > 0 {
		done := min(fair.StepSize(ctx, pageRows), len(numbers))
		page, err := t.readRecords(ctx, s.storeKey, query, s.storeKey, numbers[:done], pageBytes)
		if err != nil {
			return err
		}
		for _, r := range page {
			if err := visit(r); err != nil {
				return err
			}
		}
		// The page may have ended early for its size.
		if len(page) > 0 {
			done = slices.Index(numbers, page[len(page)-1].Number) + 1
		}
		numbers = numbers[done:]
	}
	return nil
}
