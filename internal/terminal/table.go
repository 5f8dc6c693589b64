package terminal

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Table prints values of T in aligned columns, as kubectl does. The zero value has no columns.
type Table[T any] struct {
	headings []string
	cells    []func(T) string
}

// Add appends a column. An empty cell is printed as <none>.
func (t *Table[T]) Add(heading string, cell func(T) string) {
	t.headings = append(t.headings, heading)
	t.cells = append(t.cells, cell)
}

// Print writes the headings, and then a line for each row.
func (t *Table[T]) Print(out io.Writer, rows []T) error {
	aligned := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(aligned, strings.Join(t.headings, "\t"))
	line := make([]string, len(t.cells))
	for _, row := range rows {
		for i, cell := range t.cells {
			line[i] = Escape(cmp.Or(cell(row), "<none>"))
		}
		fmt.Fprintln(aligned, strings.Join(line, "\t"))
	}
	return aligned.Flush()
}
