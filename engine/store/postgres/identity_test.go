package postgres

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

// A sharedSchema starts servers on one schema.
type sharedSchema struct {
	t    *testing.T
	name string
}

func newSharedSchema(t *testing.T) sharedSchema { return sharedSchema{t, postgrestest.Schema(t)} }

func (s sharedSchema) connect(config Config) *Database {
	config.URL, config.Schema, config.Log = postgrestest.URL(s.t), s.name, slog.New(slog.DiscardHandler)
	d, err := Connect(config)
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, d.Close()) })
	return d
}

func (s sharedSchema) start(config Config) *Database {
	s.t.Helper()
	d := s.connect(config)
	must(s.t, d.Prepare(s.t.Context()))
	return d
}

func (s sharedSchema) refuses(config Config, owner string) {
	s.t.Helper()
	err := s.connect(config).Prepare(s.t.Context())
	failsWith(s.t, record.ErrUnavailable, err)
	if !strings.HasPrefix(err.Error(), wire.SchemaTakenPrefix+owner) {
		s.t.Errorf("got %v, want the owner %s", err, owner)
	}
}

// everyCallFails tries each way to the schema, with a store that was opened earlier.
func everyCallFails(t *testing.T, want error, d *Database, opened store.Store) {
	t.Helper()
	ctx, space := t.Context(), storetest.Space
	second := func(_ any, err error) error { return err }
	for call, err := range map[string]error{
		"Check":     d.Check(ctx),
		"Open":      second(d.Open(ctx, "absent", space, false)),
		"Tenants":   second(d.Tenants(ctx)),
		"Inventory": second(d.Inventory(ctx, space)),
		"Usage":     second(d.Usage(ctx, "a", space)),
		"Replaced":  second(d.Replaced(ctx, "a")),
		"Draft":     second(d.Draft(ctx, "a", space)),
		"Delete":    d.Delete(ctx, "a", ""),
		"Cleanup":   d.Cleanup(ctx),
		"Version":   second(opened.Version(ctx)),
		"Snapshot":  second(opened.Snapshot(ctx, nil, ignore)),
		"Commit":    second(opened.Commit(ctx, store.Batch{Puts: []record.Record{document("late", "")}})),
	} {
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", call, err, want)
		}
	}
}

func dropSchema(t *testing.T, d *Database) {
	exec(t, d, `DROP SCHEMA `+pgx.Identifier{d.client.schema}.Sanitize()+` CASCADE`)
}

func TestReplicasThatStartTogetherAgreeOnOneID(t *testing.T) {
	schema := newSharedSchema(t)
	startTogether := func() string {
		var replicas []*Database
		var group sync.WaitGroup
		for range 4 {
			d := schema.connect(Config{Owner: "team/a"})
			replicas = append(replicas, d)
			group.Go(func() { _ = d.Prepare(t.Context()) })
		}
		group.Wait()
		for _, d := range replicas {
			if d.StorageID() == "" || d.StorageID() != replicas[0].StorageID() {
				t.Fatalf("got the ids %q and %q", replicas[0].StorageID(), d.StorageID())
			}
		}
		return replicas[0].StorageID()
	}
	id := startTogether()
	later := schema.start(Config{})
	if later.StorageID() != id {
		t.Errorf("got %q, and after a restart %q", id, later.StorageID())
	}
	exec(t, later, `DROP TABLE warm.warm_storage`) // as version 0.2.0 leaves a schema
	if startTogether() == id {
		t.Error("the id is not random")
	}
}

func TestAnOlderReplicaHoldsUpNoClaimAndKeepsItsFormat(t *testing.T) {
	schema := newSharedSchema(t)
	older := schema.start(Config{})
	exec(t, older, `DROP TABLE warm.warm_storage`)
	export, err := older.client.beginUnchecked(t.Context(), scanLane, `BEGIN`,
		`SELECT FROM warm.warm_format, warm.stores, warm.records`)
	must(t, err)
	defer export.end()
	must(t, export.flush(t.Context(), readTimeout))
	if d := schema.start(Config{Owner: "team/a"}); countRows(t, d, "warm_format WHERE version = 1") != 1 {
		t.Error("the format has changed")
	}
}

