package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
)

// contents is what a tenant holds.
type contents struct {
	Memory    []memoryTree      `json:"memory"`
	Knowledge []collectionCount `json:"knowledge"`
	Documents int               `json:"documents"`
	// Notes is left out under a selection, which applies to none.
	Notes *int `json:"notes,omitzero"`
}

type collectionCount struct {
	Collection string `json:"collection"`
	Records    int    `json:"records"`
}

type memoryTree struct {
	Collection string `json:"collection"`
	scopeNode
}

type scopeNode struct {
	Scope string `json:"scope"`
	// Records counts those in the scope and below it, and Own only the first.
	Records  int         `json:"records"`
	Own      int         `json:"own"`
	Children []scopeNode `json:"children,omitempty"`
	name     string
}

func (p *plugin) treeCommand() *cobra.Command {
	var selected selection
	var depth int
	cmd := &cobra.Command{
		Use:     "tree TENANT",
		Short:   "Show a tenant's scopes and collections, with counts",
		Example: `  kubectl warm tree acme --scope /crew --depth 2`,
		Args:    expectArgs(cobra.ExactArgs(1)),
		RunE:    func(cmd *cobra.Command, args []string) error { return p.tree(cmd.Context(), args[0], selected, depth) },
	}
	selected.addFlags(cmd.Flags())
	cmd.Flags().IntVar(&depth, "depth", 0, "The most levels of scopes to show; 0 shows all")
	return cmd
}

func (p *plugin) tree(ctx context.Context, tenant string, selected selection, depth int) error {
	if depth < 0 {
		return errors.New("--depth must not be negative")
	}
	engine, err := p.connect(ctx, tenant, preferReadOnly)
	if err != nil {
		return err
	}
	defer engine.Close()
	held, err := engine.contents(ctx, selected, depth)
	if err != nil {
		return err
	} else if p.format == formatJSON {
		return p.printJSON(held)
	}
	rows := held.rows()
	if len(rows) == 0 {
		p.remark("No records found in %s.", engine.name)
		return nil
	}
	return printTable(p.Out, []column[treeRow]{
		{"NAME", false, func(r treeRow) string { return r.name }},
		{"RECORDS", false, func(r treeRow) string { return strconv.Itoa(r.records) }},
		{"OWN", false, func(r treeRow) string { return strconv.Itoa(r.own) }},
	}, rows)
}

func (c *connection) contents(ctx context.Context, selected selection, depth int) (held contents, err error) {
	tally := func(key string, conditions ...condition) (map[string]int, error) {
		where, err := selected.encode(conditions...)
		if err != nil {
			return nil, err
		}
		return c.CountStrings(ctx, where, key)
	}
	memories, err := tally(collectionKey, kindConditions[kindMemory])
	if err != nil {
		return held, err
	}
	for _, name := range slices.Sorted(maps.Keys(memories)) {
		scopes, err := tally(scopeKey, condition{collectionKey: name})
		if err != nil {
			return held, err
		}
		held.Memory = append(held.Memory, memoryTree{name, growTree(selected.scope, scopes, depth)})
	}
	knowledge, err := tally(collectionKey, kindConditions[kindKnowledge])
	if err != nil {
		return held, err
	}
	for _, name := range slices.Sorted(maps.Keys(knowledge)) {
		held.Knowledge = append(held.Knowledge, collectionCount{name, knowledge[name]})
	}
	documents, err := selected.encode(kindConditions[kindDocument])
	if err != nil {
		return held, err
	}
	if held.Documents, err = c.Count(ctx, documents); err != nil || !selected.isEverything() {
		return held, err
	}
	stats, err := c.Stats(ctx)
	held.Notes = &stats.Notes
	return held, err
}

// growTree takes the counts of scopes at and below path. It has that many levels below its root, or all for 0.
func growTree(path []string, counts map[string]int, levels int) scopeNode {
	node := scopeNode{Scope: pathOf(path)}
	byChild := map[string]map[string]int{}
	for scope, count := range counts {
		node.Records += count
		parts := segments(scope)
		if len(parts) <= len(path) {
			node.Own += count
			continue
		}
		name := parts[len(path)]
		if byChild[name] == nil {
			byChild[name] = map[string]int{}
		}
		byChild[name][scope] = count
	}
	for _, name := range slices.Sorted(maps.Keys(byChild)) {
		child := growTree(append(slices.Clip(path), name), byChild[name], levels-1)
		if child.name = name; levels == 1 {
			child.Children = nil
		}
		node.Children = append(node.Children, child)
	}
	return node
}

type treeRow struct {
	name         string
	records, own int
}

func (c contents) rows() (rows []treeRow) {
	for _, tree := range c.Memory {
		name := "memory " + tree.Scope
		if tree.Collection != "" {
			name += " (collection " + tree.Collection + ")"
		}
		rows = tree.appendBranches(append(rows, treeRow{name, tree.Records, tree.Own}), "")
	}
	for _, each := range c.Knowledge {
		rows = append(rows, treeRow{"knowledge (collection " + each.Collection + ")", each.Records, each.Records})
	}
	if c.Documents > 0 {
		rows = append(rows, treeRow{"other documents", c.Documents, c.Documents})
	}
	if c.Notes != nil && *c.Notes > 0 {
		rows = append(rows, treeRow{"handoff notes", *c.Notes, *c.Notes})
	}
	return rows
}

func (n scopeNode) appendBranches(rows []treeRow, indent string) []treeRow {
	for i, child := range n.Children {
		branch, trunk := "├── ", "│   "
		if i == len(n.Children)-1 {
			branch, trunk = "└── ", "    "
		}
		rows = child.appendBranches(append(rows, treeRow{indent + branch + child.name, child.Records, child.Own}), indent+trunk)
	}
	return rows
}
