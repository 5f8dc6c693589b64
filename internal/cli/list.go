package cli

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/spf13/cobra"

	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/crewlayout"
	"crewmemory.dev/warm-operator/internal/terminal"
)

type listCommand struct {
	streams   *terminal.Streams
	kube      *kubeFlags
	selection selection
	limit     int
}

type listResult struct {
	Items []crewlayout.Record `json:"items"`
	// Total counts the selected records, including those past the limit.
	Total int `json:"total"`
}

func newListCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &listCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:   "list TENANT",
		Short: "List a tenant's records, newest first",
		Example: `  kubectl warm list acme --scope /crew/research
  kubectl warm list acme --kind knowledge --limit 0 -o json`,
		Args: commands.ExpectArgs(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args[0]) },
	}
	c.selection.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&c.limit, "limit", 50, "The most records to show; 0 shows all")
	return cmd
}

func (c *listCommand) run(ctx context.Context, tenant string) error {
	if c.limit < 0 {
		return errors.New("--limit must not be negative")
	}
	limit := cmp.Or(c.limit, math.MaxInt)
	where, err := c.selection.encode()
	if err != nil {
		return err
	}
	conn, err := c.kube.connect(ctx, tenant, commands.PreferReadOnly)
	if err != nil {
		return err
	}
	defer conn.Close()
	result, err := listNewest(ctx, conn.Client, where, limit)
	switch {
	case err != nil:
		return err
	case c.streams.IsJSON():
		return c.streams.PrintJSON(result)
	case len(result.Items) == 0:
		c.streams.Logf("No records found in %s.", conn.Name)
		return nil
	case len(result.Items) == limit && result.Total > limit:
		defer c.streams.Logf("Showing %d of %d records; --limit 0 shows all.", limit, result.Total)
	}
	return printRecords(c.streams.Out, result.Items, c.streams.IsWide(), terminal.Truncate)
}

// listNewest returns up to limit of the selected records.
func listNewest(ctx context.Context, engine *engineclient.Client, where wire.Selection, limit int) (listResult, error) {
	listing := wire.Listing{
		Selection:  where,
		Projection: wire.Projection{Include: []string{"text"}},
		Sort:       &wire.Sort{Key: new(crewlayout.CreatedAtKey), Order: new("desc")},
		Limit:      new(min(limit, wire.MaxPage)),
	}
	var result listResult
	for page, err := range engine.Pages(ctx, listing) {
		if err != nil {
			return listResult{}, err
		}
		result.Total = page.Count
		for _, document := range page.Documents {
			record, err := crewlayout.Decode(document)
			if err != nil {
				return listResult{}, err
			}
			result.Items = append(result.Items, record)
			if len(result.Items) == limit {
				return result, nil
			}
		}
	}
	return result, nil
}
