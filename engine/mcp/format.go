package mcp

import (
	"fmt"
	"sort"
	"strings"
	"unicode/utf8"

	"crewmemory.dev/warm-operator/engine/notes"
)

const (
	// maxReplyBytes is Claude-Mem's limit, which spares a model's context.
	maxReplyBytes = 32 << 10
	// maxRows is more than fit in a reply.
	maxRows = 1000
)

// longestFitting returns the text for the highest count that fits in a reply, or else for the least.
func longestFitting(least, most int, write func(count int) string) string {
	if text := write(most); len(text) <= maxReplyBytes {
		return text
	}
	nextIsTooLong := func(extra int) bool { return len(write(least+extra+1)) > maxReplyBytes }
	return write(least + sort.Search(most-least, nextIsTooLong))
}

// formatTables lists notes under their days, and marks the one whose id is anchor.
func formatTables(sizeColumn string, rows []notes.Note, anchor int64) string {
	const tableHeading = "\n### %s\n\n**General**\n| ID | Time | T | Title | %s |\n|---|---|---|---|---|\n"
	const charactersPerToken = 4
	var text strings.Builder
	var lastDay, lastTime string
	for _, note := range rows {
		if day := note.SavedAt.Format("Jan 2, 2006"); day != lastDay {
			fmt.Fprintf(&text, tableHeading, day, sizeColumn)
			lastDay = day
			lastTime = ""
		}
		clock := note.SavedAt.Format("3:04 PM")
		if clock == lastTime {
			clock = "″"
		} else {
			lastTime = clock
		}
		title := cell(note.Title)
		if note.ID == anchor {
			title += " <- **ANCHOR**"
		}
		tokens := (utf8.RuneCountInString(note.Text) + charactersPerToken - 1) / charactersPerToken
		fmt.Fprintf(&text, "| #%d | %s | ○ | %s | ~%d |\n", note.ID, clock, title, tokens)
	}
	return text.String()
}
