package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
)

var errNoCredentials = errors.New(`no credentials. There are three ways to go on:
  one key for everything   export WARM_API_KEY=$(openssl rand -hex 32)
  a key for each tenant    warm-server keygen --id me --tenants default --keys-file keys.json
                           and then pass --keys-file keys.json
  no keys, on loopback     pass --no-auth`)

// endpoint is where the server listens.
type endpoint struct{ bind, unixSocket, tlsCert string }

func (e *endpoint) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&e.bind, "bind", "127.0.0.1:8080", "address to listen on; port 0 picks a free one")
	flags.StringVar(&e.unixSocket, "unix-socket", "", "socket to listen on, in place of --bind")
	flags.StringVar(&e.tlsCert, "tls-cert", "", "PEM certificate, reloaded when it changes")
}

type options struct {
	endpoint
	storageOptions
	tlsKey                string
	space                 store.Space
	apiKey, keysFile      string
	noAuth, publicMetrics bool

	maxTopK, maxBatch, maxTenants, maxConnections, rateBurst int
	maxBodyBytes, memoryLimit                                int64
	quota                                                    auth.Quota

	bodySeconds, headerSeconds, idleSeconds, idempotencySeconds int
	delaySeconds, graceSeconds, queueMilliseconds               int

	queryIndex, logFormat, logLevel string
	log                             *slog.Logger
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.endpoint.addFlags(flags)
	flags.StringVar(&o.tlsKey, "tls-key", "", "PEM private key of --tls-cert")
	o.storageOptions.addFlags(flags)
	flags.IntVar(&o.space.Dimension, "input-dim", 384, "length of every vector")
	flags.StringVar(&o.space.Model, "embedding-model", store.UnnamedModel,
		"model of the vectors; a store made for another is refused")
	flags.StringVar(&o.space.Revision, "embedding-revision", store.UnnamedRevision, "revision of that model")
	flags.StringSliceVar(&o.space.FormerModels, "former-embedding-models", nil,
		"earlier names of the same model, whose stores and exports are accepted too")
	flags.StringVar(&o.keysFile, "keys-file", "", "JSON file of key hashes and quotas, reloaded when it changes")
	flags.BoolVar(&o.noAuth, "no-auth", false, "ask for no key; only on loopback or a unix socket")
	flags.BoolVar(&o.publicMetrics, "metrics-public", false, "serve /metrics, which names every tenant, with no key")
	flags.IntVar(&o.maxTopK, "max-top-k", 100, "most results that one query may ask for")
	flags.IntVar(&o.maxBatch, "max-batch", wire.DefaultMaxBatch, "most documents in one batch")
	flags.Int64Var(&o.maxBodyBytes, "max-body-bytes", wire.DefaultMaxBodyBytes, "largest request body")
	flags.Int64Var(&o.memoryLimit, "memory-limit-bytes", 0,
		"memory that the server may use (default: its cgroup's limit, or the machine's memory)")
	flags.IntVar(&o.maxConnections, "max-connections", 0,
		"open connections, which the tenants share (default: what memory allows)")
	flags.IntVar(&o.maxTenants, "max-tenants", 0, "open tenants above which idle ones are closed; 0 is no bound")
	flags.IntVar(&o.idleSeconds, "tenant-idle-seconds", 900,
		"close a tenant after this long with no request; 0 never does")
	flags.Int64Var(&o.quota.Records, "max-documents-per-tenant", 0, "quota on records where the keys file gives none")
	flags.Float64Var(&o.quota.RequestsPerSecond, "rate-limit-rps", 0,
		"quota on a tenant's requests a second where the keys file gives none")
	flags.IntVar(&o.rateBurst, "rate-limit-burst", 0,
		"requests that a tenant may send at once (default: one second's worth)")
	flags.IntVar(&o.idempotencySeconds, "idempotency-ttl-seconds", 600, "how long an Idempotency-Key is remembered")
	flags.IntVar(&o.headerSeconds, "header-read-timeout-seconds", 10, "time for a request's headers to arrive")
	flags.IntVar(&o.bodySeconds, "body-timeout-seconds", 30, "time for its body to arrive; the reply gets twice this")
	flags.IntVar(&o.queueMilliseconds, "queue-timeout-ms", 10000, "time that it may wait for memory before it gets 503")
	flags.IntVar(&o.delaySeconds, "shutdown-delay-seconds", 0, "time from failing /readyz to closing the listener")
	// The default is within the 30 seconds that Kubernetes gives a pod to stop.
	flags.IntVar(&o.graceSeconds, "shutdown-grace-seconds", 25, "time for requests to finish after that")
	flags.StringVar(&o.logFormat, "log-format", "json", "json or text")
	flags.StringVar(&o.logLevel, "log-level", "info", "error, warn, info or debug")
	flags.StringVar(&o.queryIndex, "query-index", "auto",
		"for queries that name no index: auto scans quantised codes, and exact scores every vector")
	flags.Int("dim", 0, "accepted for WARM's users, and ignored")
}

