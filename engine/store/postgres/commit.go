package postgres

import (
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// A large batch is sent in parts, since pgx holds each part whole in memory. A commit does not yield between them,
// or busy tenants could hold all the connections for writes while they wait for turns.
const (
	rowsAtOnce  = 2000
	bytesAtOnce = 512 << 10
	// deleteBytes is what a deleted record counts for, so that rowsAtOnce deletes fill a part.
	deleteBytes = bytesAtOnce/rowsAtOnce + 1
	// wholeRowsAtOnce is enough for one consolidation.
	wholeRowsAtOnce = 8
)

// lockedStore is a transaction that has locked a store's row, or will with its first flush. It commits one batch.
type lockedStore struct {
	tx       *transaction
	storeKey int64
	journal  *journal
	// row is filled in once it is locked. Its totals follow the transaction's writes.
	row storeRow
	// replaced holds the stores that a current one has replaced. It is nil until queueLockReplaced is called.
	replaced []*lockedStore
	// unsent is roughly how many bytes of rows are queued.
	unsent int64
}

// newLockedStore takes a row that the transaction has locked.
func newLockedStore(t *transaction, row storeRow) *lockedStore {
	return &lockedStore{tx: t, storeKey: row.key, journal: newJournal(t, row.key), row: row}
}

func queueLockStore(t *transaction, ref storeRef) *lockedStore {
	s := &lockedStore{tx: t, storeKey: ref.key, journal: newJournal(t, ref.key)}
	t.lockBriefly(func() {
		t.queue(selectStore+`WHERE key = $1 AND id = $2 AND state = 'current' FOR UPDATE`, ref.key, ref.id).
			QueryRow(into(s.row.columns()...))
	})
	return s
}

// flushAndCheck sends what is queued, and checks that there was a row to lock.
func (s *lockedStore) flushAndCheck(ctx context.Context) error {
	if err := s.tx.flush(ctx, lockTimeout); err != nil {
		return err
	}
	if !s.row.exists() {
		return store.ErrStale
	}
	return nil
}

// Commit commits even if nothing changes. A replay or a repeated insert reports an earlier commit as durable, so
// the standbys must have that one. Locking the row counts as a write, so this commit waits until they do.
func (s *lockedStore) Commit(ctx context.Context, batch store.Batch) (store.Result, error) {
	erasure := store.Batch{Deletes: batch.ReplacedDeletes(), ForgetUser: batch.ForgetUser}
	if erases(erasure) {
		s.queueLockReplaced()
	}
	s.journal.queuePrefetch(append(history.FirstKeys(batch), markKey))
	result, err := s.apply(ctx, batch, history.NewRecorder(s.journal, batch))
	if err == nil && !result.Replayed {
		err = s.eraseFromReplaced(ctx, erasure)
	}
	if err != nil {
		return store.Result{}, err
	}
	queueTrimSometimes(s.tx, s.storeKey, s.row.totals.Version)
	if err := s.tx.commit(ctx); err != nil {
		return store.Result{}, err
	}
	return result, nil
}

// recorder keeps the history of a batch, as history.Recorder does.
type recorder interface {
	Record(ctx context.Context, part store.Batch, plan store.Plan) error
	Finish(ctx context.Context, last store.Plan, version store.Version) (history.Outcome, error)
}

// apply reads all that a small batch needs in one round trip, and leaves its writes queued, for the commit's.
func (s *lockedStore) apply(ctx context.Context, batch store.Batch, recorder recorder) (store.Result, error) {
	var saved *store.SavedResult
	if batch.Idempotency != nil {
		saved = queueFindResult(s.tx.client, s.tx.pending, s.storeKey, batch.Idempotency.Key)
	}
	var planner *store.Planner
	var plan store.Plan
	deleted := make([]int64, 0, len(batch.Deletes))
	for part := range batch.Parts(rowsAtOnce) {
		rows, err := s.readRows(ctx, part)
		if err != nil {
			return store.Result{}, err
		}
		// The store's row, the journal's first keys and the saved result come with the first rows.
		if planner == nil {
			if result, err := replay(batch, saved); err != nil || result.Replayed {
				return result, err
			}
			if err := catchUp(ctx, s); err != nil {
				return store.Result{}, err
			}
			planner = store.NewPlanner(s.row.totals, s.row.totals.Version+1)
		}
		if plan, err = planner.Plan(part, rows); err != nil {
			return store.Result{}, err
		}
		if err := recorder.Record(ctx, part, plan); err != nil {
			return store.Result{}, err
		}
		if err := s.writePlan(ctx, plan); err != nil {
			return store.Result{}, err
		}
		deleted = append(deleted, plan.Deletes...)
	}
	outcome, err := recorder.Finish(ctx, plan, s.row.totals.Version+1)
	if err != nil {
		return store.Result{}, err
	}
	hasChanged := outcome.Totals.Version != s.row.totals.Version
	if hasChanged {
		s.row.totals = outcome.Totals
		s.queueCommitRow(plan, deleted)
		if err := markOf(s.row.totals).write(ctx, s.journal); err != nil {
			return store.Result{}, err
		}
	}
	s.journal.queueWrites()
	if batch.Idempotency == nil {
		return outcome.Result, nil
	}
	return outcome.Result, queueSaveResult(s.tx, s.storeKey, *batch.Idempotency, outcome.Result, hasChanged)
}

func replay(batch store.Batch, saved *store.SavedResult) (store.Result, error) {
	if batch.Idempotency == nil {
		return store.Result{}, nil
	}
	return batch.Idempotency.Replay(*saved)
}

// readRows returns the row of each of the batch's keys. It flushes even if there are none.
func (s *lockedStore) readRows(ctx context.Context, batch store.Batch) (map[record.Key]store.Row, error) {
	keys := slices.AppendSeq(make([]record.Key, 0, batch.KeyCount()), batch.Keys())
	if batch.KeepsStates() && len(keys) <= wholeRowsAtOnce {
		return s.readWholeRows(ctx, keys)
	}
	rows := make(map[record.Key]store.Row, len(keys))
	for part := range slices.Chunk(keys, fair.StepSize(ctx, rowsAtOnce)) {
		var place int
		row := store.Row{Live: true}
		s.tx.queue(`SELECT place, number, size, octet_length(metadata) `+fromNames, namesOf(s.storeKey, part)).
			Query(each([]any{&place, &row.Number, &row.Size, &row.MetadataBytes}, func() { rows[part[place-1]] = row }))
		if err := s.flushAndCheck(ctx); err != nil {
			return nil, err
		}
	}
	return rows, s.flushAndCheck(ctx)
}

// readWholeRows also gives the journal the records that history is about to ask for, which saves it round trips.
func (s *lockedStore) readWholeRows(ctx context.Context, keys []record.Key) (map[record.Key]store.Row, error) {
	var found decodedRecords
	s.tx.queue(selectInOrder(fromNames, true), namesOf(s.storeKey, keys)).Query(found.decode(s.storeKey))
	if err := s.flushAndCheck(ctx); err != nil {
		return nil, err
	}
	rows := make(map[record.Key]store.Row, len(keys))
	for _, r := range found.records {
		rows[r.Key] = store.Row{Number: r.Number, Size: r.Size(), MetadataBytes: int64(len(r.Metadata)), Live: true}
	}
	s.journal.records = found.records
	return rows, found.damage
}

func (s *lockedStore) writePlan(ctx context.Context, plan store.Plan) error {
	s.journal.records = nil
	for numbers := range slices.Chunk(plan.Deletes, fair.StepSize(ctx, rowsAtOnce)) {
		if err := s.delete(ctx, numbers); err != nil {
			return err
		}
	}
	for _, put := range plan.Puts {
		if err := s.put(ctx, plan.Totals.Version, put.Record); err != nil {
			return err
		}
	}
	for _, patch := range plan.Patches {
		if err := s.patch(ctx, plan.Totals.Version, patch); err != nil {
			return err
		}
	}
	return nil
}

// queueCommitRow takes the plan of a batch's last part, and the numbers that all its parts have deleted.
func (s *lockedStore) queueCommitRow(last store.Plan, deleted []int64) {
	written := make([]int64, 0, len(last.Puts)+len(last.Patches))
	for _, put := range last.Puts {
		written = append(written, put.Number)
	}
	for _, patch := range last.Patches {
		written = append(written, patch.Number)
	}
	totals := s.row.totals
	s.tx.queue(`WITH totals AS (
			UPDATE warm.stores SET version = $2, last_number = $3, records = $4, bytes = $5 WHERE key = $1)
		INSERT INTO warm.commits (store, version, token, written, deleted) VALUES ($1, $2, $6, $7, $8)`,
		s.storeKey, totals.Version, totals.LastNumber, totals.Records, totals.Bytes, newToken(), written, deleted)
}

func (s *lockedStore) delete(ctx context.Context, numbers []int64) error {
	s.tx.queue(`WITH records AS (DELETE FROM warm.records WHERE store = $1 AND number = ANY ($2))
		DELETE FROM warm.vectors WHERE store = $1 AND number = ANY ($2)`, s.storeKey, numbers)
	return s.flushIfLarge(ctx, deleteBytes*int64(len(numbers)))
}

func (s *lockedStore) put(ctx context.Context, version store.Version, r record.Record) error {
	s.tx.queue(`WITH record AS (
			INSERT INTO warm.records VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (store, number)
			DO UPDATE SET version = $3, size = $4, checksum = $5, metadata_checksum = $6, metadata = $8, text = $9)
		INSERT INTO warm.vectors VALUES ($10, $11, $12, $13, $14) ON CONFLICT (store, number)
		DO UPDATE SET version = $12, checksum = $13, vector = $14`,
		append(recordRow(s.storeKey, version, r), vectorRow(s.storeKey, version, r)...)...)
	return s.flushIfLarge(ctx, r.Size())
}

func (s *lockedStore) patch(ctx context.Context, version store.Version, patch store.PlannedPatch) error {
	s.tx.queue(`UPDATE warm.records SET version = $3, size = $4, metadata_checksum = $5, metadata = $6
		WHERE store = $1 AND number = $2`,
		s.storeKey, patch.Number, version, patch.Size, store.Checksum(patch.Metadata), notNull(patch.Metadata))
	return s.flushIfLarge(ctx, int64(len(patch.Metadata)))
}

// flushIfLarge counts the bytes that were just queued.
func (s *lockedStore) flushIfLarge(ctx context.Context, bytes int64) error {
	s.unsent += bytes
	if s.unsent < int64(fair.StepSize(ctx, bytesAtOnce)) {
		return nil
	}
	s.unsent = 0
	return s.tx.flush(ctx, writeTimeout)
}

// queueLockReplaced locks the stores that this one has replaced, if it is current. The next flush fills them in.
func (s *lockedStore) queueLockReplaced() {
	if s.replaced != nil {
		return
	}
	s.replaced = []*lockedStore{}
	var row storeRow
	s.tx.queue(selectStore+`WHERE state = 'replaced' AND since > now() - $2::interval AND tenant =
		(SELECT tenant FROM warm.stores WHERE key = $1 AND state = 'current') ORDER BY key FOR UPDATE`,
		s.storeKey, store.KeepReplaced).
		Query(each(row.columns(), func() { s.replaced = append(s.replaced, newLockedStore(s.tx, row)) }))
}

// eraseFromReplaced takes a batch of only Deletes and ForgetUser. Each store that loses records gets a commit, as a
// replica may yet follow it after an undo.
func (s *lockedStore) eraseFromReplaced(ctx context.Context, erasure store.Batch) error {
	if !erases(erasure) {
		return nil
	}
	if s.replaced == nil {
		s.queueLockReplaced()
		if err := s.tx.flush(ctx, lockTimeout); err != nil {
			return err
		}
	}
	for _, replaced := range s.replaced {
		replaced.journal.queuePrefetch([][]byte{markKey})
		if _, err := replaced.apply(ctx, erasure, historyEraser{replaced.journal}); err != nil {
			return err
		}
	}
	return nil
}
