package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// This file has the table warm_journal. Like warm_storage, it is outside the numbered formats.
//
// It has no foreign key, since adding one would wait for every write of the replicas that are serving. The cleaner
// deletes the rows of a store that version 0.2.0 has erased.

// Long values hold vectors, which do not compress.
const createJournal = `CREATE TABLE warm.warm_journal (
	store    bigint NOT NULL,
	key      bytea  NOT NULL,
	checksum bigint NOT NULL,
	value    bytea  NOT NULL,
	PRIMARY KEY (store, key)) WITH (toast_tuple_target = 8160)`

// entryBytes is roughly what a buffered entry takes beyond its size.
const entryBytes = 64

var errEntryChecksum = fmt.Errorf("%w: an entry of its history fails its checksum", record.ErrDamaged)

// journal implements store.Journal inside a transaction. It holds its writes back until queueWrites is called, or a
// Scan needs them, so that a small commit sends them in one statement.
type journal struct {
	tx       *transaction
	storeKey int64
	// fetched holds what queuePrefetch has read, and unsent what Write was given. In both, nil is an absent key.
	fetched, unsent map[string][]byte
	unsentBytes     int64
	// records have been read with their vectors, and have not changed since.
	records []record.Record
}

func newJournal(t *transaction, storeKey int64) *journal {
	return &journal{tx: t, storeKey: storeKey, fetched: map[string][]byte{}, unsent: map[string][]byte{}}
}

// lookUp answers from memory, if it can.
func (j *journal) lookUp(key []byte) (value []byte, isKnown bool) {
	if value, isKnown = j.unsent[string(key)]; !isKnown {
		value, isKnown = j.fetched[string(key)]
	}
	return value, isKnown
}

// queuePrefetch reads keys with the next flush, so that a Get of them needs no round trip. That flush must come before
// any other use of the journal.
func (j *journal) queuePrefetch(keys [][]byte) {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key []byte) bool {
		_, isKnown := j.lookUp(key)
		return isKnown
	})
	if len(keys) == 0 {
		return
	}
	for _, key := range keys {
		j.fetched[string(key)] = nil
	}
	j.queueGet(keys, func(i int, value []byte, isIntact bool) {
		if isIntact {
			j.fetched[string(keys[i])] = value
		} else {
			delete(j.fetched, string(keys[i])) // Get reads it again, and reports the damage
		}
	})
}

// queueGet visits each of the keys that is present, by its index.
func (j *journal) queueGet(keys [][]byte, visit func(i int, value []byte, isIntact bool)) {
	const query = `SELECT place, checksum, value FROM unnest($2::bytea[]) WITH ORDINALITY k (wanted, place),
		LATERAL (SELECT * FROM warm.warm_journal WHERE store = $1 AND key = wanted LIMIT 1) j`
	var place int
	var sum int64
	var value pgtype.DriverBytes
	j.tx.queue(query, j.storeKey, keys).Query(each([]any{&place, &sum, &value}, func() {
		visit(place-1, cloneValue(value), sum == store.Checksum(keys[place-1], value))
	}))
}

// cloneValue never returns nil.
func cloneValue(value []byte) []byte { return notNull(bytes.Clone(value)) }

func (j *journal) Get(ctx context.Context, keys [][]byte) ([][]byte, error) {
	values := make([][]byte, len(keys))
	var unknown [][]byte
	var places []int
	for i, key := range keys {
		value, isKnown := j.lookUp(key)
		values[i] = bytes.Clone(value)
		if !isKnown {
			unknown, places = append(unknown, key), append(places, i)
		}
	}
	if len(unknown) == 0 {
		return values, nil
	}
	var damage error
	j.queueGet(unknown, func(i int, value []byte, isIntact bool) {
		values[places[i]] = value
		if !isIntact {
			damage = errEntryChecksum
		}
	})
	if err := j.tx.flush(ctx, writeTimeout); err != nil {
		return nil, err
	}
	return values, damage
}

// selectEntries takes up to $4 entries from $2 up to $3, and ends with the one that takes it past $5 bytes.
// The empty key is that of the mark, which is no entry.
func selectEntries(order string) string {
	return `SELECT key, checksum, value FROM (
			SELECT *, sum(size) OVER (ORDER BY ` + order + ` ROWS UNBOUNDED PRECEDING) - size AS before FROM (
				SELECT *, octet_length(key) + octet_length(value) AS size FROM warm.warm_journal
				WHERE store = $1 AND key >= $2 AND key < $3 AND key <> '' ORDER BY ` + order + ` LIMIT $4) next) page
		WHERE before < $5 ORDER BY ` + order
}

