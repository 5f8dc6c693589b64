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
	where, err := selected.encode()
	if err != nil {
		return err
	}
	engine, err := p.connect(ctx, tenant, preferReadOnly)
	if err != nil {
		return err
	}
	defer engine.Close()
	most := engine.info.MaxTopK
	hits, err := engine.Search(ctx, wire.Search{
		Selection: where, Query: &words, TopK: new(min(cmp.Or(limit, most), most)), Include: []string{"text", "metadata"},
	})
	if err != nil {
		return err
	}
	records := make([]record, len(hits))
	for i, hit := range hits {
		if records[i], err = recordOf(wire.Listed{ID: hit.ID, Text: hit.Text, Metadata: hit.Metadata}); err != nil {
			return err
		}
		records[i].Score = hit.Score
	}
	if len(hits) == most && limit != most {
		p.remark("Showing the best %d matches, which is the CrewMemory's maxTopK.", most)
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
