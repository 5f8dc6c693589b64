package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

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
	Matched int `json:"matched"`
	Deleted int `json:"deleted"`
	// InReplaced counts the selected records that replaced stores held.
	InReplaced int `json:"inReplaced,omitzero"`
	// InHistory counts the earlier versions that the selection matches.
	InHistory int64 `json:"inHistory,omitzero"`
	DryRun    bool  `json:"dryRun"`
}

// andCopies ends a sentence about the deleted records with what else goes.
func (r forgetResult) andCopies() string {
	inReplaced := commands.AndFromReplaced(r.InReplaced)
	if r.InHistory == 0 {
		return inReplaced
	}
	return inReplaced + ", and " + commands.FormatVersions(r.InHistory) + " from its history"
}

func newForgetCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &forgetCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:   "forget TENANT",
		Short: "Delete some records, or all that an end user has, after showing how many and asking",
		Example: `  kubectl warm forget acme --scope /customers/globex
  kubectl warm forget acme --older-than 90d --yes
  kubectl warm forget acme --user ann@example.com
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
	access := commands.ReadWrite
	if c.dryRun {
		access = commands.PreferReadOnly
	}
	conn, err := c.kube.connect(ctx, tenant, access)
	if err != nil {
		return err
	}
	defer conn.Close()
	if user := c.selection.user; user != nil {
		forgetter := commands.UserForgetter{Streams: c.streams, User: *user, Yes: c.yes, DryRun: c.dryRun}
		return forgetter.Run(ctx, conn.Tenant)
	}
	return c.forgetSelection(ctx, conn)
}

func (c *forgetCommand) forgetSelection(ctx context.Context, conn *connection) error {
	where, err := c.selection.encode()
	if err != nil {
		return err
	}
	copies := &replacedCopies{conn: conn, target: wire.Target{Selection: where, All: c.selection.isEverything()}}
	found, err := copies.count(ctx)
	if err != nil {
		return err
	}
	result := forgetResult{InReplaced: found.Count, InHistory: found.History, DryRun: c.dryRun}
	var agreed []string
	if c.yes {
		// The output is likely a log, which must not keep the text that is being deleted.
		result.Matched, err = conn.Count(ctx, where)
	} else {
		agreed, err = c.previewAndConfirm(ctx, conn, where, result)
		result.Matched = len(agreed)
	}
	if err != nil {
		return err
	}
	if !c.dryRun {
		result.Deleted, err = c.delete(ctx, conn, agreed, copies)
		if err == nil || result.Deleted > 0 {
			conn.RecordEvent(ctx, commands.EventDeleted, "deleted %s%s",
				terminal.FormatRecords(result.Deleted), result.andCopies())
		}
		if err != nil {
			return fmt.Errorf("stopped with at least %d of %s deleted; run it again for the rest: %w",
				result.Deleted, terminal.FormatRecords(result.Matched), err)
		}
	}
	defer c.mentionWhatRemains(ctx, copies)
	return c.print(result, conn.Name)
}

// delete deletes the agreed records, and what the selection matches in history and in replaced stores.
// It returns the count even with an error.
func (c *forgetCommand) delete(
	ctx context.Context, conn *connection, agreed []string, copies *replacedCopies,
) (int, error) {
	target := copies.target
	hasGrown := false
	if !c.yes {
		current, err := listIDs(ctx, conn.Client, target.Selection)
		if err != nil {
			return 0, err
		}
		hasGrown = !sets.New(agreed...).HasAll(current...)
	}
	if !hasGrown {
		// One request does it all, atomically and with one audit line.
		return conn.DeleteTarget(ctx, target)
	}
	// Nobody has agreed to lose the records that were saved while the question waited.
	if err := copies.delete(ctx); err != nil {
		return 0, err
	}
	return deleteIfStillSelected(ctx, conn.Client, agreed, target.Selection)
}

func (c *forgetCommand) checkFlags() error {
	if c.selection.user != nil && c.selection.hasFlagsBesidesUser() {
		return errors.New("--user erases all that the user has, so it goes with no other selecting flag; " +
			"to delete some of it, find the ids with 'list --user'")
	}
	if !c.selection.isNarrow && !c.all {
		return errors.New("that could be everything: pass --all, " +
			"or narrow it with --scope, --id, --category, --source, --collection, --older-than or --user")
	}
	if !c.dryRun && !c.yes && !c.streams.IsInteractive {
		return fmt.Errorf("%w, or --dry-run to see the count", terminal.ErrNotInteractive)
	}
	return nil
}

// previewAndConfirm shows the first few of the selected records, and returns the ids of all. A dry run asks nothing.
func (c *forgetCommand) previewAndConfirm(
	ctx context.Context, conn *connection, where wire.Selection, copies forgetResult,
) ([]string, error) {
	ids, err := listIDs(ctx, conn.Client, where)
	if err != nil {
		return nil, err
	}
	if len(ids) > 0 {
		if err := c.preview(ctx, conn.Tenant, ids); err != nil {
			return nil, err
		}
	}
	if c.dryRun || (len(ids)+copies.InReplaced == 0 && copies.InHistory == 0) {
		return ids, nil
	}
	question := fmt.Sprintf("Delete %s from %s%s? This cannot be undone.",
		terminal.FormatRecords(len(ids)), conn.Name, copies.andCopies())
	if !c.streams.Confirm(ctx, question) {
		return nil, errors.New("not confirmed; nothing was deleted")
	}
	return ids, nil
}

func (c *forgetCommand) preview(ctx context.Context, tenant *commands.Tenant, ids []string) error {
	shown := min(len(ids), previewRecords)
	preview, err := listNewest(ctx, tenant.Client, wire.Selection{DocumentIDs: ids[:shown]}, shown)
	if err != nil {
		return err
	}
	if err := printRecords(c.streams.Err, preview.Items, c.streams.IsWide(), terminal.Truncate); err != nil {
		return err
	}
	if len(ids) > shown {
		c.streams.Logf("… and %d more", len(ids)-shown)
	}
	return nil
}

// mentionWhatRemains names the copies that the command does not reach.
func (c *forgetCommand) mentionWhatRemains(ctx context.Context, copies *replacedCopies) {
	copies.mentionUnreached(ctx, c.streams)
	if crew := copies.conn.crew; crew.Spec.Backup != nil {
		c.streams.Logf("The backups of CrewMemory %s still hold their copies of these records until they expire. "+
			"Restoring one brings those back.", crew.Name)
	}
}

func (c *forgetCommand) print(result forgetResult, tenant string) error {
	from := tenant + result.andCopies()
	switch {
	case c.streams.IsJSON():
		return c.streams.PrintJSON(result)
	case result.DryRun:
		return c.streams.Printf("%s would be deleted from %s (dry run)", terminal.FormatRecords(result.Matched), from)
	case result.Deleted < result.Matched:
		missed := terminal.FormatRecords(result.Matched - result.Deleted)
		defer c.streams.Logf("%s had gone or changed in the meantime.", missed)
	}
	return c.streams.Printf("%s deleted from %s", terminal.FormatRecords(result.Deleted), from)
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
