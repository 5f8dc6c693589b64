package commands

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/internal/terminal"
)

// UserForgetter is forget with --user. It prints neither the user's name nor any text, since a log may keep them.
type UserForgetter struct {
	Streams     *terminal.Streams
	User        string
	Yes, DryRun bool
}

// ForgetUser returns forget for a program in which it takes only --user.
func ForgetUser(p Program) *cobra.Command {
	c := UserForgetter{Streams: p.Streams}
	cmd := &cobra.Command{
		Use:   "forget --user NAME",
		Short: "Erase all that an end user has, after showing how much and asking",
		Args:  ExpectArgs(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !c.DryRun && !c.Yes && !c.Streams.IsInteractive {
				return fmt.Errorf("%w, or --dry-run to see the counts", terminal.ErrNotInteractive)
			}
			tenant, err := p.Connect(cmd, "", ReadWrite)
			if err != nil {
				return err
			}
			defer tenant.Close()
			return c.Run(cmd.Context(), tenant)
		},
	}
	cmd.Flags().StringVar(&c.User, "user", "", "The end user's `name`")
	cobra.CheckErr(cmd.MarkFlagRequired("user"))
	cmd.Flags().BoolVar(&c.DryRun, "dry-run", false, "Only show the counts")
	terminal.AddYesFlag(cmd.Flags(), &c.Yes)
	return cmd
}

// ForgetUserResult is wire.Forgotten with names in camel case.
type ForgetUserResult struct {
	Documents  int64    `json:"documents"`
	Notes      int64    `json:"notes"`
	History    int64    `json:"history"`
	Runs       int64    `json:"runs"`
	InReplaced int64    `json:"inReplaced"`
	Unreadable []string `json:"unreadable,omitempty"`
	DryRun     bool     `json:"dryRun"`
}

func (r ForgetUserResult) isEmpty() bool {
	return r.Documents+r.Notes+r.History+r.Runs+r.InReplaced == 0
}

func (r ForgetUserResult) counts() string {
	return fmt.Sprintf("%s, %s, %s and %s",
		terminal.FormatPlural(r.Documents, "memory", "memories"), terminal.FormatPlural(r.Notes, "note", "notes"),
		FormatVersions(r.History), terminal.FormatPlural(r.Runs, "run", "runs"))
}

func (r ForgetUserResult) describe(tenant string) string {
	return r.counts() + " of that user from " + tenant + AndFromReplaced(int(r.InReplaced))
}

// Run shows the counts and asks, unless it need not.
func (c UserForgetter) Run(ctx context.Context, tenant *Tenant) error {
	if err := tenant.CheckHistory(); err != nil {
		return err
	}
	if !c.Yes && !c.DryRun {
		preview, err := c.send(ctx, tenant, true)
		if err != nil {
			return err
		}
		if !c.Streams.Confirm(ctx, "Erase "+preview.describe(tenant.Name)+"? This cannot be undone.") {
			return errors.New("not confirmed; nothing was erased")
		}
	}
	result, err := c.send(ctx, tenant, c.DryRun)
	if err != nil {
		return err
	}
	if !c.DryRun {
		tenant.RecordEvent(ctx, EventUserForgotten, "erased %s of an end user%s",
			result.counts(), AndFromReplaced(int(result.InReplaced)))
	}
	return c.print(tenant, result)
}

func (c UserForgetter) send(ctx context.Context, tenant *Tenant, dryRun bool) (ForgetUserResult, error) {
	reply, err := tenant.ForgetUser(ctx, c.User, dryRun)
	return ForgetUserResult(reply), tenant.ExplainHistoryError(err)
}

func (c UserForgetter) print(tenant *Tenant, result ForgetUserResult) error {
	defer c.mentionWhatRemains(tenant, result)
	switch {
	case c.Streams.IsJSON():
		return c.Streams.PrintJSON(result)
	case result.isEmpty():
		return c.Streams.Printf("Found nothing of that user in %s. Names are compared exactly.", tenant.Name)
	case result.DryRun:
		return c.Streams.Printf("Would erase %s (dry run)", result.describe(tenant.Name))
	}
	return c.Streams.Printf("Erased %s", result.describe(tenant.Name))
}

func (c UserForgetter) mentionWhatRemains(tenant *Tenant, result ForgetUserResult) {
	tenant.MentionUnreadable(c.Streams, result.Unreadable)
	c.Streams.Logf("This does not reach backups and exports. Restoring one brings the user's records back.")
	c.Streams.Logf("Nor does it reach CrewAI's own file of task outputs, latest_kickoff_task_outputs.db, " +
		"wherever the crews ran.")
}

// FormatVersions counts states in history.
func FormatVersions(count int64) string {
	return terminal.FormatPlural(count, "earlier version", "earlier versions")
}

// AndFromReplaced ends a sentence about deleted records with those in replaced stores, if there are any.
func AndFromReplaced(count int) string {
	if count == 0 {
		return ""
	}
	return ", and " + terminal.FormatCount(count) + " from the stores that it keeps for undo"
}
