package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func prepare(t *testing.T, url, schema string) *Database {
	t.Helper()
	d := connect(t, url, schema)
	must(t, d.Prepare(t.Context()))
	return d
}

// outsider is another program's session.
func outsider(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// work does what a tenant's requests do, among them a read while it holds the write lock.
func work(ctx context.Context, d *Database, tenant string, rounds int) error {
	ctx = fair.WithTenant(ctx, tenant)
	s, err := d.Open(ctx, tenant, storetest.Space, true)
	for i := 0; i < rounds && err == nil; i++ {
		err = writeAfterReading(ctx, s, document(fmt.Sprint(i), "text"))
	}
	return err
}

func writeAfterReading(ctx context.Context, s store.Store, r record.Record) error {
	lock, err := s.Lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Release()
	if _, err := s.Changes(ctx, 0, ignore); err != nil {
		return err
	}
	if _, err := lock.Commit(ctx, store.Batch{Puts: []record.Record{r}}); err != nil {
		return err
	}
	found, err := s.Fetch(ctx, []record.Key{r.Key}, true)
	if err == nil && len(found) != 1 {
		return errors.New("a write cannot be read")
	}
	return err
}

// crowd has twelve tenants work at once on each of the databases.
func crowd(t *testing.T, databases ...*Database) {
	t.Helper()
	var tenants sync.WaitGroup
	for i := range 12 * len(databases) {
		tenants.Go(func() {
			if err := work(t.Context(), databases[i/12], fmt.Sprint("t", i%12), 5); err != nil {
				t.Error(err)
			}
		})
	}
	tenants.Wait()
}

func eventuallyTrue(t *testing.T, what string, holds func() bool) {
	t.Helper()
	enginetest.Eventually(t, func() error {
		if !holds() {
			return errors.New("not yet: " + what)
		}
		return nil
	})
}

func TestOneConnectionIsEnough(t *testing.T) {
	t.Parallel()
	url, schema := postgrestest.URL(t)+"?pool_max_conns=1", postgrestest.Schema(t)
	a, b := prepare(t, url+"&application_name="+schema, schema), prepare(t, url, schema)
	crowd(t, a, b)
	const count = `SELECT count(*) FROM pg_stat_activity WHERE application_name = current_setting('application_name')`
	if got := ask[int](t, a, count); got != 1 {
		t.Errorf("it has %d connections", got)
	}
}

func TestAReadThatWaitsForAConnectionIsServedOnceItsStoreIsLocked(t *testing.T) {
	t.Parallel()
	d := prepare(t, postgrestest.URL(t)+"?pool_max_conns=1", postgrestest.Schema(t))
	conn, err := d.client.acquire(t.Context(), writeLane, readTimeout)
	must(t, err)
	defer conn.Release()
	l := newLender()
	var reclaim func()
	got, err := l.borrowOr(t.Context(), func(ctx context.Context) (lease, error) {
		reclaim = l.lend(conn.connection)
		return d.client.pool.acquire(ctx, readLane)
	})
	must(t, err)
	if got.connection != conn.connection {
		t.Error("the read has another connection")
	}
	got.Release()
	reclaim()
}

func TestNoisyTenantsLeaveConnectionsForAQuietOneAndForTheServer(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2, 3, defaultConnections} {
		t.Run(fmt.Sprint(size, " connections"), func(t *testing.T) {
			t.Parallel()
			d := prepare(t, fmt.Sprint(postgrestest.URL(t), "?pool_max_conns=", size), postgrestest.Schema(t))
			noisy, stop := context.WithCancel(t.Context())
			var noise sync.WaitGroup
			defer noise.Wait()
			defer stop()
			stores := map[string]store.Store{}
			for i := range size + 4 {
				tenant := fmt.Sprint("noisy", i)
				s, err := d.Open(noisy, tenant, storetest.Space, true)
				must(t, err)
				put(t, s, document("a", ""))
				stores[tenant] = s
			}
			lockAll := d.client.sql(`BEGIN; SELECT FROM warm.stores FOR UPDATE`)
			_, err := outsider(t, postgrestest.URL(t)).Exec(noisy, lockAll)
			must(t, err)
			for tenant, s := range stores {
				ctx := fair.WithTenant(noisy, tenant)
				stall := func(record.Record) error { <-ctx.Done(); return ctx.Err() }
				noise.Go(func() { _, _ = s.Snapshot(ctx, nil, stall) })
				noise.Go(func() { _, _ = s.Commit(ctx, store.Batch{Puts: []record.Record{document("b", "")}}) })
			}
			hasItsShare := func() bool { return d.client.pool.shares.scansHeld() == size/2 }
			eventuallyTrue(t, "the scans have their share", hasItsShare)

			must(t, work(t.Context(), d, "quiet", 1))
			must(t, d.Check(t.Context()))
			_, err = d.Inventory(t.Context(), storetest.Space)
			must(t, err)
		})
	}
}

func TestWritesThatHangLeaveConnectionsForReads(t *testing.T) {
	t.Parallel()
	d := prepare(t, postgrestest.URL(t)+"?pool_max_conns=4", postgrestest.Schema(t))
	for i := range 3 {
		conn, err := d.client.acquire(fair.WithTenant(t.Context(), fmt.Sprint(i)), writeLane, lockTimeout)
		must(t, err)
		defer conn.Release()
	}
	_, err := d.client.acquire(fair.WithTenant(t.Context(), "fourth"), writeLane, cancelDelay)
	failsWith(t, record.ErrBusy, err)
	must(t, d.Check(t.Context()))
}

