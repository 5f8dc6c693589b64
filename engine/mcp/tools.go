package mcp

import (
	"context"
	"maps"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/record"
)

// A tool is one entry of the table below. Its run is given the notes of the caller's tenant, and nothing else.
type tool struct {
	name, description string
	scope             auth.Scope
	parameters        []parameter
	required          []string
	run               func(context.Context, notes.Service, *arguments) (string, error)
}

var tools = []tool{{
	name: "save_memory", scope: auth.Write, run: saveMemory, required: []string{"text", "project"},
	description: "Save a note for a later session or another agent, and get its id. " +
		"Saving the same note again gives the same id.",
	parameters: []parameter{
		define("text", stringKind, "The note."),
		define("title", stringKind, "A short title. By default, the start of the text."),
		define("project", stringKind, "The project that it belongs to."),
		// A model that was told of sourceFingerprint might use one twice, and lose its second note.
		define("metadata", objectKind, "Anything to keep with the note."),
	},
}, {
	name: "search", scope: auth.Read, run: search,
	description: "Find notes by keywords, or list the newest. " +
		"Returns ids, titles and times in UTC; read the notes with get_observations.",
	parameters: withSelection(
		define("query", stringKind, "Plain words or a question, with no operators. A note must hold one of the "+
			"words, in any English form (deploys finds deployed). Identifiers such as TCK-40417 are found whole. "+
			"Empty or * lists the newest notes."),
		define("limit", integerKind, "The most rows to return. Default 20."),
		define("offset", integerKind, "Rows to skip. Default 0."),
		dateStart, dateEnd,
		define("orderBy", stringKind, "relevance (the default), date_desc or date_asc."),
		define("type", stringsKind, "Leave out: every note has the type observations."),
		define("obs_type", stringsKind, "Leave out: every note has the obs_type discovery."),
		files, concepts,
	),
}, {
	name: "timeline", scope: auth.Read, run: timeline,
	description: "List the notes that were saved just before and after one, oldest first. Give either anchor or query.",
	parameters: withSelection(
		define("anchor", idKind, "A note's id, or an ISO 8601 time."),
		define("query", stringKind, "Words whose best match is the anchor, or * for the newest note."),
		define("depth_before", integerKind, "Earlier notes to list. Default 3."),
		define("depth_after", integerKind, "Later notes to list. Default 3."),
	),
}, {
	name: "get_observations", scope: auth.Read, run: getObservations, required: []string{"ids"},
	description: "Read whole notes by their ids.",
	parameters: withSelection(
		define("ids", idsKind, "Ids from save_memory, search or timeline."),
		define("orderBy", stringKind, "date_desc (the default) or date_asc."),
		define("limit", integerKind, "The most notes to return."),
	),
}}

func (t tool) definition() *sdk.Tool {
	input := schema{"type": "object", "properties": propertiesOf(t.parameters), "additionalProperties": false}
	if t.required != nil {
		input["required"] = t.required
	}
	return &sdk.Tool{Name: t.name, Description: t.description, InputSchema: input, Annotations: &sdk.ToolAnnotations{
		ReadOnlyHint: t.scope == auth.Read, IdempotentHint: true,
		DestructiveHint: new(false), OpenWorldHint: new(false),
	}}
}

// call refuses an argument that the tool does not take. It may be a misspelt filter, and without
// it a read would return more than the caller asked for.
func (t tool) call(ctx context.Context, service notes.Service, raw []byte) (string, error) {
	a, err := parseArguments(raw)
	if err != nil {
		return "", err
	}
	for _, name := range slices.Sorted(maps.Keys(a.values)) {
		if a.has(name) && !t.takes(name, a) {
			return "", record.Invalidf("unknown argument %.64q; there are only %s", name, t.parameterNames())
		}
	}
	return t.run(ctx, service, a)
}

func (t tool) takes(name string, a *arguments) bool {
	if name == "projectId" {
		// It names a project of Claude-Mem's hosted server. Beside the project's name it adds nothing.
		return t.scope == auth.Read && (a.has("project") || a.has("projects"))
	}
	return slices.ContainsFunc(t.parameters, func(p parameter) bool { return slices.Contains(p.spellings(), name) })
}

func (t tool) parameterNames() string {
	var names []string
	for _, p := range t.parameters {
		names = append(names, p.name)
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " and " + names[last]
}
