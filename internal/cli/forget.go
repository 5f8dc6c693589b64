package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

const previewRecords = 5

type forgetCommand struct {
	streams          *terminal.Streams
	kube             *kubeFlags
	selection        selection
	all, yes, dryRun bool
}

type forgetResult struct {
	Matched int  `json:"matched"`
	Deleted int  `json:"deleted"`
	DryRun  bool `json:"dryRun"`
}

func newForgetCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &forgetCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:   "forget TENANT",
		Short: "Delete some of a tenant's records, after showing how many and asking",
		Example: `  kubectl warm forget acme --scope /customers/globex
  kubectl warm forget acme --older-than 90d --yes
  kubectl warm forget acme --kind knowledge --all`,
		Args: commands.ExpectArgs(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args[0]) },
	}
	c.selection.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&c.all, "all", false, "Allow a selection of all records, or of all of one kind")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "Only show what would be deleted")
	terminal.AddYesFlag(cmd.Flags(), &c.yes)
	return cmd
}

func (c *forgetCommand) run(ctx context.Context, tenant string) error {
	if err := c.checkFlags(); err != nil {
		return err
	}
	where, err := c.selection.encode()
	if err != nil {
		return err
	}
	access := commands.ReadWrite
	if c.dryRun {
		access = commands.PreferReadOnly
	}
	conn, err := c.kube.connect(ctx, tenant, access)
	if err != nil {
		return err
	}
	defer conn.Close()
	ids, err := listIDs(ctx, conn.Client, where)
	if err != nil {
		return err
	}
	// With --yes the output is likely a log, which must not keep the text that is being deleted.
	if len(ids) > 0 && !c.yes {
		if err := c.previewAndConfirm(ctx, conn.Tenant, ids); err != nil {
			return err
		}
	}
	result := forgetResult{Matched: len(ids), DryRun: c.dryRun}
	if !c.dryRun {
		result.Deleted, err = deleteIfStillSelected(ctx, conn.Client, ids, where)
		if err != nil {
			return fmt.Errorf("stopped with at least %d of %s deleted; run it again for the rest: %w",
				result.Deleted, terminal.FormatRecords(len(ids)), err)
		}
		defer c.mentionReplaced(ctx, conn.Client, tenant)
	}
	return c.print(result, conn.Name)
}

func (c *forgetCommand) checkFlags() error {
	if !c.selection.isNarrow && !c.all {
		return errors.New("that could be everything: pass --all, " +
			"or narrow it with --scope, --id, --category, --source, --collection or --older-than")
	}
	if !c.dryRun && !c.yes && !c.streams.IsInteractive {
		return fmt.Errorf("%w, or --dry-run to see the count", terminal.ErrNotInteractive)
	}
	return nil
}

// previewAndConfirm shows the first few records. A dry run asks nothing.
func (c *forgetCommand) previewAndConfirm(ctx context.Context, tenant *commands.Tenant, ids []string) error {
	shown := min(len(ids), previewRecords)
	preview, err := listNewest(ctx, tenant.Client, wire.Selection{DocumentIDs: ids[:shown]}, shown)
	if err != nil {
		return err
	}
	if err := recordTable(c.streams.IsWide(), false, truncate).Print(c.streams.Err, preview.Items); err != nil {
		return err
	}
	if len(ids) > shown {
		c.streams.Logf("… and %d more", len(ids)-shown)
	}
	question := fmt.Sprintf("Delete %s from %s? This cannot be undone.", terminal.FormatRecords(len(ids)), tenant.Name)
	if !c.dryRun && !c.streams.Confirm(ctx, question) {
		return errors.New("not confirmed; nothing was deleted")
	}
	return nil
}

// mentionReplaced tells someone who is deleting records that an import or a restore has set copies aside.
func (c *forgetCommand) mentionReplaced(ctx context.Context, engine *engineclient.Client, tenant string) {
	replaced, err := engine.Replaced(ctx)
	if err != nil || len(replaced) > 0 {
		c.streams.Logf("A replaced store may still hold these records. List those with 'kubectl warm undo %s --list', "+
			"and erase one with --discard.", tenant)
	}
}

func (c *forgetCommand) print(result forgetResult, tenant string) error {
	switch {
	case c.streams.IsJSON():
		return c.streams.PrintJSON(result)
	case result.DryRun:
		return c.streams.Printf("%s would be deleted from %s (dry run)", terminal.FormatRecords(result.Matched), tenant)
	case result.Deleted < result.Matched:
		missed := terminal.FormatRecords(result.Matched - result.Deleted)
		defer c.streams.Logf("%s had gone or changed in the meantime.", missed)
	}
	return c.streams.Printf("%s deleted from %s", terminal.FormatRecords(result.Deleted), tenant)
}

func listIDs(ctx context.Context, engine *engineclient.Client, where wire.Selection) ([]string, error) {
	var ids []string
	for page, err := range engine.Pages(ctx, wire.Listing{Selection: where, Limit: new(wire.MaxPage)}) {
		if err != nil {
			return nil, err
		}
		for _, document := range page.Documents {
			ids = append(ids, document.ID)
		}
	}
	return ids, nil
}

// deleteIfStillSelected deletes by id and by filter together. So it keeps records that were saved after
// the ids were listed, and those that have since stopped matching. It returns the count even with an error.
func deleteIfStillSelected(
	ctx context.Context, engine *engineclient.Client, ids []string, where wire.Selection,
) (int, error) {
	total := 0
	for batch := range slices.Chunk(ids, wire.MaxIDs) {
		deleted, err := engine.Delete(ctx, wire.Selection{Filter: where.Filter, DocumentIDs: batch})
		if err != nil {
			return total, err
		}
		total += deleted
	}
	return total, nil
}
