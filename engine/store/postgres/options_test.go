package postgres

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"crewmemory.dev/warm-operator/test/postgrestest"
)

// ask returns the one value that a query gives on one of the database's connections.
func ask[T any](t *testing.T, d *Database, query string) (value T) {
	t.Helper()
	session(t, d, func(conn *pgx.Conn) error { return conn.QueryRow(t.Context(), query).Scan(&value) })
	return value
}

// tryToPrepare returns the error with which a server would fail to start, or stay unready.
func tryToPrepare(t *testing.T, url, caFile string) error {
	d, err := Connect(
		Config{URL: url, CAFile: caFile, Schema: postgrestest.Schema(t), Log: slog.New(slog.DiscardHandler)},
	)
	if err != nil {
		return err
	}
	defer func() { must(t, d.Close()) }()
	return d.Prepare(t.Context())
}

// says checks that an error has some text, or that there is none if the text is empty.
func says(t *testing.T, about string, err error, want string) {
	t.Helper()
	got := fmt.Sprint(err)
	if (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, postgrestest.Password) {
		t.Errorf("%s: got %v, want %q", about, err, want)
	}
}

func TestTheUsualOptionsAreAccepted(t *testing.T) {
	t.Parallel()
	for _, options := range []string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3&tcp_user_timeout=5000",
		"keepalives=0&gssencmode=disable&gsslib=gssapi&gssdelegation=0&krbsrvname=postgres&requirepeer=postgres",
		"gssencmode=prefer&hostaddr=127.0.0.1&load_balance_hosts=random&target_session_attrs=primary&replication=false",
		"channel_binding=prefer&require_auth=scram-sha-256&connect_timeout=10&client_encoding=auto&sslcrl=",
		"sslnegotiation=postgres&sslcompression=0&sslsni=1&sslcertmode=disable&requiressl=0" +
			"&ssl_min_protocol_version=TLSv1.2&ssl_max_protocol_version=TLSv1.3&max_protocol_version=latest",
		"pgbouncer=true&connection_limit=5&pool_timeout=10&schema=public&supa=base-pooler.x&uselibpqcompat=true",
		"pool_max_conns=4&pool_min_conns=1&pool_max_conn_lifetime=5m&default_query_exec_mode=simple_protocol",
	} {
		says(t, options, tryToPrepare(t, postgrestest.URL(t)+"?"+options, ""), "")
	}
}

func TestAnOptionThatCannotBeTakenIsNamed(t *testing.T) {
	t.Parallel()
	for _, option := range []string{
		"gssencmode=require", "sslcrl=revoked.pem", "oauth_issuer=x", "replication=database", "hostaddr=localhost",
		"hostaddr=127.0.0.1,127.0.0.1", "target_session_attrs=standby", "load_balance_hosts=yes", "keepalives_idle=5s",
		"ssl_min_protocol_version=1.2", "ssl_max_protocol_version=TLSv1", "pool_max_conns=0", "sslmode=verify",
		"connect_timeout=soon", "channel_binding=yes", "channel_binding=require", "require_auth=md5",
		// Only the server can judge these.
		"keep_alives=1", "statement_timeout=soon", "max_connections=5", "log_statement=all", "options=-Z",
	} {
		name, _, _ := strings.Cut(option, "=")
		says(t, option, tryToPrepare(t, postgrestest.URL(t)+"?"+option, ""), name)
	}
	says(t, "in options", tryToPrepare(t, postgrestest.URL(t)+"?options=-c%20work_men%3D1MB", ""), "work_men")
}

func TestServerSettingsReachTheServerInEitherForm(t *testing.T) {
	t.Parallel()
	config, err := pgx.ParseConfig(postgrestest.URL(t))
	must(t, err)
	const query = `SELECT concat_ws('|', current_setting('work_mem'), current_setting('statement_timeout'),
		current_setting('application_name'))`
	for _, url := range []string{
		postgrestest.URL(t) + "?work_mem=7MB&options=-c%20statement_timeout=9s&fallback_application_name=it's%20a+b",
		fmt.Sprintf("host=%s port = %d\n\tuser=%s password='%s' work_mem=7MB options='-c statement_timeout=9s' "+
			`keepalives_idle=5 application_name='it\'s a+b'`, config.Host, config.Port, config.User, config.Password),
	} {
		if got := ask[string](t, connect(t, url, "a"), query); got != "7MB|9s|it's a+b" {
			t.Errorf("the session has %s", got)
		}
	}
}

func TestHostaddrTakesThePlaceOfALookUp(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"postgres://a,b:7/db?hostaddr=127.0.0.2,127.0.0.3&sslmode=require": "127.0.0.2:5432 a,127.0.0.3:7 b",
		"host=a,b hostaddr=,127.0.0.3 sslmode=verify-full":                 "a:5432 a,127.0.0.3:5432 b",
		"postgres://user@:7/db?hostaddr=127.0.0.2&sslmode=verify-full":     "127.0.0.2:7 127.0.0.2",
	} {
		parsed, err := parseURL(url, "")
		must(t, err)
		tried := []string{fmt.Sprintf("%s:%d %s", parsed.conn.Host, parsed.conn.Port, parsed.conn.TLSConfig.ServerName)}
		for _, next := range parsed.conn.Fallbacks {
			tried = append(tried, fmt.Sprintf("%s:%d %s", next.Host, next.Port, next.TLSConfig.ServerName))
		}
		if got := strings.Join(tried, ","); got != want {
			t.Errorf("%s: got %s, want %s", url, got, want)
		}
	}
}

func TestBalancedHostsAreEachTriedFirstAndWithTLSFirst(t *testing.T) {
	t.Parallel()
	first := map[string]bool{}
	for range 200 {
		parsed, err := parseURL("postgres://a,b,c/db?load_balance_hosts=random", "")
		must(t, err)
		if parsed.conn.TLSConfig == nil || parsed.conn.Fallbacks[0].Host != parsed.conn.Host {
			t.Fatal("the first host is not tried with TLS, and then without")
		}
		first[parsed.conn.Host] = true
	}
	if len(first) != 3 {
		t.Errorf("only %v came first", first)
	}
}
