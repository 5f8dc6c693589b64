package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"crewmemory.dev/warm-operator/internal/crewlayout"
	"crewmemory.dev/warm-operator/internal/terminal"
)

const excerptLength = 72

// recordTable is the table that list, search and forget print. A wide one has each record's whole
// text, and a narrow one has what excerpt makes of it.
func recordTable(isWide, hasScores bool, excerpt func(text string) string) *terminal.Table[crewlayout.Record] {
	type record = crewlayout.Record
	table := &terminal.Table[record]{}
	table.Add("ID", func(r record) string { return r.ID })
	if hasScores {
		table.Add("SCORE", func(r record) string { return fmt.Sprintf("%.2f", r.Score) })
	}
	table.Add("KIND", func(r record) string {
		if r.Private {
			return string(r.Kind) + ",private"
		}
		return string(r.Kind)
	})
	table.Add("SCOPE", func(r record) string { return r.Scope })
	table.Add("AGE", func(r record) string { return formatAge(r.CreatedAt) })
	if !isWide {
		table.Add("TEXT", func(r record) string { return excerpt(r.Text) })
		return table
	}
	table.Add("SOURCE", func(r record) string { return r.Source })
	table.Add("CATEGORIES", func(r record) string { return strings.Join(r.Categories, ",") })
	table.Add("IMPORTANCE", func(r record) string {
		if r.Importance == nil {
			return ""
		}
		return strconv.FormatFloat(*r.Importance, 'g', 3, 64)
	})
	table.Add("TEXT", func(r record) string { return r.Text })
	return table
}

// truncate returns the beginning of a text, on one line.
func truncate(text string) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > excerptLength {
		return string(runes[:excerptLength-1]) + "…"
	}
	return string(runes)
}

// formatAge returns an empty string for the zero time.
func formatAge(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	// This machine's clock may be behind the cluster's.
	return duration.HumanDuration(max(0, time.Since(since)))
}