// readEnvironment sets flags from variables: the server's flags, and those that a subcommand shares with it.
func readEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		name := "WARM_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(name)
		isServerFlag := cmd.Root().Flags().Lookup(flag.Name) != nil
		if value == "" || flag.Changed || !isServerFlag {
			return
		}
		if setErr := flag.Value.Set(value); setErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
		}
	})
	return err
}

// complete checks the flags, and fills in what they leave open.
func (o *options) complete(flags *pflag.FlagSet) (err error) {
	if err := o.readCredentials(); err != nil {
		return err
	}
	if err := o.checkStorage(flags); err != nil {
		return err
	}
	if err := o.checkRanges(); err != nil {
		return err
	}
	if err := o.openLog(); err != nil {
		return err
	}
	switch {
	case (o.tlsCert == "") != (o.tlsKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case o.queryIndex != "auto" && o.queryIndex != "exact":
		return errors.New("--query-index must be auto or exact; there is no graph index")
	case o.memoryLimit == 0:
		o.memoryLimit, err = budget.SystemLimit()
	}
	return err
}

func (o *options) readCredentials() error {
	key, isSet := os.LookupEnv("WARM_API_KEY")
	// A header cannot carry white space at its ends, so a key that had some could never be sent.
	o.apiKey = strings.TrimSpace(key)
	hasKeys := o.apiKey != "" || o.keysFile != ""
	switch {
	case isSet && o.apiKey == "":
		return errors.New("WARM_API_KEY is set but empty")
	case hasKeys && o.noAuth:
		return errors.New("--no-auth does not go with WARM_API_KEY or --keys-file")
	case !hasKeys && !o.noAuth:
		return errNoCredentials
	}
	return nil
}

func (o *options) checkRanges() error {
	const year = 365 * 24 * 3600
	const minMemory = 48 << 20
	return errors.Join(
		checkRange("input-dim", o.space.Dimension, 1, record.MaxDimension),
		checkRange("max-top-k", o.maxTopK, 1, 10000),
		checkRange("max-batch", o.maxBatch, 1, 4096),
		checkRange("max-body-bytes", o.maxBodyBytes, 1, 1<<40),
		checkRange("memory-limit-bytes", cmp.Or(o.memoryLimit, minMemory), minMemory, 1<<50),
		checkRange("max-connections", o.maxConnections, 0, 1000000),
		checkRange("max-tenants", o.maxTenants, 0, math.MaxInt32),
		checkRange("tenant-idle-seconds", o.idleSeconds, 0, year),
		checkRange("max-documents-per-tenant", o.quota.Records, 0, math.MaxInt64),
		checkRange("rate-limit-rps", o.quota.RequestsPerSecond, 0, 1e9),
		checkRange("rate-limit-burst", o.rateBurst, 0, math.MaxInt32),
		checkRange("idempotency-ttl-seconds", o.idempotencySeconds, 1, year),
		checkRange("header-read-timeout-seconds", o.headerSeconds, 1, 300),
		checkRange("body-timeout-seconds", o.bodySeconds, 1, 300),
		checkRange("queue-timeout-ms", o.queueMilliseconds, 0, 600000),
		checkRange("shutdown-delay-seconds", o.delaySeconds, 0, 300),
		checkRange("shutdown-grace-seconds", o.graceSeconds, 0, 3600),
	)
}

func checkRange[T int | int64 | float64](flag string, value, least, most T) error {
	if least <= value && value <= most {
		return nil
	}
	return fmt.Errorf("--%s must be from %v to %v", flag, least, most)
}

func (o *options) openLog() error {
	var level slog.Level
	if level.UnmarshalText([]byte(o.logLevel)) != nil {
		return errors.New("--log-level must be error, warn, info or debug")
	}
	settings := &slog.HandlerOptions{Level: level}
	switch o.logFormat {
	case "json":
		o.log = slog.New(slog.NewJSONHandler(os.Stderr, settings))
	case "text":
		o.log = slog.New(slog.NewTextHandler(os.Stderr, settings))
	default:
		return errors.New("--log-format must be json or text")
	}
	return nil
}

func seconds(count int) time.Duration { return time.Duration(count) * time.Second }
