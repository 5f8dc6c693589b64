package commands

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// Run is wire.Run with names in camel case.
type Run struct {
	ID        string             `json:"id"`
	Name      string             `json:"name"`
	User      *string            `json:"user"`
	Key       string             `json:"key"`
	Started   time.Time          `json:"started"`
	LastWrite time.Time          `json:"lastWrite"`
	Added     int64              `json:"added"`
	Changed   int64              `json:"changed"`
	Removed   int64              `json:"removed"`
	Reverts   *wire.RevertTarget `json:"reverts,omitzero"`
}

// RunsResult is the newest runs.
type RunsResult struct {
	Items []Run `json:"items"`
	// More is true if the limit has left some out.
	More bool `json:"more"`
}

// RunResult is one run, with its first changes.
type RunResult struct {
	Run     Run                 `json:"run"`
	Changes []wire.RecordChange `json:"changes"`
	// More is true if the limit has left some out.
	More bool `json:"more"`
}

// An empty argument is most likely an unset shell variable.
var errEmptyRun = errors.New("the run's id must not be empty")

type runsCommand struct {
	streams *terminal.Streams
	limit   int
	// user is nil without --user. The empty string is a name too.
	user *string
}

// Runs returns the command that lists runs, or shows what one has changed.
func Runs(p Program) *cobra.Command {
	c := &runsCommand{streams: p.Streams}
	cmd := &cobra.Command{
		Use:   p.use("runs", "[RUN]"),
		Short: "List the runs that have written to a tenant, or show what one changed",
		Long: "List the runs that have written to a tenant, newest first. A run is one kickoff of a crew, " +
			"an agent or a Flow.\n\nWith RUN, show each record that it changed, before and after.",
		Args: p.expectOneArg(true),
		RunE: func(cmd *cobra.Command, args []string) error {
			name, args := p.splitArgs(args)
			return c.run(cmd, p, name, args)
		},
	}
	cmd.Flags().IntVar(&c.limit, "limit", 50, "The most runs or changes to show; 0 shows all")
	cmd.Flags().Func("user", "List only the runs for the end user of this `name`", func(name string) error {
		c.user = &name
		return nil
	})
	return cmd
}

func (c *runsCommand) run(cmd *cobra.Command, p Program, name string, args []string) error {
	if c.limit < 0 {
		return errors.New("--limit must not be negative")
	}
	if len(args) > 0 && args[0] == "" {
		return errEmptyRun
	}
	tenant, err := p.Connect(cmd, name, PreferReadOnly)
	if err != nil {
		return err
	}
	defer tenant.Close()
	if err := tenant.CheckHistory(); err != nil {
		return err
	}
	if len(args) > 0 {
		return tenant.ExplainHistoryError(c.show(cmd.Context(), tenant, args[0]))
	}
	return tenant.ExplainHistoryError(c.list(cmd.Context(), tenant))
}

func (c *runsCommand) list(ctx context.Context, tenant *Tenant) error {
	var runs []Run
	more, err := c.readPages(func(size int, cursor string) (int, string, error) {
		if c.user != nil {
			size = wire.MaxPage // most of it may be other users'
		}
		page, err := tenant.Runs(ctx, size, cursor)
		known := len(runs)
		for _, run := range page.Runs {
			if c.user == nil || (run.User != nil && *run.User == *c.user) {
				runs = append(runs, Run(run))
			}
		}
		return len(runs) - known, page.Next, err
	})
	if c.limit > 0 && len(runs) > c.limit {
		runs, more = runs[:c.limit], true
	}
	switch {
	case err != nil:
		return err
	case c.streams.IsJSON():
		return c.streams.PrintJSON(RunsResult{Items: runs, More: more})
	case len(runs) == 0:
		c.streams.Logf("No runs found in %s.", tenant.Name)
		return nil
	case more:
		defer c.streams.Logf("Showing the newest %d; --limit 0 shows all.", len(runs))
	}
	return runTable(c.streams.IsWide()).Print(c.streams.Out, runs)
}

// show prints each page as it arrives, unless the output is JSON, because a run's texts may be large.
func (c *runsCommand) show(ctx context.Context, tenant *Tenant, id string) error {
	var result RunResult
	var err error
	result.More, err = c.readPages(func(size int, cursor string) (int, string, error) {
		page, err := tenant.RunChanges(ctx, id, size, cursor)
		if err != nil {
			return 0, "", err
		}
		if c.streams.IsJSON() {
			result.Run = Run(page.Run)
			result.Changes = append(result.Changes, page.Changes...)
		} else {
			err = c.printPage(page, cursor == "")
		}
		return len(page.Changes), page.Next, err
	})
	switch {
	case err != nil:
		return err
	case c.streams.IsJSON():
		return c.streams.PrintJSON(result)
	case result.More:
		c.streams.Logf("Showing the first %d; --limit 0 shows all.", c.limit)
	}
	return nil
}

func (c *runsCommand) printPage(page wire.RunChanges, isFirst bool) error {
	if isFirst {
		if err := runTable(c.streams.IsWide()).Print(c.streams.Out, []Run{Run(page.Run)}); err != nil {
			return err
		}
	}
	for _, change := range page.Changes {
		for _, line := range append([]string{""}, describeChange(change, c.streams.IsWide())...) {
			if err := c.streams.Printf("%s", line); err != nil {
				return err
			}
		}
	}
	return nil
}

// readPages calls read until it has had --limit items or the last page, and reports whether there are more.
func (c *runsCommand) readPages(read func(size int, cursor string) (count int, next string, err error)) (bool, error) {
	cursor := ""
	for left := cmp.Or(c.limit, math.MaxInt); left > 0; {
		count, next, err := read(min(left, wire.MaxPage), cursor)
		if err != nil || next == "" {
			return false, err
		}
		left -= count
		cursor = next
	}
	return true, nil
}

func runTable(isWide bool) *terminal.Table[Run] {
	fit := terminal.Truncate
	if isWide {
		fit = func(text string) string { return text }
	}
	table := &terminal.Table[Run]{}
	table.Add("RUN", func(r Run) string { return r.ID })
	table.Add("NAME", func(r Run) string {
		if r.Reverts != nil {
			return fit("revert of " + describeTarget(*r.Reverts))
		}
		return fit(r.Name)
	})
	table.Add("USER", func(r Run) string {
		if r.User == nil {
			return ""
		}
		// The quotes show a name that is empty, or has spaces at its ends. It is not shortened, since forget needs it.
		return `"` + *r.User + `"`
	})
	table.Add("STARTED", func(r Run) string { return terminal.FormatTime(r.Started) })
	table.Add("ADDED", func(r Run) string { return terminal.FormatCount(r.Added) })
	table.Add("CHANGED", func(r Run) string { return terminal.FormatCount(r.Changed) })
	table.Add("REMOVED", func(r Run) string { return terminal.FormatCount(r.Removed) })
	if isWide {
		table.Add("LAST-WRITE", func(r Run) string { return terminal.FormatTime(r.LastWrite) })
		table.Add("KEY", func(r Run) string { return r.Key })
	}
	return table
}
