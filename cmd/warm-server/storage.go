package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/postgres"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
)

const (
	lockRetryInterval = 200 * time.Millisecond
	checkInterval     = time.Second
)

// storage is where the tenants' stores are: a directory or a PostgreSQL database.
type storage struct {
	store.Backend
	close func() error
	// check returns an error while the storage cannot be used.
	check func(context.Context) error
}

// awaitStorage opens the storage, and waits until it can be used. It calls onWait with each new reason for waiting.
func awaitStorage(ctx context.Context, o options, onWait func(reason error)) (storage, error) {
	if o.postgresURL != "" {
		return awaitDatabase(ctx, o, onWait)
	}
	return awaitDirectory(ctx, o, onWait)
}

// awaitDirectory waits for the directory's lock, which a deleted pod may still hold when its replacement starts.
func awaitDirectory(ctx context.Context, o options, onWait func(reason error)) (storage, error) {
	var directory *sqlite.Directory
	onLocked := func(cause error) { onWait(fmt.Errorf("waiting for %w", cause)) }
	err := retryWhile(ctx, sqlite.ErrLocked, lockRetryInterval, onLocked, func() (err error) {
		directory, err = sqlite.Lock(o.dataDir, o.log)
		return err
	})
	if err != nil {
		return storage{}, err
	}
	directory.Resume(o.space)
	return storage{Backend: directory, close: directory.Close, check: func(context.Context) error { return nil }}, nil
}

func awaitDatabase(ctx context.Context, o options, onWait func(reason error)) (storage, error) {
	database, err := postgres.Connect(o.postgresURL, o.postgresSchema, o.log)
	if err != nil {
		return storage{}, err
	}
	err = retryWhile(ctx, record.ErrUnavailable, checkInterval, onWait, func() error { return database.Prepare(ctx) })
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
