package cli

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"crewmemory.dev/warm-operator/internal/crewlayout"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// shownDigestLength is enough of a user's digest to tell the users in one table apart.
const shownDigestLength = 8

// printRecords prints the table of list, search and forget. A wide one has each record's whole
// text, and a narrow one has what excerpt makes of it.
func printRecords(out io.Writer, records []crewlayout.Record, isWide bool, excerpt func(text string) string) error {
	type record = crewlayout.Record
	table := &terminal.Table[record]{}
	table.Add("ID", func(r record) string { return r.ID })
	if slices.ContainsFunc(records, func(r record) bool { return r.Score != 0 }) {
		table.Add("SCORE", func(r record) string { return fmt.Sprintf("%.2f", r.Score) })
	}
	table.Add("KIND", func(r record) string {
		if r.Private {
			return string(r.Kind) + ",private"
		}
		return string(r.Kind)
	})
	if slices.ContainsFunc(records, func(r record) bool { return r.UserDigest != "" }) {
		table.Add("USER", func(r record) string { return fmt.Sprintf("%.*s", shownDigestLength, r.UserDigest) })
	}
	table.Add("SCOPE", func(r record) string { return r.Scope })
	table.Add("AGE", func(r record) string { return formatAge(r.CreatedAt) })
	if !isWide {
		table.Add("TEXT", func(r record) string { return excerpt(r.Text) })
		return table.Print(out, records)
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
	return table.Print(out, records)
}

// formatAge returns an empty string for the zero time.
func formatAge(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	// This machine's clock may be behind the cluster's.
	return duration.HumanDuration(max(0, time.Since(since)))
}
