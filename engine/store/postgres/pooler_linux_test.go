package postgres

import (
	"crypto/rand"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/storetest"
	"crewmemory.dev/warm-operator/test/enginetest"
	"crewmemory.dev/warm-operator/test/postgrestest"
)

func TestContractOnOtherServers(t *testing.T) {
	t.Parallel()
	old, current := postgrestest.StartRelease(t, postgrestest.Postgres15), postgrestest.Start(t)
	// The contract has no crash, and runs faster without the disk.
	old.Set(t, "fsync", "off")
	current.Set(t, "fsync", "off")
	for name, url := range map[string]string{
		"PostgreSQL 15":  old.URL(),
		"PgBouncer 1.18": old.StartPooler(t, postgrestest.PgBouncer118, "server_round_robin = 1").URL(),
		"PgBouncer 1.24": current.StartPooler(t, postgrestest.PgBouncer124, "server_round_robin = 1").URL(),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, func(t *testing.T) store.Backend { return prepare(t, url, postgrestest.Schema(t)) })
		})
	}
}

// onEachPooler gives a test a server of its own for each PgBouncer.
func onEachPooler(t *testing.T, test func(*testing.T, *postgrestest.Server, postgrestest.Release)) {
	t.Parallel()
	for _, release := range []postgrestest.Release{postgrestest.PgBouncer118, postgrestest.PgBouncer124} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			test(t, postgrestest.Start(t), release)
		})
	}
}

func TestStatementsAreNamedOnlyWhereNamesLast(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	newer := server.StartPooler(t, postgrestest.PgBouncer124).URL()
	for url, want := range map[string]bool{
		server.URL():              true,
		newer:                     true,
		newer + "?pgbouncer=true": false,
		server.StartPooler(t, postgrestest.PgBouncer124, "max_prepared_statements = 0").URL(): false,
		server.StartPooler(t, postgrestest.PgBouncer118).URL():                                false,
	} {
		d := prepare(t, url, "warm")
		var isNamed bool
		b := &pgx.Batch{}
		// The comment keeps one case from finding another's statement.
		const query = `SELECT EXISTS (SELECT FROM pg_prepared_statements WHERE statement = current_query()) --`
		b.Queue(query + rand.Text()).QueryRow(into(&isNamed))
		must(t, d.client.query(t.Context(), b))
		if isNamed != want {
			t.Errorf("%s: a statement has a name: %t", url, isNamed)
		}
	}
}

func TestOneServerConnectionIsSharedAndLeftAsItWas(t *testing.T) {
	onEachPooler(t, func(t *testing.T, server *postgrestest.Server, release postgrestest.Release) {
		url := server.StartPooler(t, release, "default_pool_size = 1").URL()
		const state = `SELECT md5(string_agg(name || setting, '')) || (SELECT count(*) FROM pg_prepared_statements
			WHERE name NOT LIKE 'PGBOUNCER%')
			|| (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory') FROM pg_settings`
		other := outsider(t, url+"?default_query_exec_mode=simple_protocol&application_name=other")
		var before, after string
		must(t, other.QueryRow(t.Context(), state).Scan(&before))
		crowd(t, prepare(t, url, "warm"))
		must(t, other.QueryRow(t.Context(), state).Scan(&after))
		if before != after {
			t.Errorf("the other program's session went from %s to %s", before, after)
		}
	})
}

func TestAPoolersLimitsFailNoRequest(t *testing.T) {
	onEachPooler(t, func(t *testing.T, server *postgrestest.Server, release postgrestest.Release) {
		for _, settings := range [][]string{
			{"max_client_conn = 3"},
			{"pool_mode = session", "default_pool_size = 2"},
		} {
			pooler := server.StartPooler(t, release, settings...)
			a, b := prepare(t, pooler.URL(), "warm"), prepare(t, pooler.URL(), "warm")
			crowd(t, a, b)
			if refused := strings.Count(pooler.Log(), "WARNING"); refused > 6 {
				t.Errorf("%s: %d connections were refused", settings, refused)
			}
			pooler.Stop()
		}
		server.Await(t, `SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = 'warm'`)
		server.Exec(t, `ALTER ROLE warm CONNECTION LIMIT 2`)
		crowd(t, prepare(t, server.StartPooler(t, release).URL(), "warm"))
	})
}

func TestCancellingWorksThroughAPooler(t *testing.T) {
	onEachPooler(t, func(t *testing.T, server *postgrestest.Server, release postgrestest.Release) {
		checkCancelling(t, server, server.StartPooler(t, release).URL())
	})
}

func TestAPoolersRefusalsAreNamed(t *testing.T) {
	onEachPooler(t, func(t *testing.T, server *postgrestest.Server, release postgrestest.Release) {
		url := server.StartPooler(t, release).URL()
		for url, want := range map[string]string{
			url + "?keepalives_idle=5&gssencmode=disable":                 "",
			url + "?work_mem=7MB":                                         "the URL's option work_mem",
			url + "?options=-c%20work_mem%3D7MB":                          "pooler does not take the URL's option",
			url + "x":                                                     "no database of that name",
			strings.Replace(url, postgrestest.Password, "wrong", 1):       "the user or the password",
			server.StartPooler(t, release, "pool_mode = statement").URL(): "statement mode",
		} {
			says(t, want, tryToPrepare(t, url, ""), want)
		}
	})
}

func TestTheCheckSeesWhatIsBehindAPooler(t *testing.T) {
	onEachPooler(t, func(t *testing.T, server *postgrestest.Server, release postgrestest.Release) {
		pooler := server.StartPooler(t, release, "query_wait_timeout = 1")
		d := prepare(t, pooler.URL(), "warm")
		s := open(t, d)
		pooler.PointAt(t, server.StartStandby(t))
		enginetest.Eventually(t, func() error {
			if _, err := s.Version(t.Context()); !errors.Is(err, errStandby) {
				return errors.Join(errors.New("a read is not refused"), err)
			}
			return nil
		})
		awaitOutage(t, d, "standby")
		pooler.PointAt(t, server)
		awaitHealth(t, d)
		server.Kill()
		failsWith(t, record.ErrUnavailable, d.Check(t.Context()))
		// By default the pooler keeps a client waiting for longer than this. That is an outage, and not a busy pool.
		_, err := connect(t, pooler.URL(), "warm").client.acquire(t.Context(), readLane, cancelDelay)
		failsWith(t, record.ErrUnavailable, err)
		pooler.Stop()
		awaitOutage(t, d, "refused the connection")
	})
}

func TestAPoolerThatScansHaveFilledIsBusyAndNotDown(t *testing.T) {
	t.Parallel()
	pooler := postgrestest.Start(t).StartPooler(t, postgrestest.PgBouncer118, "default_pool_size = 1")
	d := prepare(t, pooler.URL(), "warm")
	scan, err := d.client.begin(t.Context(), scanLane, `BEGIN`)
	must(t, err)
	must(t, d.Check(t.Context()))
	must(t, scan.flush(t.Context(), readTimeout))
	failsWith(t, record.ErrBusy, d.client.check(t.Context(), cancelDelay))
	scan.end()
	must(t, d.Check(t.Context()))
}