func (j *journal) Scan(ctx context.Context, keys store.KeyRange) ([]store.Entry, error) {
	order := `key`
	if keys.Reverse {
		order = `key DESC`
	}
	var page []store.Entry
	var key, value pgtype.DriverBytes
	var sum int64
	var damage error
	j.queueWrites()
	j.tx.queue(selectEntries(order),
		j.storeKey, notNull(keys.From), notNull(keys.To), min(keys.Limit, rowsAtOnce), pageBytes).
		Query(each([]any{&key, &sum, &value}, func() {
			page = append(page, store.Entry{Key: bytes.Clone(key), Value: cloneValue(value)})
			if sum != store.Checksum(key, value) {
				damage = errEntryChecksum
			}
		}))
	if err := j.tx.flush(ctx, writeTimeout); err != nil {
		return nil, err
	}
	return page, damage
}

func (j *journal) Fetch(ctx context.Context, keys []record.Key, withVectors bool) ([]record.Record, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	return j.tx.readRecords(ctx, j.storeKey, selectInOrder(fromNames, withVectors), namesOf(j.storeKey, keys))
}

func (j *journal) FetchNumbers(ctx context.Context, numbers []int64, withVectors bool) ([]record.Record, error) {
	var known []record.Record
	for _, number := range numbers {
		i := slices.IndexFunc(j.records, func(r record.Record) bool { return r.Number == number })
		if i >= 0 && withVectors {
			known = append(known, j.records[i])
		}
	}
	if len(known) == len(numbers) {
		return known, nil
	}
	return j.tx.readRecords(ctx, j.storeKey, selectInOrder(fromNumbers, withVectors), j.storeKey, numbers)
}

func (j *journal) Write(ctx context.Context, deletes [][]byte, puts []store.Entry) error {
	for _, key := range deletes {
		if err := j.buffer(ctx, key, nil); err != nil {
			return err
		}
	}
	for _, entry := range puts {
		if err := j.buffer(ctx, entry.Key, cloneValue(entry.Value)); err != nil {
			return err
		}
	}
	return nil
}

func (j *journal) buffer(ctx context.Context, key, value []byte) error {
	j.unsent[string(key)] = value
	delete(j.fetched, string(key))
	j.unsentBytes += int64(len(key) + len(value) + entryBytes)
	if j.unsentBytes < int64(fair.StepSize(ctx, bytesAtOnce)) {
		return nil
	}
	j.queueWrites()
	return j.tx.flush(ctx, writeTimeout)
}

// queueWrites must be called before the transaction commits.
func (j *journal) queueWrites() {
	var deleted, keys, values [][]byte
	var sums []int64
	for name, value := range j.unsent {
		key := []byte(name)
		if value == nil {
			deleted = append(deleted, key)
		} else {
			keys, sums, values = append(keys, key), append(sums, store.Checksum(key, value)), append(values, value)
		}
	}
	if len(deleted) > 0 {
		j.tx.queue(`DELETE FROM warm.warm_journal WHERE store = $1 AND key = ANY ($2)`, j.storeKey, deleted)
	}
	if len(keys) > 0 {
		j.tx.queue(`INSERT INTO warm.warm_journal SELECT $1, * FROM unnest($2::bytea[], $3::bigint[], $4::bytea[])
			ON CONFLICT (store, key) DO UPDATE SET checksum = excluded.checksum, value = excluded.value`,
			j.storeKey, keys, sums, values)
	}
	clear(j.unsent)
	j.unsentBytes = 0
}

// dropIfDamaged takes the error of an erasure. If damage has stopped that, it deletes the whole journal instead.
func (j *journal) dropIfDamaged(err error) error {
	if !errors.Is(err, record.ErrDamaged) || j.tx.conn.hasFailedTransaction() {
		return err
	}
	clear(j.fetched)
	clear(j.unsent)
	j.tx.queue(`DELETE FROM warm.warm_journal WHERE store = $1`, j.storeKey)
	return nil
}

// deleteJournal deletes, in steps, the journal of a store that is erased or gone.
func deleteJournal(ctx context.Context, c *client, storeKey int64) error {
	// After a failover, the key may be that of a store in use.
	const deleteSome = `WITH deleted AS (DELETE FROM warm.warm_journal WHERE store = $1 AND key = ANY (ARRAY(
				SELECT key FROM warm.warm_journal WHERE store = $1 AND key >= $2 ORDER BY key LIMIT $3))
			AND NOT EXISTS (SELECT FROM warm.stores WHERE key = $1 AND state <> 'erased') RETURNING key)
		SELECT key FROM deleted ORDER BY key DESC LIMIT 1`
	for last, more := []byte{}, true; more; {
		more = false
		err := c.write(ctx, func(t *transaction) error {
			// A process that only erases may find a schema as version 0.2.0 left it.
			var hasJournal bool
			queueHasTable(t, "warm_journal", &hasJournal)
			if err := t.flush(ctx, lockTimeout); err != nil || !hasJournal {
				return err
			}
			t.queue(deleteSome, storeKey, last, rowsPerStep).Query(each([]any{&last}, func() { more = true }))
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
