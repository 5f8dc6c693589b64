package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/crewlayout"
	"crewmemory.dev/warm-operator/internal/terminal"
)

type searchCommand struct {
	streams   *terminal.Streams
	kube      *kubeFlags
	selection selection
	limit     int
}

func newSearchCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &searchCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:     "search TENANT WORD...",
		Short:   "Find a tenant's records by keywords, best first",
		Example: `  kubectl warm search acme deploy friday --scope /ops`,
		Args:    commands.ExpectArgs(cobra.MinimumNArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.run(cmd.Context(), args[0], strings.Join(args[1:], " "))
		},
	}
	c.selection.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&c.limit, "limit", 10, "The most records to show; 0 shows all, up to the CrewMemory's maxTopK")
	return cmd
}

func (c *searchCommand) run(ctx context.Context, tenant, query string) error {
	if c.limit < 0 {
		return errors.New("--limit must not be negative")
	}
	where, err := c.selection.encode()
	if err != nil {
		return err
	}
	conn, err := c.kube.connect(ctx, tenant, commands.PreferReadOnly)
	if err != nil {
		return err
	}
	defer conn.Close()
	maxTopK := conn.ServerInfo.MaxTopK
	hits, err := conn.Search(ctx, wire.Search{
		Selection: where,
		Query:     &query,
		TopK:      new(min(cmp.Or(c.limit, maxTopK), maxTopK)),
		Include:   []string{"text", "metadata"},
	})
	if err != nil {
		return err
	}
	records, err := decodeHits(hits)
	if err != nil {
		return err
	}
	if len(records) == maxTopK && c.limit != maxTopK {
		c.streams.Logf("Showing the best %d matches, which is the CrewMemory's maxTopK.", maxTopK)
	}
	switch {
	case c.streams.IsJSON():
		return c.streams.PrintJSON(map[string][]crewlayout.Record{"items": records})
	case len(records) == 0:
		c.streams.Logf("No records found in %s.", conn.Name)
		return nil
	}
	return printRecords(c.streams.Out, records, c.streams.IsWide(), excerptAround(query))
}

func decodeHits(hits []wire.Hit) ([]crewlayout.Record, error) {
	records := make([]crewlayout.Record, len(hits))
	for i, hit := range hits {
		record, err := crewlayout.Decode(wire.Listed{ID: hit.ID, Text: hit.Text, Metadata: hit.Metadata})
		if err != nil {
			return nil, err
		}
		record.Score = hit.Score
		records[i] = record
	}
	return records, nil
}

// excerptAround makes excerpts that show the first match of a query's words, which may lie deep in a long text.
func excerptAround(query string) func(text string) string {
	words := keyword.ParseQuery(query)
	return func(text string) string {
		if at := words.FirstIn(text); at >= 0 {
			if before := []rune(text[:at]); len(before) > terminal.ExcerptLength*2/3 {
				text = "…" + string(before[len(before)-terminal.ExcerptLength/3:]) + text[at:]
			}
		}
		return terminal.Truncate(text)
	}
}
