package commands

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/internal/terminal"
)

type undoCommand struct {
	streams            *terminal.Streams
	list, discard, yes bool
}

// Undo returns the command that lists, puts back or erases the stores that imports have replaced.
func Undo(p Program) *cobra.Command {
	c := &undoCommand{streams: p.Streams}
	const summary = "Give a tenant back what a restore or an import replaced in the last day"
	cmd := &cobra.Command{
		Use:   p.use("undo", "[STORE]"),
		Short: summary,
		Long: summary + ": by default, what was replaced last.\n\n" +
			"What the tenant holds now is kept in the same way, so an undo can be undone.",
		Args: p.expectOneArg(true),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, args := p.splitArgs(args)
			storeID, err := c.parseArgs(args)
			if err != nil {
				return err
			}
			access := ReadWrite
			if c.list {
				access = PreferReadOnly
			}
			tenant, err := p.Connect(cmd, name, access)
			if err != nil {
				return err
			}
			defer tenant.Close()
			return c.run(cmd.Context(), tenant, storeID)
		},
	}
	cmd.Flags().BoolVar(&c.list, "list", false, "Only list the replaced stores")
	cmd.Flags().BoolVar(&c.discard, "discard", false, "Erase STORE now, for good"+p.afterAsking())
	p.addYesFlag(cmd.Flags(), &c.yes)
	return cmd
}

// parseArgs checks the arguments against the flags, and returns the store's id if there is one.
func (c *undoCommand) parseArgs(args []string) (storeID string, err error) {
	if len(args) > 0 {
		storeID = args[0]
	}
	// An empty argument is most likely an unset shell variable, so it does not mean the default.
	needsStore := c.discard || len(args) > 0
	switch {
	case c.list && needsStore:
		return "", errors.New("--list goes with neither a store nor --discard")
	case needsStore && storeID == "":
		return "", errors.New("name the store; --list shows them")
	case c.discard && !c.yes && !c.streams.IsInteractive:
		return "", terminal.ErrNotInteractive
	}
	return storeID, nil
}

func (c *undoCommand) run(ctx context.Context, tenant *Tenant, storeID string) error {
	stores, err := replacedStores(ctx, tenant.Client)
	if err != nil {
		return err
	}
	if c.list {
		return c.printStores(tenant, stores)
	}
	store, err := findStore(stores, storeID)
	if err != nil {
		return err
	}
	if c.discard {
		return c.discardStore(ctx, tenant, store)
	}
	restored, err := tenant.RestoreReplaced(ctx, store.Store)
	if err != nil {
		return err
	}
	result := newImportResult(restored)
	tenant.RecordEvent(ctx, EventImportUndone, "put back %s%s",
		terminal.FormatRecords(result.Records), result.inPlaceOf())
	return result.Print(c.streams, tenant, "put back in")
}

func (c *undoCommand) discardStore(ctx context.Context, tenant *Tenant, store ReplacedStore) error {
	question := fmt.Sprintf("Erase the %s that %s held until %s? This cannot be undone.",
		terminal.FormatRecords(store.Records), tenant.Name, terminal.FormatTime(store.ReplacedAt))
	if !c.yes && !c.streams.Confirm(ctx, question) {
		return errors.New("not confirmed; nothing was erased")
	}
	if err := tenant.DiscardReplaced(ctx, store.Store); err != nil {
		return err
	}
	tenant.RecordEvent(ctx, EventDiscarded, "erased a replaced store of %s", terminal.FormatRecords(store.Records))
	if c.streams.IsJSON() {
		return c.streams.PrintJSON(map[string]ReplacedStore{"discarded": store})
	}
	return c.streams.Printf("Replaced store %s of %s is erased.", store.Store, tenant.Name)
}

func (c *undoCommand) printStores(tenant *Tenant, stores []ReplacedStore) error {
	if c.streams.IsJSON() {
		return c.streams.PrintJSON(map[string][]ReplacedStore{"items": stores})
	}
	if len(stores) == 0 {
		c.streams.Logf("%s has no replaced store.", tenant.Name)
		return nil
	}
	var table terminal.Table[ReplacedStore]
	table.Add("STORE", func(s ReplacedStore) string { return s.Store })
	table.Add("RECORDS", func(s ReplacedStore) string { return terminal.FormatCount(s.Records) })
	table.Add("SIZE", func(s ReplacedStore) string { return terminal.FormatBytes(s.Bytes) })
	table.Add("REPLACED", func(s ReplacedStore) string { return terminal.FormatTime(s.ReplacedAt) })
	table.Add("EXPIRES", func(s ReplacedStore) string { return terminal.FormatTime(s.ExpiresAt) })
	return table.Print(c.streams.Out, stores)
}

// replacedStores returns the stores that the tenant can have back, newest first.
func replacedStores(ctx context.Context, server *client.Client) ([]ReplacedStore, error) {
	listed, err := server.Replaced(ctx)
	if err != nil {
		return nil, client.WithoutURL(err)
	}
	stores := make([]ReplacedStore, len(listed))
	for i, store := range listed {
		stores[i] = ReplacedStore(store)
	}
	return stores, nil
}

// findStore returns the store with this id, or the newest if the id is empty.
func findStore(stores []ReplacedStore, id string) (ReplacedStore, error) {
	if len(stores) == 0 {
		return ReplacedStore{}, errors.New("the tenant has no replaced store; " +
			"one is kept for a day after an import or a restore, unless it was empty")
	}
	for _, store := range stores {
		if id == "" || store.Store == id {
			return store, nil
		}
	}
	return ReplacedStore{}, fmt.Errorf("the tenant has no replaced store %q; see --list", id)
}
