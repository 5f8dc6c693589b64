package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// shownSkipped is how many of the records that a revert leaves are listed, unless the output is wide or JSON.
const shownSkipped = 10

// RevertResult is wire.Reverted with names in camel case.
type RevertResult struct {
	Run            string               `json:"run,omitzero"`
	Added          int64                `json:"added"`
	Changed        int64                `json:"changed"`
	Removed        int64                `json:"removed"`
	Skipped        int64                `json:"skipped"`
	SkippedRecords []wire.SkippedRecord `json:"skippedRecords"`
	Revertible     bool                 `json:"revertible"`
	DryRun         bool                 `json:"dryRun"`
}

func (r RevertResult) changesNothing() bool { return r.Added+r.Changed+r.Removed == 0 }

func (r RevertResult) counts() string {
	return fmt.Sprintf("%s brought back, %d changed back, %d removed",
		terminal.FormatRecords(r.Added), r.Changed, r.Removed)
}

type revertCommand struct {
	streams *terminal.Streams
	request wire.Revert
	yes     bool
}

// Revert returns the command that takes back a run, or every write since a time.
func Revert(p Program) *cobra.Command {
	c := &revertCommand{streams: p.Streams}
	const summary = "Take back what a run wrote, or all that was written since a time"
	cmd := &cobra.Command{
		Use:   p.use("revert", "[RUN]"),
		Short: summary,
		Long: summary + ". It shows the counts and asks first.\n\n" +
			"A record that a later write has changed is left, unless you pass --force. " +
			"The revert is a run too, so it can be reverted.",
		Args: p.expectOneArg(true),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, args := p.splitArgs(args)
			if err := c.parseArgs(args); err != nil {
				return err
			}
			access := ReadWrite
			if c.request.DryRun {
				access = PreferReadOnly
			}
			tenant, err := p.Connect(cmd, name, access)
			if err != nil {
				return err
			}
			defer tenant.Close()
			return c.run(cmd.Context(), tenant)
		},
	}
	flags := cmd.Flags()
	flags.Func("since", "Take back every write since this `age` or time, such as 2h or 2026-03-01T09:30:00Z",
		c.setSince)
	flags.BoolVar(&c.request.Force, "force", false, "Also take back the records that later writes have changed")
	flags.BoolVar(&c.request.DryRun, "dry-run", false, "Only show what would change")
	terminal.AddYesFlag(flags, &c.yes)
	return cmd
}

// setSince turns an age into a time at once, so that the wait for an answer does not move it.
func (c *revertCommand) setSince(value string) error {
	since, err := ParsePastTime(value)
	c.request.Since = new(since.UTC())
	return err
}

func (c *revertCommand) parseArgs(args []string) error {
	hasRun := len(args) > 0
	switch {
	case hasRun == (c.request.Since != nil):
		return errors.New("either name a run or pass --since")
	case hasRun && args[0] == "":
		return errEmptyRun
	case !c.request.DryRun && !c.yes && !c.streams.IsInteractive:
		return fmt.Errorf("%w, or --dry-run to see the counts", terminal.ErrNotInteractive)
	case hasRun:
		c.request.Run = args[0]
	}
	return nil
}

func (c *revertCommand) run(ctx context.Context, tenant *Tenant) error {
	if err := tenant.CheckHistory(); err != nil {
		return err
	}
	if !c.yes && !c.request.DryRun {
		preview, err := c.send(ctx, tenant, true)
		if err != nil {
			return err
		}
		if preview.changesNothing() {
			preview.DryRun = false
			return c.print(tenant, preview)
		}
		if err := c.confirm(ctx, tenant, preview); err != nil {
			return err
		}
	}
	result, err := c.send(ctx, tenant, c.request.DryRun)
	if err != nil {
		return err
	}
	if result.Run != "" {
		// The id of the run that was reverted is left out, because a client chose it.
		tenant.RecordEvent(ctx, EventReverted, "made the revert %s: %s", result.Run, result.counts())
	}
	return c.print(tenant, result)
}

func (c *revertCommand) send(ctx context.Context, tenant *Tenant, dryRun bool) (RevertResult, error) {
	request := c.request
	request.DryRun = dryRun
	reply, err := tenant.Revert(ctx, request)
	return RevertResult(reply), tenant.ExplainHistoryError(err)
}

func (c *revertCommand) confirm(ctx context.Context, tenant *Tenant, preview RevertResult) error {
	c.streams.Logf("%s", c.summary(tenant, preview))
	c.explain(tenant, preview)
	if !c.streams.Confirm(ctx, "Revert?") {
		return errors.New("not confirmed; nothing was changed")
	}
	return nil
}

func (c *revertCommand) print(tenant *Tenant, result RevertResult) error {
	defer c.explain(tenant, result)
	if c.streams.IsJSON() {
		return c.streams.PrintJSON(result)
	}
	return c.streams.Printf("%s", c.summary(tenant, result))
}

func (c *revertCommand) summary(tenant *Tenant, result RevertResult) string {
	target := describeTarget(c.request.RevertTarget) + " in " + tenant.Name
	switch {
	case result.changesNothing():
		return "Nothing to revert for " + target
	case result.DryRun:
		return fmt.Sprintf("Reverting %s would bring back %s, change back %d and remove %d",
			target, terminal.FormatRecords(result.Added), result.Changed, result.Removed)
	}
	return fmt.Sprintf("Reverted %s: %s", target, result.counts())
}

// explain says what the revert leaves, and whether it can be reverted.
func (c *revertCommand) explain(tenant *Tenant, result RevertResult) {
	c.listSkipped(result)
	switch {
	case result.changesNothing():
	case !result.Revertible:
		c.streams.Logf("This revert cannot be taken back in full: the tenant keeps no history, or has no room for it.")
	case !result.DryRun:
		c.streams.Logf("To take this revert back: %s %s", tenant.CommandLine("revert"), result.Run)
	}
}

func (c *revertCommand) listSkipped(result RevertResult) {
	if result.Skipped == 0 {
		return
	}
	shown := result.SkippedRecords
	if !c.streams.IsWide() {
		shown = shown[:min(len(shown), shownSkipped)]
	}
	c.streams.Logf("It leaves %s:", terminal.FormatRecords(result.Skipped))
	for _, skipped := range shown {
		c.streams.Logf("  %s %s: %s", skipped.Kind, cmp.Or(skipped.ID, "(id no longer kept)"), describeSkip(skipped))
	}
	if more := result.Skipped - int64(len(shown)); more > 0 {
		c.streams.Logf("  … and %d more", more)
	}
}

func describeSkip(skipped wire.SkippedRecord) string {
	switch skipped.Reason {
	case wire.SkippedChanged:
		if skipped.Run != "" {
			return "run " + skipped.Run + " changed it later; revert that first, or pass --force"
		}
		return "another write changed it later; --force overrides that"
	case wire.SkippedNotKept:
		return "its earlier state was erased, or has expired"
	}
	return skipped.Reason
}

func describeTarget(target wire.RevertTarget) string {
	if target.Since != nil {
		return "the writes since " + terminal.FormatTime(*target.Since)
	}
	return "run " + target.Run
}
