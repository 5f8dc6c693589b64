package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

var must = enginetest.Must

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m.Run)) }

func connect(t *testing.T, url, schema string) *Database {
	d, err := Connect(Config{URL: url, Schema: schema, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func newDatabase(t *testing.T) *Database {
	d := connect(t, postgrestest.URL(t), postgrestest.Schema(t)+` Odd"; warm.$1`)
	must(t, d.Prepare(t.Context()))
	return d
}

// session runs work on one of the database's connections.
func session(t *testing.T, d *Database, work func(*pgx.Conn) error) {
	t.Helper()
	conn, err := d.client.acquire(t.Context(), readLane, time.Minute)
	must(t, err)
	defer conn.Release()
	must(t, work(conn.Conn))
}

func exec(t *testing.T, d *Database, statement string) {
	t.Helper()
	session(t, d, func(conn *pgx.Conn) error {
		_, err := conn.Exec(t.Context(), d.client.sql(statement))
		return err
	})
}

func countRows(t *testing.T, d *Database, table string) (count int) {
	t.Helper()
	session(t, d, func(conn *pgx.Conn) error {
		return conn.QueryRow(t.Context(), d.client.sql(`SELECT count(*) FROM warm.`+table)).Scan(&count)
	})
	return count
}

func open(t *testing.T, d *Database) store.Store {
	s, err := d.Open(t.Context(), "a", storetest.Space, true)
	must(t, err)
	return s
}

func document(id, text string) record.Record {
	return record.Record{
		Key:      record.Key{Kind: record.Document, ID: id},
		Text:     text,
		Metadata: []byte(`{}`),
		Vector:   []float32{1, 2},
	}
}

func put(t *testing.T, s store.Store, records ...record.Record) {
	t.Helper()
	_, err := s.Commit(t.Context(), store.Batch{Puts: records})
	must(t, err)
}

func ignore[T any](T) error { return nil }

func failsWith(t *testing.T, want, got error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Backend { return newDatabase(t) })
}

func TestScansCrossPagesOfAnySize(t *testing.T) {
	s := open(t, newDatabase(t))
	var records []record.Record
	var deleted []record.Key
	var want []int64
	for i := range 3 * pageRows {
		r := document(fmt.Sprint(i), "")
		if i < 50 {
			r.Text = strings.Repeat("x", pageBytes/16)
		}
		records = append(records, r)
		// More than a page in a row are deleted.
		if i >= 100 && i < 110+2*pageRows {
			deleted = append(deleted, r.Key)
		} else {
			want = append(want, int64(i+1))
		}
	}
	put(t, s, records...)
	_, err := s.Commit(t.Context(), store.Batch{Deletes: deleted})
	must(t, err)
	var changed, held []int64
	_, err = s.Changes(t.Context(), 0, func(c store.Change) error {
		if !c.Deleted {
			changed = append(changed, c.Record.Number)
		}
		return nil
	})
	must(t, err)
	_, err = s.Snapshot(t.Context(), nil, func(r record.Record) error { held = append(held, r.Number); return nil })
	must(t, err)
	if !slices.Equal(changed, want) || !slices.Equal(held, want) {
		t.Errorf("got changes %v and snapshot %v, want %v", changed, held, want)
	}
}

func TestDamageIsRefused(t *testing.T) {
	for _, damage := range []string{
		`UPDATE warm.records SET text = 'other'`,
		`UPDATE warm.records SET metadata = '{"a":1}'`,
		`UPDATE warm.records SET name = ''`,
		`UPDATE warm.vectors SET vector = '12345678'`,
		`DELETE FROM warm.vectors`,
		`DELETE FROM warm.records`,
	} {
		d := newDatabase(t)
		s := open(t, d)
		put(t, s, document("a", "text"))
		exec(t, d, damage)
		if _, err := s.Snapshot(t.Context(), nil, ignore); !errors.Is(err, record.ErrDamaged) {
			t.Errorf("%s: got %v, want ErrDamaged", damage, err)
		}
	}
}

// isStale checks every way to read.
func isStale(t *testing.T, s store.Store) {
	t.Helper()
	ctx := t.Context()
	second := func(_ any, err error) error { return err }
	for name, err := range map[string]error{
		"Version":  second(s.Version(ctx)),
		"Fetch":    second(s.Fetch(ctx, []record.Key{document("a", "").Key}, false)),
		"Vectors":  second(s.Vectors(ctx, []int64{1}, 1)),
		"Changes":  second(s.Changes(ctx, 0, ignore)),
		"Snapshot": second(s.Snapshot(ctx, nil, ignore)),
	} {
		if !errors.Is(err, store.ErrStale) {
			t.Errorf("%s: got %v, want ErrStale", name, err)
		}
	}
}

func TestAVersionThatIsGivenAgainIsNoticed(t *testing.T) {
	d := newDatabase(t)
	s := open(t, d)
	put(t, s, document("a", "kept"))
	put(t, s, document("a", "lost"))
	_, err := s.Changes(t.Context(), 0, ignore)
	must(t, err)
	exec(t, d, `DELETE FROM warm.commits WHERE version = 2; UPDATE warm.stores SET version = 1`)
	for range 3 {
		isStale(t, s)
		put(t, open(t, d), document("a", "new"))
	}
}

func TestAStoreThatAnotherProcessErasesTakesNoWrite(t *testing.T) {
	d := newDatabase(t)
	s := open(t, d)
	put(t, s, document("a", ""))
	must(t, d.Delete(t.Context(), "a", ""))
	for _, table := range []string{"stores", "commits", "records", "vectors"} {
		if left := countRows(t, d, table); left > 0 {
			t.Errorf("%s keeps %d rows", table, left)
		}
	}
	put(t, open(t, d), document("a", "in a new store"))
	isStale(t, s)
	_, err := s.Commit(t.Context(), store.Batch{Puts: []record.Record{document("b", "")}})
	failsWith(t, store.ErrStale, err)
}

func TestCleanupDeletesOnlyWhatIsOld(t *testing.T) {
	d, ctx := newDatabase(t), t.Context()
	put(t, open(t, d), document("a", "replaced"))
	published, err := d.Draft(ctx, "a", storetest.Space)
	must(t, err)
	_, err = published.Publish(ctx, true)
	must(t, err)
	abandoned, err := d.Draft(ctx, "a", storetest.Space)
	must(t, err)
	many := make([]record.Record, 4500)
	for i := range many {
		many[i] = document(fmt.Sprint(i), "")
		many[i].Number = int64(i + 1)
	}
	must(t, abandoned.Add(ctx, many))
	behind, s := open(t, d), open(t, d)
	var last store.Version
	for i := range store.KeptVersions + 1 {
		life := time.Duration(i%2) * time.Hour
		result, err := s.Commit(ctx, store.Batch{
			Puts:        []record.Record{document("a", "")},
			Idempotency: &store.IdempotencyRecord{Key: fmt.Sprint(i), Expires: time.Now().Add(life)},
		})
		must(t, err)
		last = result.Version
	}
	_, err = s.Changes(ctx, last, ignore)
	must(t, err)
	cleanUp := func(want ...int) {
		t.Helper()
		must(t, d.Cleanup(ctx))
		var got []int
		for _, table := range []string{"stores", "records", "vectors", "commits", "receipts"} {
			got = append(got, countRows(t, d, table))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v rows, want %v", got, want)
		}
	}
	cleanUp(3, 4502, 4502, store.KeptVersions+4, store.KeptVersions/2)
	exec(t, d, `UPDATE warm.stores SET since = since - interval '23 hours';
		UPDATE warm.commits SET at = at - interval '23 hours'`)
	cleanUp(2, 2, 2, store.KeptVersions+3, store.KeptVersions/2)
	failsWith(t, record.ErrUnavailable, abandoned.Add(ctx, nil))
	isStale(t, behind)
	_, err = s.Changes(ctx, last-store.KeptVersions, ignore)
	must(t, err)
	_, err = s.Changes(ctx, last-store.KeptVersions-1, ignore)
	failsWith(t, store.ErrChangesGone, err)
	exec(t, d, `UPDATE warm.stores SET since = since - interval '1 hour'`)
	cleanUp(1, 1, 1, store.KeptVersions+1, store.KeptVersions/2)
}

func TestASchemaThatIsNotOursIsRefusedUntouched(t *testing.T) {
	d := newDatabase(t)
	s, starting := open(t, d), connect(t, postgrestest.URL(t), d.client.schema)
	exec(t, d, `UPDATE warm.warm_format SET version = version + 1`)
	failsWith(t, record.ErrIncompatible, starting.Prepare(t.Context()))
	_, readErr := s.Version(t.Context())
	_, writeErr := s.Commit(t.Context(), store.Batch{Puts: []record.Record{document("a", "")}})
	_, draftErr := d.Draft(t.Context(), "a", storetest.Space)
	for _, err := range []error{d.Check(t.Context()), readErr, writeErr, draftErr} {
		failsWith(t, errMigrated, err)
	}
	if stores, records := countRows(t, d, "stores"), countRows(t, d, "records"); stores != 1 || records != 0 {
		t.Errorf("it has %d stores and %d records", stores, records)
	}

	exec(t, d, `DROP TABLE warm.warm_format, warm.stores, warm.commits`)
	if err := starting.Prepare(t.Context()); err == nil || !strings.Contains(err.Error(), "another program's tables") {
		t.Errorf("got %v", err)
	}
	failsWith(t, record.ErrUnavailable, d.Check(t.Context()))
}

func TestAUserWhoOwnsOnlyItsSchemaIsEnough(t *testing.T) {
	server := postgrestest.Start(t)
	config, err := pgx.ParseConfig(server.URL())
	must(t, err)
	server.Exec(t, fmt.Sprintf(`REVOKE CREATE ON DATABASE %[1]s FROM %[2]s; CREATE SCHEMA own AUTHORIZATION %[2]s;
		ALTER ROLE %[2]s SET default_transaction_isolation = serializable;
		ALTER ROLE %[2]s SET synchronous_commit = off`, config.Database, config.User))
	err = connect(t, server.URL(), "other").Prepare(t.Context())
	if !errors.Is(err, record.ErrUnavailable) || !strings.Contains(err.Error(), "CREATE") {
		t.Errorf("got %v", err)
	}
	d := connect(t, server.URL(), "own")
	must(t, d.Prepare(t.Context()))
	var commit, isolation string
	must(t, d.client.write(t.Context(), func(tx *transaction) error {
		tx.queue(`SELECT current_setting('synchronous_commit'), current_setting('transaction_isolation')`).
			QueryRow(into(&commit, &isolation))
		return nil
	}))
	if commit != "on" || isolation != "read committed" {
		t.Errorf("a write has synchronous_commit %s and isolation %s", commit, isolation)
	}
}

// urlOfDatabase names another database on the tests' server.
func urlOfDatabase(t *testing.T, name string) string {
	url := postgrestest.URL(t)
	config, err := pgx.ParseConfig(url)
	must(t, err)
	return strings.Replace(url, fmt.Sprint(config.Port, "/", config.Database), fmt.Sprint(config.Port, "/", name), 1)
}

func TestAnyRefusalOfASessionIsAnOutage(t *testing.T) {
	err := connect(t, urlOfDatabase(t, "template0"), "a").Prepare(t.Context())
	failsWith(t, record.ErrUnavailable, err)
	if !strings.HasSuffix(err.Error(), "unavailable: it refused the session, with SQLSTATE 55000") {
		t.Error(err)
	}
}

func TestAFullPoolIsNoOutage(t *testing.T) {
	d := newDatabase(t)
	for range defaultConnections / 4 {
		conn, err := d.client.acquire(t.Context(), scanLane, time.Minute)
		must(t, err)
		defer conn.Release()
	}
	_, err := d.client.acquire(t.Context(), scanLane, time.Millisecond)
	failsWith(t, record.ErrBusy, err)
}

func TestAWriteHasALimitOnItsWholeTransaction(t *testing.T) {
	d := newDatabase(t)
	var limit string
	must(t, d.client.write(t.Context(), func(tx *transaction) error {
		tx.queue(`SHOW transaction_timeout`).QueryRow(into(&limit))
		return nil
	}))
	if limit != "2min" {
		t.Errorf("a write's transaction_timeout is %s", limit)
	}
}

func TestBadSettingsNameTheCauseAndNotThePassword(t *testing.T) {
	good := postgrestest.URL(t)
	config, err := pgx.ParseConfig(good)
	must(t, err)
	const secret = "s3cret"
	noFile := t.TempDir() + "/absent"
	for _, c := range []struct{ url, schema, want string }{
		{"postgresql://app:" + secret + "/%zz@127.0.0.1/app", "a", "percent-encoded"},
		{"postgresql://app:" + secret + "@127.0.0.1/app?sslmode=verify-full&sslrootcert=" + noFile, "a", "absent"},
		{"postgresql://app:p@" + secret + "@127.0.0.1/app", "a", "percent-encoded"},
		{"postgresql://app:12/" + secret + "@127.0.0.1/app", "a", "percent-encoded"},
		{"jdbc:postgresql://127.0.0.1/app?user=app&password=" + secret, "a", "must be like"},
		{"DATABASE_URL=postgresql://127.0.0.1/app", "a", "must be like"},
		{"Host=127.0.0.1;Password=" + secret, "a", "must be like"},
		{good, strings.Repeat("é", 32), "63 bytes"},
		{good, "pg_own", "pg_"},
		{strings.Replace(good, postgrestest.Password, secret, 1), "a", "refused the user or the password"},
		{urlOfDatabase(t, "absent"), "a", "no database of that name"},
	} {
		d, err := Connect(Config{URL: c.url, Schema: c.schema, Log: slog.New(slog.DiscardHandler)})
		if err == nil {
			// A URL that should have been refused names no server of this test's, and must not be dialled.
			if parsed, _ := parseURL(c.url, ""); parsed.conn.Port == config.Port {
				err = d.Prepare(t.Context())
			}
			must(t, d.Close())
		}
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), secret) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// heapWatch is a context that measures the live heap whenever the work under it asks whether to go on.
type heapWatch struct {
	context.Context
	peak atomic.Int64
}

func (w *heapWatch) Err() error {
	w.peak.Store(max(w.peak.Load(), enginetest.HeapBytes()))
	return nil
}

func TestALargeDeleteTakesLittleMemoryForEachKey(t *testing.T) {
	const keys, mostPerKey = 60_000, 32
	s := open(t, newDatabase(t))
	put(t, s, document("0", ""), document(fmt.Sprint(keys-1), ""))
	var batch store.Batch
	for i := range keys {
		batch.Deletes = append(batch.Deletes, document(fmt.Sprint(i), "").Key)
	}
	watch, before := &heapWatch{Context: context.Background()}, enginetest.HeapBytes()
	result, err := s.Commit(watch, batch)
	must(t, err)
	if perKey := (watch.peak.Load() - before) / keys; perKey > mostPerKey || result.Deleted != 2 {
		t.Errorf("it deleted %d records, and took %d bytes for each key", result.Deleted, perKey)
	}
	var deleted []int64
	_, err = s.Changes(t.Context(), 1, func(c store.Change) error {
		deleted = append(deleted, c.Record.Number)
		return nil
	})
	if err != nil || len(deleted) != 2 {
		t.Errorf("a replica would learn of the deletes %v (%v)", deleted, err)
	}
}
