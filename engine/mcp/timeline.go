package mcp

import (
	"context"
	"fmt"
	"slices"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/tenant"
)

func timeline(ctx context.Context, service notes.Service, a *arguments) (string, error) {
	const defaultDepth = 3
	query := a.query()
	anchor := literal(a.values["anchor"])
	window := tenant.NoteWindow{
		NoteSelection: a.selection(),
		Before:        a.count("depth_before", defaultDepth, 0, maxRows),
		After:         a.count("depth_after", defaultDepth, 0, maxRows),
	}
	if (anchor == "") == (query == "") {
		a.fail("give either anchor or query")
	} else if id, isID := parseID(anchor); isID {
		window.Anchor = id
		anchor = fmt.Sprint(id)
	} else if instant, isTime := filter.ParseTimestamp(anchor); isTime {
		window.At = &instant
	} else if anchor != "" {
		a.fail("anchor must be a note's id, or an ISO 8601 time like 2026-03-01T12:00:00Z")
	}
	if a.err != nil {
		return "", a.err
	}
	heading := fmt.Sprintf("# Timeline around anchor: %s\n", anchor)
	if query != "" {
		best, err := service.List(ctx, query, tenant.NoteListing{NoteSelection: window.NoteSelection, Limit: 1})
		if err != nil {
			return "", err
		}
		query = inline(query, maxNameCharacters)
		if len(best.Notes) == 0 {
			return noResults(query), nil
		}
		window.Anchor = best.Notes[0].ID
		heading = fmt.Sprintf("# Timeline for query: \"%s\"\n**Anchor:** Observation #%d - %s\n",
			query, window.Anchor, inline(best.Notes[0].Title, maxNameCharacters))
	}
	found, err := service.Around(ctx, window)
	if err != nil {
		return "", err
	}
	return longestFitting(0, max(len(found.Before), len(found.After)), func(depth int) string {
		return heading + formatWindow(found, window, depth)
	}), nil
}

// formatWindow shows no more than depth notes on either side.
func formatWindow(found notes.Timeline, window tenant.NoteWindow, depth int) string {
	before := found.Before[max(0, len(found.Before)-depth):]
	after := found.After[:min(depth, len(found.After))]
	rows := slices.Concat(before, after)
	if found.Anchor != nil {
		rows = slices.Insert(rows, len(before), *found.Anchor)
	}
	var notice string
	if found.IsCut || len(before) < len(found.Before) || len(after) < len(found.After) {
		window.Before, window.After = min(window.Before, depth), min(window.After, depth)
		notice = "The window is cut to fit this reply. " +
			"For the rest, call timeline again with its first or last id as the anchor.\n"
	}
	return fmt.Sprintf("**Window:** %d records before -> %d records after | **Items:** %d\n%s%s",
		window.Before, window.After, len(rows), notice, formatTables("Tokens", rows, window.Anchor))
}
