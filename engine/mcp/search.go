package mcp

import (
	"context"
	"fmt"
	"strings"

	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/tenant"
)

func search(ctx context.Context, service notes.Service, a *arguments) (string, error) {
	const defaultLimit = 20
	query := a.query()
	listing := tenant.NoteListing{
		NoteSelection: a.selection(),
		Order:         a.order(),
		Offset:        a.offset(),
		Limit:         a.count("limit", defaultLimit, 1, maxRows),
	}
	listing.From, _ = a.period("dateStart")
	_, listing.Until = a.period("dateEnd")
	if !typesIncludeNotes(a.text("type"), a.text("obs_type")) {
		listing.Numbers = []int64{}
	}
	if a.err != nil {
		return "", a.err
	}
	page, err := service.List(ctx, query, listing)
	if err != nil {
		return "", err
	}
	query = inline(query, maxNameCharacters)
	if len(page.Notes) == 0 && page.Total > 0 {
		return noResults(query) + fmt.Sprintf("\nOffset %d is past the last of %d.", listing.Offset, page.Total), nil
	}
	if len(page.Notes) == 0 {
		return noResults(query), nil
	}
	return longestFitting(1, len(page.Notes), func(shown int) string {
		text := fmt.Sprintf("Found %d result(s) matching \"%s\" (%[1]d obs, 0 sessions, 0 prompts)\n", shown, query)
		if next := listing.Offset + shown; next < page.Total {
			text += fmt.Sprintf("These are %d to %d of %d. For the rest, call search again with offset %[2]d.\n",
				listing.Offset+1, next, page.Total)
		}
		return text + formatTables("Read", page.Notes[:shown], 0)
	}), nil
}

func noResults(query string) string { return `No results found matching "` + query + `"` }

// typesIncludeNotes applies Claude-Mem's filters on type. There a saved note is an observation of the kind "discovery".
func typesIncludeNotes(recordType, kinds string) bool {
	hasDiscovery := func(list string) bool {
		for kind := range strings.SplitSeq(list, ",") {
			if strings.TrimSpace(kind) == "discovery" {
				return true
			}
		}
		return false
	}
	typeMatches := recordType == "" || recordType == "observations" || hasDiscovery(recordType)
	return typeMatches && (kinds == "" || hasDiscovery(kinds))
}
