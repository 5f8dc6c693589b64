package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/budget"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/postgres"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
)

const (
	lockRetryInterval = 200 * time.Millisecond
	checkInterval     = time.Second
)

// storageOptions say where the tenants' stores are.
type storageOptions struct {
	dataDir  string
	database postgres.Config
}

func (o *storageOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.dataDir, "data-dir", "warm-data", "directory of the tenants' stores")
	flags.StringVar(&o.database.URL, "postgres-url", "", "PostgreSQL database of the stores, in place of --data-dir; "+
		"pass it as WARM_POSTGRES_URL if it holds a password")
	flags.StringVar(&o.database.CAFile, "postgres-ca", "",
		"file of the CAs to verify the database's certificate against, in place of the URL's sslrootcert")
	flags.StringVar(&o.database.Schema, "postgres-schema", "warm", "schema in that database; replicas share one")
	flags.StringVar(&o.database.Owner, "postgres-owner", "",
		"name of the schema's owner, which replicas share; a schema of another owner is refused")
	flags.StringVar(&o.database.TakeOverFrom, "postgres-take-over-from", "",
		"owner from which the server takes the schema when it starts, once")
}

// checkStorage never lets a server that was meant for a database write to a directory.
func (o *storageOptions) checkStorage(flags *pflag.FlagSet) error {
	_, isInEnvironment := os.LookupEnv("WARM_POSTGRES_URL")
	o.database.URL = strings.TrimSpace(strings.TrimPrefix(o.database.URL, "\ufeff"))
	switch {
	case o.isOnPostgres() && flags.Changed("data-dir"):
		return errors.New("--data-dir does not go with --postgres-url")
	case o.isOnPostgres():
		return nil
	case isInEnvironment || flags.Changed("postgres-url"):
		return errors.New("--postgres-url or WARM_POSTGRES_URL is set but empty")
	case o.database.Schema != flags.Lookup("postgres-schema").DefValue:
		return errors.New("--postgres-schema needs --postgres-url")
	case o.database.CAFile != "":
		return errors.New("--postgres-ca needs --postgres-url")
	case o.database.Owner != "" || o.database.TakeOverFrom != "":
		return errors.New("--postgres-owner and --postgres-take-over-from need --postgres-url")
	case o.dataDir == "":
		return errors.New("--data-dir must not be empty")
	}
	return nil
}

func (o *storageOptions) isOnPostgres() bool { return o.database.URL != "" }

func (o *storageOptions) storageAttribute() slog.Attr {
	if o.isOnPostgres() {
		return slog.String("postgres_schema", o.database.Schema)
	}
	return slog.String("data_dir", o.dataDir)
}

// storage is where the tenants' stores are: a directory or a PostgreSQL database.
type storage struct {
	store.Backend
	close func() error
	// check returns an error while the storage cannot be used.
	check func(context.Context) error
}

// awaitStorage opens the storage, and waits until it can be used. It calls onWait with each new reason for waiting.
func awaitStorage(ctx context.Context, o options, keys *auth.Keyring, onWait func(reason error)) (storage, error) {
	if o.isOnPostgres() {
		config := o.database
		config.Log = o.log
		config.IsGuarded = func() bool { return keys.ExpectedStorage() != "" }
		return awaitDatabase(ctx, config, onWait)
	}
	directory, err := awaitDirectory(ctx, o.dataDir, o.log, onWait)
	if err != nil {
		return storage{}, err
	}
	directory.LimitConnections(budget.Divide(o.memoryLimit).Stores)
	directory.Resume(o.space)
	return storage{Backend: directory, close: directory.Close, check: func(context.Context) error { return nil }}, nil
}

// awaitDirectory waits for the directory's lock, which a deleted pod may still hold when its replacement starts.
func awaitDirectory(
	ctx context.Context, path string, log *slog.Logger, onWait func(reason error),
) (directory *sqlite.Directory, err error) {
	syscall.Umask(sqlite.Umask)
	onLocked := func(cause error) { onWait(fmt.Errorf("waiting for %w", cause)) }
	err = retryWhile(ctx, sqlite.ErrLocked, lockRetryInterval, onLocked, func() (err error) {
		directory, err = sqlite.Lock(path, log)
		return err
	})
	return directory, err
}

func awaitDatabase(ctx context.Context, config postgres.Config, onWait func(reason error)) (storage, error) {
	database, err := postgres.Connect(config)
	if err != nil {
		return storage{}, err
	}
	err = retryWhile(ctx, record.ErrUnavailable, checkInterval, onWait, func() error {
		if err := database.Prepare(ctx); err != nil {
			return err
		}
		if err := database.Check(ctx); !errors.Is(err, record.ErrBusy) {
			return err
		}
		return nil
	})
	if err != nil {
		return storage{}, errors.Join(err, database.Close())
	}
	return storage{Backend: database, close: database.Close, check: database.Check}, nil
}

// retryWhile repeats an attempt for as long as it fails with the transient error. It reports each new message once.
func retryWhile(
	ctx context.Context, transient error, interval time.Duration, report func(error), attempt func() error,
) error {
	reported := ""
	for {
		err := attempt()
		if !errors.Is(err, transient) {
			return err
		}
		if err.Error() != reported {
			reported = err.Error()
			report(err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
}
