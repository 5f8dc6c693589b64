package sqlite

import (
	"context"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// A transaction applies batches, which share the version next.
type transaction struct {
	*connection
	home   *home
	totals totals
	next   store.Version
	// slack is how many bytes records have shrunk by, and claimed how much of the disk is held.
	slack, claimed int64
	erasesVector   bool
}

func (t *transaction) apply(batch store.Batch) (result store.Result, err error) {
	if batch.Idempotency != nil {
		if result, err = findReceipt(t.connection, *batch.Idempotency); err != nil || result.Replayed {
			return result, err
		}
	}
	before := t.totals.Usage
	if result, err = t.applyRecords(batch); err != nil {
		return result, err
	}
	if err := batch.Quota.Check(before, t.totals.Usage); err != nil {
		return result, err
	}
	if result.Version = t.totals.version; batch.Idempotency == nil {
		return result, nil
	}
	// Deleting must work on a full disk, but receipts of nothing must not use up the reserve.
	if t.totals.version != t.next {
		if err := t.claim(0, mostOfReserve); err != nil {
			return result, err
		}
	}
	return result, saveReceipt(t.connection, *batch.Idempotency, result)
}

func (t *transaction) applyRecords(batch store.Batch) (result store.Result, err error) {
	if count := int64(len(batch.Deletes)); count > smallDelete && t.claim(count*reservePerRecord, roomToScrub) != nil {
		return result, errDeleteTooLarge
	}
	for _, key := range batch.Deletes {
		if err := t.delete(key, &result); err != nil {
			return result, err
		}
	}
	for _, r := range batch.Puts {
		if _, err := t.put(r, true); err != nil {
			return result, err
		}
	}
	before := t.totals.Records
	for _, r := range batch.Inserts {
		number, err := t.put(r, false)
		if err != nil {
			return result, err
		}
		result.Numbers = append(result.Numbers, number)
	}
	result.Inserted = int(t.totals.Records - before)
	for _, patch := range batch.Patches {
		if err := t.patch(patch, &result); err != nil {
			return result, err
		}
	}
	return result, nil
}

// occupant is the row that has a key. Its number is 0 if there is none.
type occupant struct {
	number, size int64
	isLive       bool
}

func (t *transaction) find(key record.Key) (o occupant, err error) {
	err = t.get([]any{&o.number, &o.size, &o.isLive},
		`SELECT number, size, `+isLive+`FROM records WHERE kind = ? AND id = ?`, int64(key.Kind), []byte(key.ID))
	return o, err
}

// delete only hides the record. Erasing it takes as much log as it is large, so scrub does that in steps.
func (t *transaction) delete(key record.Key, result *store.Result) error {
	old, err := t.find(key)
	if err != nil || !old.isLive {
		return err
	}
	t.home.markUntidy()
	t.erasesVector = t.erasesVector || key.Kind == record.Document
	t.account(-1, -old.size)
	result.Deleted++
	if err := t.exec(`INSERT INTO unscrubbed VALUES (?)`, old.number); err != nil {
		return err
	}
	return t.exec(`INSERT INTO deletions (version, number) VALUES (?, ?)`, t.next, old.number)
}

func (t *transaction) put(r record.Record, replace bool) (int64, error) {
	old, err := t.find(r.Key)
	if err != nil || (old.isLive && !replace) {
		return old.number, err
	}
	if err := t.prepareToWrite(old.size, r.Size()); err != nil {
		return 0, err
	}
	if old.isLive {
		r.Number, t.erasesVector = old.number, true
		t.account(0, r.Size()-old.size)
	} else {
		t.totals.lastNumber++
		r.Number = t.totals.lastNumber
		t.account(1, r.Size())
	}
	// REPLACE also drops a hidden row that has the key. Its vector is left for scrub.
	if err := t.writeRow(r, r.Size()); err != nil {
		return 0, err
	}
	vector := record.EncodeVector(r.Vector)
	return r.Number, t.exec(`REPLACE INTO vectors (number, checksum, vector) VALUES (?, ?, ?)`, r.Number, store.Checksum(vector), vector)
}

func (t *transaction) patch(patch store.Patch, result *store.Result) error {
	old, err := t.find(patch.Key)
	if err != nil || !old.isLive {
		return err
	}
	// Reading it checks its text, which a new checksum would otherwise vouch for.
	var r record.Record
	if err := scanRecords(context.Background(), t.connection, func(found record.Record) error { r = found; return nil },
		selectWithoutVectors+`WHERE number = ?`, old.number); err != nil {
		return err
	}
	growth := int64(len(patch.Metadata) - len(r.Metadata))
	if err := t.prepareToWrite(r.Size(), r.Size()+growth); err != nil {
		return err
	}
	r.Metadata = patch.Metadata
	t.account(0, growth)
	result.Patched++
	return t.writeRow(r, old.size+growth)
}

func (t *transaction) writeRow(r record.Record, size int64) error {
	id, text := []byte(r.ID), []byte(r.Text)
	return t.exec(`REPLACE INTO records (number, kind, id, version, size, checksum, metadata, text) VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
		r.Number, int64(r.Kind), id, t.next, size, recordChecksum(r.Kind, id, r.Metadata, text), r.Metadata, text)
}

// bytesToWrite is the disk for a record in the log and then in the file, for the pages
// of indexes that it touches, and for the zeros that overwrite what it replaces.
func bytesToWrite(oldSize, newSize int64) int64 { return 3*newSize + 2*pageBytes + 2*oldSize }

func (t *transaction) prepareToWrite(oldSize, newSize int64) error {
	if oldSize > 0 {
		t.home.markUntidy()
		t.slack += max(0, oldSize-newSize)
	}
	return t.claim(bytesToWrite(oldSize, newSize), wholeReserve)
}

func (t *transaction) claim(bytes int64, keep floor) error {
	err := t.home.directory.disk.claim(bytes, keep)
	if err == nil {
		t.claimed += bytes
	}
	return err
}

func (t *transaction) releaseDisk() { t.home.directory.disk.release(t.claimed) }

func (t *transaction) account(records, bytes int64) {
	t.totals.version = t.next
	t.totals.Records += records
	t.totals.Bytes += bytes
}

func (t *transaction) saveTotals() error {
	if t.totals.version != t.next {
		return nil
	}
	return t.exec(`UPDATE store SET version = ?, last_number = ?, records = ?, bytes = ?, slack = slack + ?`,
		t.totals.version, t.totals.lastNumber, t.totals.Records, t.totals.Bytes, t.slack)
}
