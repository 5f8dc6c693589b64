package mcp

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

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
	listing.From, _ = a.period(a.spelling(dateStart))
	_, listing.Until = a.period(a.spelling(dateEnd))
	exclusion := whyNoNoteMatches(a)
	if a.err != nil {
		return "", a.err
	}
	if exclusion != "" {
		return noResults(inline(query, maxNameCharacters)) + "\n" + exclusion, nil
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

// whyNoNoteMatches applies the filters of Claude-Mem's that all notes pass or none does, and is empty if all do.
// There a saved note is an observation of the kind "discovery", with no files and no concepts.
func whyNoNoteMatches(a *arguments) string {
	excludes := func(name string, matching ...string) bool {
		items := a.list(name)
		matches := func(item jsontext.Value) bool { return slices.Contains(matching, literal(item)) }
		return len(items) > 0 && !slices.ContainsFunc(items, matches)
	}
	if excludes("type", "observations", "discovery") {
		return "Every note has the type observations. Search again without type."
	}
	if excludes("obs_type", "discovery") {
		return "Every note has the obs_type discovery. Search again without obs_type."
	}
	for _, p := range []parameter{files, concepts} {
		if name := a.spelling(p); excludes(name) {
			return fmt.Sprintf("Notes have no %s. Search again without %s.", p.name, name)
		}
	}
	return ""
}
