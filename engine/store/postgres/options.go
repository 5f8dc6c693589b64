package postgres

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

const defaultConnections = 16

// options are those of a URL that pgx would not honour. It would send most of them to the server, as its settings.
type options struct {
	dialer          net.Dialer
	applicationName string
	// addresses is hostaddr: none, or one for each host.
	addresses                 []string
	isShuffled, needsPeerUser bool
	minTLS, maxTLS            uint16
	// roots is nil unless a private CA is named.
	roots *x509.CertPool

	maxConnections     int
	idleTime, lifetime time.Duration
	// forbidsNames means that no statement may be prepared under a name.
	forbidsNames bool
}

// ignoredOptions ask for nothing that this server would do differently.
var ignoredOptions = []string{
	// libpq's: PostgreSQL no longer compresses TLS, and GSSAPI is never used.
	"sslcompression", "gsslib", "gssdelegation",
	// pgx's: connections are made when they are needed, and the statements are few.
	"pool_min_conns", "pool_min_idle_conns", "pool_health_check_period", "pool_max_conn_lifetime_jitter",
	"pool_ping_timeout", "description_cache_capacity",
	// Hosting providers add these for other clients.
	"schema", "pool_timeout", "supa", "uselibpqcompat",
}

// unsupportedOptions are libpq's. To ignore one would leave out a check, or a way to log in.
var unsupportedOptions = []string{
	"sslcrl", "sslcrldir", "sslkeylogfile", "scram_client_key", "scram_server_key",
	"oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope",
}

var tlsVersions = map[string]uint16{
	"tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

// takeOptions leaves only what pgx understands, and the server's settings.
func takeOptions(info conninfo) (options, error) {
	r := &optionReader{conninfo: info}
	r.translate()
	o := options{
		dialer:          r.dialer(),
		applicationName: cmp.Or(r.take("fallback_application_name"), "warm-server"),
		addresses:       r.addresses(),
		isShuffled:      r.oneOf("load_balance_hosts", "disable", "random") == "random",
		needsPeerUser:   r.take("requirepeer") != "",
		minTLS:          r.tlsVersion("ssl_min_protocol_version"),
		maxTLS:          r.tlsVersion("ssl_max_protocol_version"),
		maxConnections:  cmp.Or(r.number("pool_max_conns", 1), r.number("connection_limit", 1), defaultConnections),
		idleTime:        cmp.Or(r.duration("pool_max_conn_idle_time"), time.Minute),
		lifetime:        cmp.Or(r.duration("pool_max_conn_lifetime"), time.Hour),
		forbidsNames:    r.forbidsNames(),
	}
	if o.maxTLS != 0 && o.maxTLS < cmp.Or(o.minTLS, tls.VersionTLS12) {
		r.refuse("ssl_max_protocol_version", "is below ssl_min_protocol_version")
	}
	return o, r.err
}

// An optionReader takes options out of a URL, and keeps the first error. An empty value is the same as none.
type optionReader struct {
	conninfo
	err error
}

func (r *optionReader) refuse(name, problem string) {
	if r.err == nil {
		r.err = optionError(name, problem)
	}
}

// translate deals with the options that leave nothing to remember.
func (r *optionReader) translate() {
	for _, name := range ignoredOptions {
		r.take(name)
	}
	for _, name := range unsupportedOptions {
		if r.take(name) != "" {
			r.refuse(name, "is not supported; remove it")
		}
	}
	if mode := r.oneOf("sslmode", "disable", "allow", "prefer", "require", "verify-ca", "verify-full"); mode != "" {
		r.options["sslmode"] = mode
	}
	r.oneOf("gssencmode", "disable", "prefer")
	r.oneOf("replication", "false", "off", "no", "0")
	// Only a primary is ever used, since a standby would answer with stale data.
	r.oneOf("target_session_attrs", "any", "read-write", "primary", "prefer-standby")
	if r.oneOf("requiressl", "0", "1") == "1" {
		r.options["sslmode"] = cmp.Or(r.options["sslmode"], "require")
	}
	if r.options["client_encoding"] == "auto" {
		r.options["client_encoding"] = "UTF8"
	}
}

func (r *optionReader) dialer() net.Dialer {
	dialer := net.Dialer{Control: limitUnacknowledged(r.number("tcp_user_timeout", 0))}
	dialer.KeepAliveConfig = net.KeepAliveConfig{
		Enable:   r.oneOf("keepalives", "0", "1") != "0",
		Idle:     time.Duration(r.number("keepalives_idle", 0)) * time.Second,
		Interval: time.Duration(r.number("keepalives_interval", 0)) * time.Second,
		Count:    r.number("keepalives_count", 0),
	}
	if !dialer.KeepAliveConfig.Enable {
		dialer.KeepAlive = -1
	}
	return dialer
}

// addresses also makes them the hosts, if the URL has none.
func (r *optionReader) addresses() []string {
	list := r.take("hostaddr")
	if list == "" {
		return nil
	}
	addresses := strings.Split(list, ",")
	switch hosts := r.hosts(); {
	case slices.ContainsFunc(addresses, func(a string) bool { return a != "" && net.ParseIP(a) == nil }):
		r.refuse("hostaddr", "must hold numeric IP addresses")
	case hosts == "":
		r.options["host"] = list
	case strings.Count(hosts, ",") != len(addresses)-1:
		r.refuse("hostaddr", "must have one address for each host")
	}
	return addresses
}

func (r *optionReader) forbidsNames() bool {
	isPooled := r.oneOf("pgbouncer", "true", "false") == "true"
	hasNoCache := r.take("statement_cache_capacity") == "0"
	mode := r.oneOf("default_query_exec_mode",
		"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol")
	return isPooled || hasNoCache || (mode != "" && mode != "cache_statement")
}

func (r *optionReader) oneOf(name string, allowed ...string) string {
	value := strings.ToLower(r.take(name))
	if value != "" && !slices.Contains(allowed, value) {
		r.refuse(name, "must be one of: "+strings.Join(allowed, ", "))
	}
	return value
}

func (r *optionReader) tlsVersion(name string) uint16 {
	value := r.take(name)
	version, isKnown := tlsVersions[strings.ToLower(value)]
	if value != "" && !isKnown {
		r.refuse(name, "must be like TLSv1.2")
	}
	return version
}

func (r *optionReader) number(name string, least int64) int {
	value := r.take(name)
	number, err := strconv.ParseInt(value, 10, 32)
	if value != "" && (err != nil || number < least) {
		r.refuse(name, "must be a whole number of at least "+strconv.FormatInt(least, 10))
	}
	return int(number)
}

func (r *optionReader) duration(name string) time.Duration {
	duration, err := time.ParseDuration(cmp.Or(r.take(name), "0"))
	if err != nil || duration < 0 {
		r.refuse(name, "must be a duration, like 5m")
	}
	return duration
}
