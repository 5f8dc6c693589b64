package sqlite

import (
	"context"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// deletesPerPlan bounds the memory for planning a delete of any size.
const deletesPerPlan = 1000

// transaction applies batches inside one SQLite transaction. For each, it reads the rows that store.Planner needs
// and writes the plan and its history, claiming disk space as it goes.
type transaction struct {
	conn  *connection
	state *storeState
	// version is the one that the store takes if a batch changes it. All the batches share it.
	version store.Version
	totals  store.Totals
	journal journalSize
	// keyPages is how many pages of the journal's keys it has claimed room for.
	keyPages       int64
	changesJournal bool
	// slack is how many bytes records have shrunk by.
	slack int64
	// garbage is how many bytes it leaves for scrubbing.
	garbage int64
	// claimed is how many bytes of the disk it holds. Its deletes took overdraft of them from the reserve.
	claimed, overdraft int64
	// claimedForJournal is the part of claimed that the journal has yet to use.
	claimedForJournal int64
	mayOverdraw       bool
	erasesVector      bool
}

func (t *transaction) journalWith(claim func(bytes int64) error) *journal {
	return &journal{journalReader: journalReader{t.conn, t.journal.hasTables}, t: t, claim: claim}
}

func (t *transaction) hasChanges() bool { return t.totals.Version == t.version }

func (t *transaction) apply(batch store.Batch) (store.Result, error) {
	if batch.Idempotency != nil {
		if result, err := replay(t.conn, *batch.Idempotency); err != nil || result.Replayed {
			return result, err
		}
	}
	result, changed, err := t.applyWithHistory(batch)
	if err != nil || batch.Idempotency == nil {
		return result, err
	}
	// A batch that changed nothing is safe to run again, so its record is not worth any of the reserve.
	if !changed && !t.tryClaim(commitBytes) {
		return result, nil
	}
	kept := store.KeptResults
	// A record is larger than the smallest document. So deletes that use the reserve must not pile theirs up in it.
	if !changed || t.overdraft > 0 {
		kept = store.KeptEmptyResults
	}
	return result, saveResult(t.conn, *batch.Idempotency, result, changed, kept)
}

// applyWithHistory writes a batch's records and its history.
func (t *transaction) applyWithHistory(batch store.Batch) (_ store.Result, changed bool, _ error) {
	claim := t.claimForJournal
	if onlyErases(batch) {
		// A store that has no journal yet has no history to erase, and the reserve is not for making one.
		if !t.journal.hasTables && !t.state.disk.hasRoom(commitBytes+journalCommitBytes) {
			last, changed, err := t.applyRecords(batch, nil)
			return last.Result, changed, err
		}
		claim = t.claimForErasing(len(batch.Deletes))
	}
	recorder := history.NewRecorder(t.journalWith(claim), batch)
	last, changed, err := t.applyRecords(batch, recorder)
	if err != nil {
		return store.Result{}, false, err
	}
	outcome, err := recorder.Finish(context.Background(), last, t.version)
	if err != nil {
		return store.Result{}, false, err
	}
	t.totals = outcome.Totals
	t.note(outcome.Effect)
	return outcome.Result, changed || outcome.Changed, nil
}

// applyRecords returns the plan of the batch's last part. The recorder may be nil.
func (t *transaction) applyRecords(
	batch store.Batch, recorder *history.Recorder,
) (plan store.Plan, changed bool, err error) {
	planner := store.NewPlanner(t.totals, t.version)
	for part := range batch.Parts(deletesPerPlan) {
		rows := make(map[record.Key]store.Row, part.KeyCount())
		if err := t.readRows(part, rows); err != nil {
			return store.Plan{}, false, err
		}
		plan, err = planner.Plan(part, rows)
		if err == nil {
			err = t.claimForPlan(plan, len(batch.Deletes) > smallDelete)
		}
		if err == nil && batch.KeepsStates() {
			err = t.claimForKeptStates(plan)
		}
		if err == nil && recorder != nil {
			err = recorder.Record(context.Background(), part, plan)
		}
		if err == nil {
			err = t.writePlan(plan)
		}
		if err != nil {
			return store.Plan{}, false, err
		}
		changed = changed || !plan.IsEmpty()
	}
	return plan, changed, nil
}

// eraseInReplaced is what a tenant's commit does to a store that it once had, which holds the records of held.
func (t *transaction) eraseInReplaced(held, keys []record.Key, user string) error {
	if _, _, err := t.applyRecords(store.Batch{Deletes: held}, nil); err != nil {
		return err
	}
	effect, err := history.Erase(context.Background(), t.journalWith(t.claimForErasing(len(keys))), keys, user)
	t.note(effect)
	return err
}

// dropHistory claims no disk space, since it is what makes some. Its caller keeps it small.
func (t *transaction) dropHistory(bytes int64) (int64, error) {
	dropped, effect, err := history.Free(context.Background(), t.journalWith(func(int64) error { return nil }), bytes)
	t.note(effect)
	return dropped, err
}

func (t *transaction) note(effect history.Effect) {
	if effect.Changed {
		t.totals.Version = t.version
	}
	if effect.Erased {
		t.state.markNeedsScrub()
	}
}

// onlyErases reports whether the batch is a way out of a full disk.
func onlyErases(batch store.Batch) bool {
	return batch.KeyCount() == len(batch.Deletes) && !batch.KeepsStates()
}

// claimForPlan comes before any of the plan is written, so that a refusal costs little. Patches claim as they go.
func (t *transaction) claimForPlan(plan store.Plan, isLargeDelete bool) error {
	bytes := int64(len(plan.Deletes)) * reservePerRecord
	for _, put := range plan.Puts {
		bytes += bytesToWrite(put.OldSize, put.Size())
	}
	switch {
	case bytes == 0:
		return nil
	case len(plan.Puts) == 0:
		return t.claimForDelete(bytes, isLargeDelete)
	case t.claimed == 0:
		// Each claim measures the volume, so a save makes one for its history too.
		t.claimedForJournal = journalCommitBytes
		bytes += journalCommitBytes
	}
	return t.claimForWrite(bytes)
}

// claimForKeptStates claims for all that the plan deletes or replaces at once. A refusal then says how much is lacking,
// so no history is dropped for states that could not fit anyway.
func (t *transaction) claimForKeptStates(plan store.Plan) error {
	superseded := t.totals.Bytes - plan.Totals.Bytes
	for _, put := range plan.Puts {
		superseded += put.Size()
	}
	if superseded <= 0 {
		return nil
	}
	bytes := bytesToWrite(0, superseded)
	t.claimedForJournal += bytes
	return t.claimForWrite(bytes)
}

func (t *transaction) claimForJournal(bytes int64) error {
	covered := min(bytes, t.claimedForJournal)
	t.claimedForJournal -= covered
	if covered == bytes {
		return nil
	}
	return t.claimForWrite(bytes - covered)
}

func (t *transaction) claimForWrite(bytes int64) error { return t.claim(bytes, floorForWrites) }

// claimForErasing returns the claim for the journal's part of a delete of this many keys.
func (t *transaction) claimForErasing(keys int) func(bytes int64) error {
	return func(bytes int64) error { return t.claimForDelete(bytes, keys > smallDelete) }
}

// claimForDelete may use the reserve, because deletes are the way out of a full disk.
func (t *transaction) claimForDelete(bytes int64, isLargeDelete bool) error {
	if t.claimed == 0 {
		bytes += commitBytes
	}
	switch {
	case t.tryClaim(bytes):
		return nil
	case !t.mayOverdraw:
		return errLogInUse
	}
	t.overdraft += bytes
	if !isLargeDelete {
		return t.claim(bytes, floorForSmallDeletes)
	}
	if t.claim(bytes, floorForLargeDeletes) != nil {
		return errDeleteTooLarge
	}
	return nil
}

// readRows adds the row of each of the batch's keys to rows.
func (t *transaction) readRows(batch store.Batch, rows map[record.Key]store.Row) error {
	const query = `SELECT number, size, length(metadata), ` + isLive + `FROM records WHERE kind = ? AND id = ?`
	var row store.Row
	columns := []any{&row.Number, &row.Size, &row.MetadataBytes, &row.Live}
	for key := range batch.Keys() {
		row = store.Row{}
		if err := t.conn.Get(columns, query, int64(key.Kind), []byte(key.ID)); err != nil {
			return err
		}
		rows[key] = row
	}
	return nil
}

func (t *transaction) writePlan(plan store.Plan) error {
	for _, number := range plan.Deletes {
		if err := t.delete(number); err != nil {
			return err
		}
	}
	for _, put := range plan.Puts {
		if err := t.put(put); err != nil {
			return err
		}
	}
	for _, patch := range plan.Patches {
		if err := t.patch(patch); err != nil {
			return err
		}
	}
	t.garbage += max(0, t.totals.Bytes-plan.Totals.Bytes) + int64(len(plan.Deletes))*reservePerRecord
	t.totals = plan.Totals
	t.erasesVector = t.erasesVector || plan.ErasesVector
	return nil
}

// delete only hides the record. Erasing it takes as much log as it is large, so package scrub does that in steps.
func (t *transaction) delete(number int64) error {
	t.state.markNeedsScrub()
	if err := t.conn.Exec(`INSERT INTO unscrubbed VALUES (?)`, number); err != nil {
		return err
	}
	return t.conn.Exec(`INSERT INTO deletions (version, number) VALUES (?, ?)`, t.version, number)
}

func (t *transaction) put(put store.PlannedPut) error {
	t.prepareToWrite(put.OldSize, put.Size())
	if put.OldSize > 0 {
		t.state.replacements.note(put.Number, t.version)
	}
	// This also drops a hidden row that has the key. That row's vector is left for package scrub.
	if err := t.replaceRow(put.Record, put.Size()); err != nil {
		return err
	}
	vector := record.EncodeVector(put.Vector)
	return t.conn.Exec(`REPLACE INTO vectors (number, checksum, vector) VALUES (?, ?, ?)`,
		put.Number, store.Checksum(vector), vector)
}

func (t *transaction) patch(patch store.PlannedPatch) error {
	// One checksum covers the text and the metadata. Reading the record checks the old one, so that the
	// new one does not hide damage to the text.
	var r record.Record
	keep := func(found record.Record) error {
		r = found
		return nil
	}
	const query = selectWithoutVectors + `WHERE number = ?`
	if err := scanRecords(context.Background(), t.conn, keep, query, patch.Number); err != nil {
		return err
	}
	oldSize := r.Size()
	r.Metadata = patch.Metadata
	if err := t.claimForWrite(bytesToWrite(oldSize, r.Size())); err != nil {
		return err
	}
	t.prepareToWrite(oldSize, r.Size())
	return t.replaceRow(r, patch.Size)
}

// replaceRow writes all of a record but its vector. The size includes the vector.
func (t *transaction) replaceRow(r record.Record, size int64) error {
	id, text := []byte(r.ID), []byte(r.Text)
	return t.conn.Exec(`REPLACE INTO records (number, kind, id, version, size, checksum, metadata, text)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
		r.Number, int64(r.Kind), id, t.version, size, recordChecksum(r.Kind, id, r.Metadata, text), r.Metadata, text)
}

// prepareToWrite comes before newSize bytes are written in place of oldSize, which may be 0.
func (t *transaction) prepareToWrite(oldSize, newSize int64) {
	if oldSize > 0 {
		t.state.markNeedsScrub()
		t.slack += max(0, oldSize-newSize)
	}
}

func (t *transaction) claim(bytes int64, keep floor) error {
	err := t.state.disk.claim(bytes, keep)
	if err == nil {
		t.claimed += bytes
	}
	return err
}

func (t *transaction) tryClaim(bytes int64) bool { return t.claimForWrite(bytes) == nil }

func (t *transaction) releaseDisk() { t.state.disk.release(t.claimed) }

func (t *transaction) saveTotals() error {
	if t.changesJournal {
		err := t.conn.Exec(`UPDATE store SET journal_entries = ?, journal_bytes = ?, journal_long_bytes = ?`,
			t.journal.entries, t.journal.bytes, t.journal.longBytes)
		if err != nil {
			return err
		}
	}
	if !t.hasChanges() {
		return nil
	}
	return t.conn.Exec(`UPDATE store SET version = ?, last_number = ?, records = ?, bytes = ?, slack = slack + ?`,
		t.totals.Version, t.totals.LastNumber, t.totals.Records, t.totals.Bytes, t.slack)
}