func TestAWriteOutlastsALongLock(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	s := open(t, prepare(t, server.URL(), "warm"))
	holder := outsider(t, server.URL())
	_, err := holder.Exec(t.Context(), `BEGIN; SELECT FROM warm.stores FOR UPDATE`)
	must(t, err)
	written := make(chan error, 1)
	go func() {
		_, err := s.Commit(t.Context(), store.Batch{Puts: []record.Record{document("a", "")}})
		written <- err
	}()
	eventuallyTrue(t, "it has tried twice", func() bool { return strings.Count(server.Log(), "lock timeout") >= 2 })
	must(t, holder.Close(t.Context()))
	must(t, <-written)
}

func TestThePoolFollowsEachKindOfLimit(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	d := prepare(t, server.URL(), "warm")
	awaitCapacity := func(want int) {
		t.Helper()
		eventuallyTrue(t, fmt.Sprint("a capacity of ", want), func() bool {
			must(t, d.Check(t.Context()))
			return d.client.pool.shares.capacity() == want
		})
		crowd(t, d)
	}
	awaitCapacity(defaultConnections)
	server.Exec(t, `ALTER ROLE warm CONNECTION LIMIT 8`)
	awaitCapacity(4)
	server.Exec(t, `ALTER DATABASE warm CONNECTION LIMIT 3`)
	awaitCapacity(2)
	server.Exec(t, `ALTER ROLE warm CONNECTION LIMIT -1; ALTER DATABASE warm CONNECTION LIMIT -1`)
	awaitCapacity(defaultConnections)
	if strings.Contains(server.Log(), "too many") {
		t.Errorf("a connection was refused:\n%s", server.Log())
	}
	server.Exec(t, `ALTER SYSTEM SET max_connections = 13`)
	server.Restart(t)
	eventuallyTrue(t, "it has reconnected", func() bool { return d.Check(t.Context()) == nil })
	awaitCapacity(5)
}

func TestALimitThatWasNotForeseenFailsNoRequest(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	a, b := prepare(t, server.URL(), "warm"), prepare(t, server.URL(), "warm")
	server.Exec(t, `ALTER ROLE warm CONNECTION LIMIT 2`)
	crowd(t, a, b)
	if refused := strings.Count(server.Log(), "too many connections"); refused == 0 || refused > 4 {
		t.Errorf("%d connections were refused", refused)
	}
}

func TestOneBrokenConnectionClosesNoOther(t *testing.T) {
	t.Parallel()
	d := prepare(t, postgrestest.URL(t), postgrestest.Schema(t))
	kept, err := d.client.acquire(t.Context(), readLane, readTimeout)
	must(t, err)
	broken, err := d.client.acquire(t.Context(), readLane, readTimeout)
	must(t, err)
	kept.Release()
	b := batchOf(`SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)`)
	failsWith(t, record.ErrUnavailable, d.client.send(t.Context(), broken, b, readTimeout))
	broken.Release()
	if ask[uint32](t, d, `SELECT pg_backend_pid()`) != kept.PgConn().PID() {
		t.Error("the other connection was replaced")
	}
}

func TestACancelledRequestStopsItsStatementAndKeepsItsConnection(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	checkCancelling(t, server, server.URL())
}

func TestARequestToCancelThatHangsFailsNoOtherStatement(t *testing.T) {
	t.Parallel()
	url := postgrestest.URL(t) + "?pool_max_conns=1"
	d := connect(t, url, postgrestest.Schema(t))
	parsed, err := parseURL(url, "")
	must(t, err)
	var dialer net.Dialer
	var hangs atomic.Bool
	parsed.conn.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if hangs.Swap(false) {
			<-t.Context().Done()
		}
		return dialer.DialContext(ctx, network, address)
	}
	d.client.pool.dial = func(ctx context.Context) (*connection, error) { return dial(ctx, parsed) }
	must(t, d.client.query(t.Context(), batchOf(`SELECT pg_sleep(1)`)))

	hangs.Store(true)
	abandoned, cancel := context.WithTimeout(t.Context(), 5*cancelDelay)
	defer cancel()
	_ = d.client.query(abandoned, batchOf(`SELECT pg_sleep(1)`))
	hangs.Store(false)
	must(t, d.client.query(t.Context(), batchOf(`SELECT`)))
}

func checkCancelling(t *testing.T, server *postgrestest.Server, url string) {
	const sleepers = `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'`
	d := prepare(t, url, "warm")
	for range 3 {
		ctx, cancel := context.WithCancel(t.Context())
		conn, err := d.client.acquire(ctx, readLane, readTimeout)
		must(t, err)
		ended := make(chan error)
		go func() {
			ended <- d.client.send(ctx, conn, batchOf(`SELECT pg_sleep(600)`), writeTimeout)
		}()
		server.Await(t, `SELECT (`+sleepers+`) = 1`)
		cancel()
		failsWith(t, context.Canceled, <-ended)
		if !server.Holds(t, `SELECT (`+sleepers+`) = 0`) {
			t.Error("the statement still runs")
		}
		must(t, d.client.send(t.Context(), conn, batchOf(`SELECT`), readTimeout))
		conn.Release()
	}
}

func batchOf(statement string) *pgx.Batch {
	b := &pgx.Batch{}
	b.Queue(statement)
	return b
}