func TestASchemaHasOneOwnerUntilItIsTakenOver(t *testing.T) {
	schema := newSharedSchema(t)
	standalone := schema.start(Config{})
	first := schema.start(Config{Owner: "team/a"})
	opened := open(t, first)
	put(t, opened, document("a", "kept"))
	schema.refuses(Config{Owner: "team/b"}, "team/a")
	schema.refuses(Config{Owner: "team/b", TakeOverFrom: "team/c"}, "team/a")
	must(t, errors.Join(first.Check(t.Context()), schema.start(Config{}).Check(t.Context())))

	second := schema.start(Config{Owner: "team/b", TakeOverFrom: "team/a"})
	everyCallFails(t, ErrTaken, first, opened)
	schema.refuses(Config{Owner: "team/a"}, "team/b")
	must(t, standalone.Check(t.Context()))
	if records := countRows(t, second, "records"); records != 1 || second.StorageID() != first.StorageID() {
		t.Errorf("the new owner has %d records, and the id %q", records, second.StorageID())
	}
}

func TestATakeOverThatIsLeftInPlaceIsNotRepeated(t *testing.T) {
	a, b := Config{Owner: "team/a", TakeOverFrom: "team/b"}, Config{Owner: "team/b", TakeOverFrom: "team/a"}
	schema := newSharedSchema(t)
	schema.start(Config{Owner: a.Owner})
	schema.start(b)
	schema.start(b)
	schema.start(a)
	schema.refuses(b, "team/a; this server's take-over from it has been used")

	// An owner that has removed the setting can use it again.
	schema.start(Config{Owner: a.Owner})
	schema.start(Config{Owner: "team/c", TakeOverFrom: a.Owner})
	schema.start(Config{Owner: b.Owner, TakeOverFrom: "team/c"})
	schema.start(a)

	// A setting is used up even if there was nothing to take.
	schema = newSharedSchema(t)
	schema.start(b)
	schema.start(a)
	schema.refuses(b, "team/a")
}

func TestAnUnguardedServerStopsWhenItsSchemaIsDroppedOrMadeAnew(t *testing.T) {
	schema := newSharedSchema(t)
	d := schema.start(Config{})
	opened := open(t, d)
	dropSchema(t, d)
	everyCallFails(t, tablesGone, d, opened)
	d.goneSince = d.goneSince.Add(-recreateDelay)
	failsWith(t, tablesGone, d.Check(t.Context()))

	restarted := schema.start(Config{})
	everyCallFails(t, errSchemaReplaced, d, opened)

	lost := restarted.StorageID()
	exec(t, d, `DROP TABLE warm.warm_format, warm.stores, warm.commits, warm.records, warm.vectors, warm.receipts`)
	if schema.start(Config{}).StorageID() == lost {
		t.Error("new tables have the id of the old ones")
	}
}

func TestAGuardedServerMakesItsSchemaAnewAfterAWhile(t *testing.T) {
	schema := newSharedSchema(t)
	guarded := Config{Owner: "team/a", IsGuarded: func() bool { return true }}
	d, replica := schema.start(guarded), schema.start(guarded)
	lost, opened := d.StorageID(), open(t, d)
	dropSchema(t, d)
	everyCallFails(t, tablesGone, d, opened)

	d.goneSince = d.goneSince.Add(-recreateDelay)
	must(t, d.Check(t.Context()))
	must(t, replica.Check(t.Context()))
	if d.StorageID() == lost || replica.StorageID() != d.StorageID() {
		t.Errorf("after %q, got the ids %q and %q", lost, d.StorageID(), replica.StorageID())
	}
	_, err := opened.Version(t.Context())
	failsWith(t, store.ErrStale, err)
}

func TestAnEraseLeavesNoDraftAndFinishesAnEarlierOne(t *testing.T) {
	d := newDatabase(t)
	interrupted := open(t, d)
	put(t, interrupted, document("a", ""))
	exec(t, d, `UPDATE warm.stores SET state = 'erased'`)
	_, err := d.Draft(t.Context(), "a", storetest.Space)
	must(t, err)
	// The draft may be a new owner's, whom an erase of the old store does not concern.
	must(t, d.Delete(t.Context(), "a", interrupted.ID()))
	if stores, records := countRows(t, d, "stores"), countRows(t, d, "records"); stores != 1 || records != 0 {
		t.Errorf("%d stores and %d records are left", stores, records)
	}
	must(t, d.Delete(t.Context(), "a", ""))
	if stores := countRows(t, d, "stores"); stores != 0 {
		t.Errorf("%d stores are left", stores)
	}
}
