package mcp

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// arguments are those of one call. Models send null or "" for one that they mean to leave
// out, so those count as absent. Reading a bad one sets err, which keeps the first fault. So a tool
// reads all of its arguments, and then checks err once.
type arguments struct {
	values map[string]jsontext.Value
	err    error
}

func parseArguments(raw []byte) (*arguments, error) {
	a := &arguments{}
	if len(raw) > 0 && json.Unmarshal(raw, &a.values) != nil {
		return nil, record.Invalidf("the arguments must be a JSON object in valid Unicode, with no name twice")
	}
	return a, nil
}

func (a *arguments) fail(format string, args ...any) {
	a.err = cmp.Or(a.err, record.Invalidf(format, args...))
}

func (a *arguments) isSent(name string) bool {
	return a.values[name] != nil && a.values[name].Kind() != 'n'
}

func (a *arguments) has(name string) bool { return a.isSent(name) && string(a.values[name]) != `""` }

// spelling returns the name under which the call gives a parameter. A blank value under one
// name does not hide a filter under another.
func (a *arguments) spelling(p parameter) string {
	var blank string
	for _, name := range p.spellings() {
		if !a.has(name) {
			continue
		}
		if value := literal(a.values[name]); !notes.IsBlank(value) && !isEmptyList(value) {
			return name
		}
		blank = cmp.Or(blank, name)
	}
	return cmp.Or(blank, p.name)
}

func isEmptyList(text string) bool { return strings.Join(strings.Fields(text), "") == "[]" }

func (a *arguments) text(name string) (text string) {
	if a.has(name) && json.Unmarshal(a.values[name], &text) != nil {
		a.fail("%s must be a string", name)
	}
	return text
}

func (a *arguments) query() string {
	query := strings.TrimSpace(a.text("query"))
	if len(query) > wire.MaxSearchBytes {
		a.fail("query has %d bytes; the limit is %d", len(query), wire.MaxSearchBytes)
	}
	return query
}

// count clamps a number above most. That is safe, since a reply that stops short says how to go on.
func (a *arguments) count(name string, fallback, least, most int) int {
	if !a.has(name) {
		return fallback
	}
	count, isWhole := wholeNumber(literal(a.values[name]))
	if !isWhole || count < int64(least) {
		a.fail("%s must be a whole number, %d or more", name, least)
	}
	return int(min(count, int64(most)))
}

// literal returns the content of a string, or else the JSON of the value. Models send 3 and "3" alike.
func literal(value jsontext.Value) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return strings.TrimSpace(text)
}

// wholeNumber takes 3.0, which is how a client whose numbers are all floats writes 3.
func wholeNumber(text string) (int64, bool) {
	number, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 64)
	return number, err == nil
}

// parseID also takes "#7", as replies show an id.
func parseID(text string) (int64, bool) {
	return wholeNumber(strings.TrimPrefix(text, "#"))
}

// list reads an array, a string that holds a JSON array, or else a string of items between commas.
func (a *arguments) list(name string) (items []jsontext.Value) {
	if !a.has(name) {
		return nil
	}
	value := a.values[name]
	text := string(value)
	if value.Kind() == '"' {
		text = a.text(name)
	} else if value.Kind() != '[' {
		return []jsontext.Value{value}
	}
	if strings.Count(text, ",") > wire.MaxMembers {
		a.fail("%s has more than the limit of %d entries", name, wire.MaxIDs)
		return nil
	}
	// The string "null" would decode as no list at all.
	if jsontext.Value(text).Kind() != '[' || json.Unmarshal([]byte(text), &items) != nil {
		items = nil
		for item := range strings.SplitSeq(text, ",") {
			quoted, _ := json.Marshal(item) // it is part of a valid string
			items = append(items, quoted)
		}
	}
	if len(items) > wire.MaxIDs {
		a.fail("%s has more than the limit of %d entries", name, wire.MaxIDs)
	}
	return items
}

func (a *arguments) ids() (ids []int64) {
	for _, item := range a.list("ids") {
		id, isID := parseID(literal(item))
		if !isID {
			a.fail("ids must hold whole numbers")
		}
		ids = append(ids, id)
	}
	if len(ids) == 0 {
		a.fail("ids is required, with one id or more")
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

// selection reads the arguments that every read has. Naming no project with "" or [] is refused:
// taken as absent, a caller's unset variable would read every project.
func (a *arguments) selection() (selection tenant.NoteSelection) {
	for _, item := range a.list("projects") {
		var project string
		if json.Unmarshal(item, &project) != nil {
			a.fail("projects must hold strings")
		}
		selection.Projects = append(selection.Projects, project)
	}
	if selection.Projects == nil && (a.isSent("project") || a.isSent("projects")) {
		selection.Projects = []string{a.text("project")}
	}
	if slices.ContainsFunc(selection.Projects, notes.IsBlank) {
		a.fail("a project must not be blank; name one, or to read them all leave project and projects out, or null")
	}
	if source := a.text(a.spelling(platformSource)); !notes.IsBlank(source) {
		selection.Source = notes.Source(source)
	}
	return selection
}

// period returns when a date or a time begins, and when it has just ended. Both are nil if it is absent.
func (a *arguments) period(name string) (start, end *time.Time) {
	if !a.has(name) {
		return nil, nil
	}
	text := literal(a.values[name])
	length := time.Millisecond
	instant, isTime := filter.ParseTimestamp(text)
	if !isTime {
		a.fail("%s must be an ISO 8601 date or time, like 2026-03-01 or 2026-03-01T12:00:00Z", name)
	} else if len(text) == len(time.DateOnly) {
		length = 24 * time.Hour
	}
	return &instant, new(instant.Add(length))
}

func (a *arguments) order() tenant.NoteOrder {
	switch a.text("orderBy") {
	case "", "relevance":
		return tenant.BestFirst
	case "date_desc":
		return tenant.NewestFirst
	case "date_asc":
		return tenant.OldestFirst
	}
	a.fail("orderBy must be relevance, date_desc or date_asc")
	return tenant.BestFirst
}

func (a *arguments) offset() int { return a.count("offset", 0, 0, math.MaxInt32) }
