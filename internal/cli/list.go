package cli

import (
	"context"
	"errors"
	"math"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/wire"
)

func (p *plugin) listCommand() *cobra.Command {
	var selected selection
	var limit int
	cmd := &cobra.Command{
		Use:   "list TENANT",
		Short: "List a tenant's records, newest first",
		Example: `  kubectl warm list acme --scope /crew/research
  kubectl warm list acme --kind knowledge --limit 0 -o json`,
		Args: expectArgs(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return p.list(cmd.Context(), args[0], selected, limit) },
	}
	selected.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&limit, "limit", 50, "The most records to show; 0 shows all")
	return cmd
}

func (p *plugin) list(ctx context.Context, tenant string, selected selection, limit int) error {
	if limit < 0 {
		return errors.New("--limit must not be negative")
	} else if limit == 0 {
		limit = math.MaxInt
	}
	where, err := selected.encode()
	if err != nil {
		return err
	}
	engine, err := p.connect(ctx, tenant, preferReadOnly)
	if err != nil {
		return err
	}
	defer engine.Close()
	records, total, err := engine.newest(ctx, where, limit)
	switch {
	case err != nil:
		return err
	case p.format == formatJSON:
		return p.printJSON(map[string]any{"items": records, "total": total})
	case len(records) == 0:
		p.remark("No records found in %s.", engine.name)
		return nil
	case len(records) == limit && total > limit:
		defer p.remark("Showing %d of %d records; --limit 0 shows all.", limit, total)
	}
	return printTable(p.Out, p.recordColumns(beginning), records)
}

// newest returns up to limit of the selected records, and counts them all.
func (c *connection) newest(ctx context.Context, where wire.Selection, limit int) (records []record, total int, err error) {
	for page, err := range c.Pages(ctx, wire.Listing{
		Selection: where, Projection: wire.Projection{Include: []string{"text"}},
		Sort: &wire.Sort{Key: new(createdAtKey), Order: new("desc")}, Limit: new(min(limit, wire.MaxPage)),
	}) {
		if err != nil {
			return nil, 0, err
		}
		total = page.Count
		for _, document := range page.Documents {
			r, err := recordOf(document)
			if err != nil {
				return nil, 0, err
			}
			if records = append(records, r); len(records) == limit {
				return records, total, nil
			}
		}
	}
	return records, total, nil
}
