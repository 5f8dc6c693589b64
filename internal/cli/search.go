package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"crewmemory.dev/warm-operator/engine/wire"
)

func (p *plugin) searchCommand() *cobra.Command {
	var selected selection
	var limit int
	cmd := &cobra.Command{
		Use:     "search TENANT WORD...",
		Short:   "Find a tenant's records by keywords, best first",
		Example: `  kubectl warm search acme deploy friday --scope /ops`,
		Args:    expectArgs(cobra.MinimumNArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			return p.search(cmd.Context(), args[0], strings.Join(args[1:], " "), selected, limit)
		},
	}
	selected.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&limit, "limit", 10, "The most records to show; 0 shows all, up to the CrewMemory's maxTopK")
	return cmd
}

func (p *plugin) search(ctx context.Context, tenant, words string, selected selection, limit int) error {
	if limit < 0 {
		return errors.New("--limit must not be negative")
	}
	engine, err := p.connect(ctx, tenant, preferReadOnly)
	if err != nil {
		return err
	}
	defer engine.Close()
	// The engine's keyword search takes no filter, so the selection is made among all that it will give.
	hits, err := engine.Search(ctx, wire.Search{Query: &words, TopK: &engine.info.MaxTopK})
	if err != nil {
		return err
	}
	records, err := engine.selectHits(ctx, hits, selected, cmp.Or(limit, len(hits)))
	if err != nil {
		return err
	}
	if len(hits) == engine.info.MaxTopK && (limit == 0 || len(records) < limit) {
		p.remark("Warning: only the tenant's best %d matches were considered, which is the CrewMemory's maxTopK; try rarer words.", len(hits))
	}
	if p.format == formatJSON {
		return p.printJSON(map[string]any{"items": records})
	} else if len(records) == 0 {
		p.remark("No records found in %s.", engine.name)
		return nil
	}
	score := column[record]{"SCORE", false, func(r record) string { return fmt.Sprintf("%.2f", r.Score) }}
	return printTable(p.Out, slices.Insert(p.recordColumns(around(words)), 1, score), records)
}

// selectHits returns the records of the first hits that are selected.
func (c *connection) selectHits(ctx context.Context, hits []wire.Hit, selected selection, limit int) ([]record, error) {
	where, err := selected.encode()
	if err != nil {
		return nil, err
	}
	var records []record
	for group := range slices.Chunk(hits, 100) {
		scores := map[string]float32{}
		where.DocumentIDs = []string{}
		for _, hit := range group {
			if selected.ids == nil || slices.Contains(selected.ids, hit.ID) {
				scores[hit.ID], where.DocumentIDs = hit.Score, append(where.DocumentIDs, hit.ID)
			}
		}
		found, _, err := c.newest(ctx, where, len(group))
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			r.Score = scores[r.ID]
			records = append(records, r)
		}
		if len(records) >= limit {
			break
		}
	}
	slices.SortStableFunc(records, func(a, b record) int { return cmp.Compare(b.Score, a.Score) })
	return records[:min(limit, len(records))], nil
}

var wordPattern = regexp.MustCompile(`[\pL\pN]+`)

// around makes excerpts that show the first of the words, which may lie deep in a long text.
func around(words string) func(text string) string {
	anyWord := regexp.MustCompile("(?i)" + strings.Join(wordPattern.FindAllString(words, -1), "|"))
	return func(text string) string {
		if match := anyWord.FindStringIndex(text); match != nil {
			if before := []rune(text[:match[0]]); len(before) > excerptLength*2/3 {
				text = "…" + string(before[len(before)-excerptLength/3:]) + text[match[0]:]
			}
		}
		return beginning(text)
	}
}
