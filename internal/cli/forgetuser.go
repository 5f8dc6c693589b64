package cli

import (
	"context"
	"errors"
	"fmt"

	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// forgetUserCommand is forget with --user. It prints neither the user's name nor any text, since a log may keep them.
type forgetUserCommand struct {
	streams     *terminal.Streams
	user        string
	yes, dryRun bool
}

// forgetUserResult is wire.Forgotten with names in camel case.
type forgetUserResult struct {
	Documents  int64    `json:"documents"`
	Notes      int64    `json:"notes"`
	History    int64    `json:"history"`
	Runs       int64    `json:"runs"`
	InReplaced int64    `json:"inReplaced"`
	Unreadable []string `json:"unreadable,omitempty"`
	DryRun     bool     `json:"dryRun"`
}

func (r forgetUserResult) isEmpty() bool {
	return r.Documents+r.Notes+r.History+r.Runs+r.InReplaced == 0
}

func (r forgetUserResult) counts() string {
	return fmt.Sprintf("%s, %s, %s and %s",
		terminal.FormatPlural(r.Documents, "memory", "memories"), terminal.FormatPlural(r.Notes, "note", "notes"),
		formatVersions(r.History), terminal.FormatPlural(r.Runs, "run", "runs"))
}

func (r forgetUserResult) describe(tenant string) string {
	return r.counts() + " of that user from " + tenant + andFromReplaced(int(r.InReplaced))
}

func (c forgetUserCommand) run(ctx context.Context, conn *connection) error {
	if err := conn.CheckHistory(); err != nil {
		return err
	}
	if !c.yes && !c.dryRun {
		preview, err := c.send(ctx, conn, true)
		if err != nil {
			return err
		}
		if !c.streams.Confirm(ctx, "Erase "+preview.describe(conn.Name)+"? This cannot be undone.") {
			return errors.New("not confirmed; nothing was erased")
		}
	}
	result, err := c.send(ctx, conn, c.dryRun)
	if err != nil {
		return err
	}
	if !c.dryRun {
		conn.RecordEvent(ctx, commands.EventUserForgotten, "erased %s of an end user%s",
			result.counts(), andFromReplaced(int(result.InReplaced)))
	}
	return c.print(conn, result)
}

func (c forgetUserCommand) send(ctx context.Context, conn *connection, dryRun bool) (forgetUserResult, error) {
	reply, err := conn.ForgetUser(ctx, c.user, dryRun)
	return forgetUserResult(reply), conn.ExplainHistoryError(err)
}

func (c forgetUserCommand) print(conn *connection, result forgetUserResult) error {
	defer c.mentionWhatRemains(conn, result)
	switch {
	case c.streams.IsJSON():
		return c.streams.PrintJSON(result)
	case result.isEmpty():
		return c.streams.Printf("Found nothing of that user in %s. Names are compared exactly.", conn.Name)
	case result.DryRun:
		return c.streams.Printf("Would erase %s (dry run)", result.describe(conn.Name))
	}
	return c.streams.Printf("Erased %s", result.describe(conn.Name))
}

func (c forgetUserCommand) mentionWhatRemains(conn *connection, result forgetUserResult) {
	mentionUnreadable(c.streams, conn, result.Unreadable)
	c.streams.Logf("This does not reach backups and exports. Restoring one brings the user's records back.")
	c.streams.Logf("Nor does it reach CrewAI's own file of task outputs, latest_kickoff_task_outputs.db, " +
		"wherever the crews ran.")
}
