package cli

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	engineclient "crewmemory.dev/warm-operator/engine/client"
	"crewmemory.dev/warm-operator/internal/commands"
	"crewmemory.dev/warm-operator/internal/crewlayout"
	"crewmemory.dev/warm-operator/internal/terminal"
)

type treeCommand struct {
	streams   *terminal.Streams
	kube      *kubeFlags
	selection selection
	depth     int
}

type treeResult struct {
	Memory    []memoryCollection    `json:"memory"`
	Knowledge []knowledgeCollection `json:"knowledge"`
	Documents int                   `json:"documents"`
	// Notes is nil if there is a selection, because none of its flags applies to notes.
	Notes *int `json:"notes,omitzero"`
}

type memoryCollection struct {
	Collection string `json:"collection"`
	crewlayout.ScopeTree
}

type knowledgeCollection struct {
	Collection string `json:"collection"`
	Records    int    `json:"records"`
}

func newTreeCommand(streams *terminal.Streams, kube *kubeFlags) *cobra.Command {
	c := &treeCommand{streams: streams, kube: kube}
	cmd := &cobra.Command{
		Use:     "tree TENANT",
		Short:   "Show a tenant's scopes and collections, with counts",
		Example: `  kubectl warm tree acme --scope /crew --depth 2`,
		Args:    commands.ExpectArgs(cobra.ExactArgs(1)),
		RunE:    func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args[0]) },
	}
	c.selection.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&c.depth, "depth", 0, "The most levels of scopes to show; 0 shows all")
	return cmd
}

func (c *treeCommand) run(ctx context.Context, tenant string) error {
	if c.depth < 0 {
		return errors.New("--depth must not be negative")
	}
	conn, err := c.kube.connect(ctx, tenant, commands.PreferReadOnly)
	if err != nil {
		return err
	}
	defer conn.Close()
	result, err := c.countAll(ctx, conn.Client)
	if err != nil {
		return err
	}
	if c.streams.IsJSON() {
		return c.streams.PrintJSON(result)
	}
	rows := treeRows(result)
	if len(rows) == 0 {
		c.streams.Logf("No records found in %s.", conn.Name)
		return nil
	}
	var table terminal.Table[treeRow]
	table.Add("NAME", func(r treeRow) string { return r.name })
	table.Add("RECORDS", func(r treeRow) string { return terminal.FormatCount(r.records) })
	table.Add("OWN", func(r treeRow) string { return terminal.FormatCount(r.own) })
	return table.Print(c.streams.Out, rows)
}

func (c *treeCommand) countAll(ctx context.Context, engine *engineclient.Client) (result treeResult, err error) {
	result.Memory, err = c.countMemories(ctx, engine)
	if err != nil {
		return result, err
	}
	knowledge, err := c.countByCollection(ctx, engine, crewlayout.Knowledge)
	if err != nil {
		return result, err
	}
	for _, name := range slices.Sorted(maps.Keys(knowledge)) {
		result.Knowledge = append(result.Knowledge, knowledgeCollection{name, knowledge[name]})
	}
	documents, err := c.selection.encode(crewlayout.OfKind(crewlayout.Document))
	if err != nil {
		return result, err
	}
	result.Documents, err = engine.Count(ctx, documents)
	if err != nil || !c.selection.isEverything() {
		return result, err
	}
	stats, err := engine.Stats(ctx)
	result.Notes = &stats.Notes
	return result, err
}

func (c *treeCommand) countMemories(ctx context.Context, engine *engineclient.Client) ([]memoryCollection, error) {
	counts, err := c.countByCollection(ctx, engine, crewlayout.Memory)
	if err != nil {
		return nil, err
	}
	var collections []memoryCollection
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		scopes, err := c.countBy(ctx, engine, crewlayout.ScopeKey, crewlayout.InCollection(name))
		if err != nil {
			return nil, err
		}
		tree := crewlayout.BuildTree(c.selection.scope, scopes, c.depth)
		collections = append(collections, memoryCollection{name, tree})
	}
	return collections, nil
}

// countByCollection counts the crew's own records and its end users' together.
func (c *treeCommand) countByCollection(
	ctx context.Context, engine *engineclient.Client, kind crewlayout.Kind,
) (map[string]int, error) {
	total := map[string]int{}
	for _, key := range []string{crewlayout.CollectionKey, crewlayout.UserCollectionKey} {
		counts, err := c.countBy(ctx, engine, key, crewlayout.OfKind(kind))
		if err != nil {
			return nil, err
		}
		for name, count := range counts {
			total[name] += count
		}
	}
	return total, nil
}

// countBy counts the selected records that also match a filter, by their value for a metadata key.
func (c *treeCommand) countBy(
	ctx context.Context, engine *engineclient.Client, key string, filter crewlayout.Filter,
) (map[string]int, error) {
	where, err := c.selection.encode(filter)
	if err != nil {
		return nil, err
	}
	return engine.CountStrings(ctx, where, key)
}

type treeRow struct {
	name         string
	records, own int
}

func treeRows(result treeResult) []treeRow {
	var rows []treeRow
	for _, memory := range result.Memory {
		name := "memory " + memory.Scope
		if memory.Collection != "" {
			name += " (collection " + memory.Collection + ")"
		}
		rows = append(rows, treeRow{name, memory.Records, memory.Own})
		rows = appendScopeRows(rows, memory.Children, "")
	}
	for _, knowledge := range result.Knowledge {
		name := "knowledge (collection " + knowledge.Collection + ")"
		rows = append(rows, treeRow{name, knowledge.Records, knowledge.Records})
	}
	if result.Documents > 0 {
		rows = append(rows, treeRow{"other documents", result.Documents, result.Documents})
	}
	if result.Notes != nil && *result.Notes > 0 {
		rows = append(rows, treeRow{"handoff notes", *result.Notes, *result.Notes})
	}
	return rows
}

func appendScopeRows(rows []treeRow, scopes []crewlayout.ScopeTree, indent string) []treeRow {
	for i, scope := range scopes {
		branch, childIndent := "├── ", "│   "
		if i == len(scopes)-1 {
			branch, childIndent = "└── ", "    "
		}
		rows = append(rows, treeRow{indent + branch + scope.Name, scope.Records, scope.Own})
		rows = appendScopeRows(rows, scope.Children, indent+childIndent)
	}
	return rows
}
