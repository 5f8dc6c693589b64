package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Scans go by pages, so that each exchange has a time limit, and their callers none.
const (
	pageRows  = 256
	pageBytes = 1 << 20
	// A page ends with the row that takes it past $3 bytes.
	withinPage = ` WHERE r.before < $3 ORDER BY r.number`
	sizeBefore = `SELECT *, sum(size) OVER (ORDER BY number ROWS UNBOUNDED PRECEDING) - size AS before FROM `

	pageAfter = `FROM (` + sizeBefore + `(SELECT * FROM warm.records WHERE store = $1 AND number > $2 ORDER BY number LIMIT $4) page) r `
	pageAmong = `FROM (` + sizeBefore + `unnest($2::bigint[]) wanted,
		LATERAL (SELECT * FROM warm.records WHERE store = $1 AND number = wanted LIMIT 1) found) r `
)

// beginScan starts a transaction that sees one version, which becomes the anchor. It sends what queue adds too.
func (h *handle) beginScan(ctx context.Context, pool *pgxpool.Pool, queue func(*transaction)) (*transaction, *head, error) {
	t, err := h.database.begin(ctx, pool, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`, steadyPlans,
		`SET LOCAL idle_in_transaction_session_timeout = '5min'`)
	if err != nil {
		return nil, nil, err
	}
	if err := h.anchoring.take(ctx); err != nil {
		t.end()
		return nil, nil, err
	}
	defer h.anchoring.give()
	found := h.queueHead(t.pending)
	queue(t)
	if err := t.flush(ctx, readTimeout); err != nil || !found.isAnchored {
		t.end()
		return nil, nil, cmp.Or(err, found.check())
	}
	h.anchor.Store(&found.commitID)
	return t, found, nil
}

func (h *handle) readPage(ctx context.Context, t *transaction, query string, args ...any) ([]record.Record, error) {
	var page scanned
	t.queue(query, append([]any{h.key}, args...)...).Query(page.from(h.key))
	err := t.flush(ctx, readTimeout)
	return page.records, cmp.Or(err, page.damage)
}

func (h *handle) Changes(ctx context.Context, since store.Version, visit func(store.Change) error) (store.Version, error) {
	var version, commits int64
	var wrote, removed, written, deleted []int64
	t, found, err := h.beginScan(ctx, h.database.reads, func(t *transaction) {
		t.queue(`SELECT version, CASE WHEN version > $2 THEN written END, CASE WHEN version > $2 THEN deleted END
			FROM warm.commits WHERE store = $1 AND version >= $2`, h.key, since).
			Query(each([]any{&version, &wrote, &removed}, func() {
				commits, written, deleted = commits+1, append(written, wrote...), append(deleted, removed...)
			}))
	})
	if err != nil {
		return 0, err
	}
	defer t.end()
	if since > found.version || commits != found.version-since+1 {
		return 0, store.ErrChangesGone
	}
	for _, number := range deleted {
		if err := visit(store.Change{Record: record.Record{Number: number}, Deleted: true}); err != nil {
			return 0, err
		}
	}
	slices.Sort(written)
	return found.version, h.visitNumbers(ctx, t, slices.Compact(written), func(r record.Record) error { return visit(store.Change{Record: r}) })
}

// visitNumbers visits those of the records that exist. The numbers must rise.
func (h *handle) visitNumbers(ctx context.Context, t *transaction, numbers []int64, visit func(record.Record) error) error {
	for len(numbers) > 0 {
		done := min(pageRows, len(numbers))
		page, err := h.readPage(ctx, t, `SELECT `+recordColumns+itsVector+pageAmong+joinVector+withinPage, numbers[:done], pageBytes)
		if err != nil {
			return err
		}
		for _, r := range page {
			if err := visit(r); err != nil {
				return err
			}
		}
		if len(page) > 0 {
			done = slices.Index(numbers, page[len(page)-1].Number) + 1
		}
		numbers = numbers[done:]
	}
	return nil
}

func (h *handle) Snapshot(ctx context.Context, skipVector func(record.Record) bool, visit func(record.Record) error) (store.Version, error) {
	t, found, err := h.beginScan(ctx, h.database.scans, func(*transaction) {})
	if err != nil {
		return 0, err
	}
	defer t.end()
	query := `SELECT ` + recordColumns + noVector + pageAfter + withinPage
	if skipVector == nil {
		query = `SELECT ` + recordColumns + itsVector + pageAfter + joinVector + withinPage
	}
	for last, count := int64(0), int64(0); ; {
		page, err := h.readPage(ctx, t, query, last, pageBytes, pageRows)
		if err != nil {
			return 0, err
		} else if len(page) == 0 {
			return found.version, store.CheckCount(count, found.records)
		}
		for _, r := range page {
			if skipVector == nil || skipVector(r) {
				err = visit(r)
			} else {
				err = h.visitNumbers(ctx, t, []int64{r.Number}, visit)
			}
			if err != nil {
				return 0, err
			}
		}
		last, count = page[len(page)-1].Number, count+int64(len(page))
	}
}
