package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/audit"
	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/postgres"
	"crewmemory.dev/warm-operator/engine/store/sqlite"
)

// schemaTakenStatus is the exit status if the schema has another owner, which trying again will not change.
const schemaTakenStatus = 3

type eraseCommand struct {
	storageOptions
	waitSeconds int
}

func newEraseCommand() *cobra.Command {
	var c eraseCommand
	cmd := &cobra.Command{
		Use:   "erase TENANT...",
		Short: "Erase tenants from a data directory or a schema, with no server",
		Long: "Erase tenants from a data directory or a schema, with no server. This cannot be undone.\n\n" +
			"Their replaced stores are erased too. Backups and export files keep their records.\n" +
			"It never takes a schema over: if the schema has another owner, the exit status is 3.",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, tenants []string) error {
			if err := c.checkStorage(cmd.Flags()); err != nil {
				return err
			}
			if err := checkRange("wait-seconds", c.waitSeconds, 1, 3600); err != nil {
				return err
			}
			for _, tenant := range tenants {
				if !auth.ValidTenant(tenant) {
					return fmt.Errorf("%.80q is not a tenant id of 1 to 64 letters, digits, _ or -", tenant)
				}
			}
			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return c.run(cmd.Context(), tenants, cmd.OutOrStdout(), log)
		},
	}
	c.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&c.waitSeconds, "wait-seconds", 30,
		"time to wait for the database, or for a server to let go of the directory")
	return cmd
}

func (c *eraseCommand) run(ctx context.Context, tenants []string, out io.Writer, log *slog.Logger) (err error) {
	stores, err := c.open(ctx, log)
	if errors.Is(err, store.ErrNotExist) {
		_, err = fmt.Fprintln(out, "the storage holds no stores")
		return err
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stores.close()) }()
	// A store that cannot be counted can still be erased.
	inventory, _ := stores.Inventory(ctx, store.Space{})
	records := map[string]int64{}
	for _, stored := range inventory.Stores {
		records[stored.Tenant] = stored.Records
	}
	for _, tenant := range tenants {
		switch err := stores.Delete(ctx, tenant, ""); {
		case errors.Is(err, store.ErrNotExist):
			fmt.Fprintln(out, tenant, "has no store")
		case err != nil:
			return fmt.Errorf("erase tenant %s: %w", tenant, err)
		default:
			actor := audit.Actor{Tenant: tenant}
			audit.Write(ctx, log, audit.Event{Actor: actor, Action: audit.EraseTenant, Count: records[tenant]})
			fmt.Fprintln(out, "erased", tenant)
		}
	}
	return nil
}

// open returns store.ErrNotExist, and makes nothing, if the storage has never had a store.
func (c *eraseCommand) open(ctx context.Context, log *slog.Logger) (stores storage, err error) {
	waiting, cancel := context.WithTimeout(ctx, seconds(c.waitSeconds))
	defer cancel()
	reason := errors.New("the storage does not answer")
	onWait := func(cause error) { reason = cause }
	if c.isOnPostgres() {
		stores, err = c.openDatabase(waiting, log, onWait)
	} else {
		stores, err = c.openDirectory(waiting, log, onWait)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("nothing was erased after %d seconds: %w", c.waitSeconds, reason)
	}
	return stores, err
}

func (c *eraseCommand) openDirectory(ctx context.Context, log *slog.Logger, onWait func(error)) (storage, error) {
	if !sqlite.IsUsed(c.dataDir) {
		return storage{}, store.ErrNotExist
	}
	directory, err := awaitDirectory(ctx, c.dataDir, log, onWait)
	if err != nil {
		return storage{}, err
	}
	return storage{Backend: directory, close: directory.Close}, nil
}

func (c *eraseCommand) openDatabase(ctx context.Context, log *slog.Logger, onWait func(error)) (storage, error) {
	config := c.database
	config.Log = log
	database, err := postgres.Connect(config)
	if err != nil {
		return storage{}, err
	}
	var taken error
	err = retryWhile(ctx, record.ErrUnavailable, checkInterval, onWait, func() error {
		err := database.Find(ctx)
		if errors.Is(err, postgres.ErrTaken) {
			taken = err // a server would wait for this to change
			return nil
		}
		return err
	})
	if err := errors.Join(err, taken); err != nil {
		return storage{}, errors.Join(err, database.Close())
	}
	return storage{Backend: database, close: database.Close}, nil
}
