package mcp

import (
	"context"
	"maps"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"crewmemory.dev/warm-operator/engine/auth"
	"crewmemory.dev/warm-operator/engine/notes"
)

// A tool is one entry of the table below. Its run is given the notes of the caller's tenant, and nothing else.
type tool struct {
	name, description string
	scope             auth.Scope
	parameters        map[string]schema
	required          []string
	run               func(context.Context, notes.Service, *arguments) (string, error)
}

// A schema is JSON Schema. It only guides a model: the arguments take all that Claude-Mem's do, which is more.
type schema = map[string]any

func typed(name, description string) schema { return schema{"type": name, "description": description} }

var (
	stringSchema = schema{"type": "string"}
	idSchemas    = []schema{{"type": "integer"}, stringSchema}
)

// withSelection adds the parameters that every read has.
func withSelection(parameters map[string]schema) map[string]schema {
	maps.Copy(parameters, map[string]schema{
		"project": typed("string",
			"Read only this project. The name must match exactly. With no project or projects, all are read."),
		"projects": {
			"anyOf":       []schema{{"type": "array", "items": stringSchema}, stringSchema},
			"description": "Read only these projects, in place of project.",
		},
		"platformSource": typed("string", "Read only the notes that were saved with this metadata.platformSource."),
	})
	return parameters
}

var tools = []tool{{
	name: "save_memory", scope: auth.Write, run: saveMemory, required: []string{"text", "project"},
	description: "Save a note for a later session or another agent, and get its id. " +
		"Saving the same note again gives the same id.",
	parameters: map[string]schema{
		"text":    typed("string", "The note."),
		"project": typed("string", "The project that it belongs to."),
		"title":   typed("string", "A short title. By default, the start of the text."),
		// A model that was told of sourceFingerprint might use one twice, and lose its second note.
		"metadata": typed("object", "Anything to keep with the note."),
	},
}, {
	name: "search", scope: auth.Read, run: search,
	description: "Find notes by keywords, or list the newest. " +
		"Returns ids, titles and times in UTC; read the notes with get_observations.",
	parameters: withSelection(map[string]schema{
		"query":     typed("string", "Plain words, of which a note must hold one. Empty lists the newest notes."),
		"limit":     typed("integer", "The most rows to return. Default 20."),
		"offset":    typed("integer", "Rows to skip. Default 0."),
		"dateStart": typed("string", "The earliest ISO 8601 date or time of saving."),
		"dateEnd":   typed("string", "The latest ISO 8601 date or time of saving."),
		"orderBy":   typed("string", "relevance (the default), date_desc or date_asc."),
	}),
}, {
	name: "timeline", scope: auth.Read, run: timeline,
	description: "List the notes that were saved just before and after one, oldest first. Give either anchor or query.",
	parameters: withSelection(map[string]schema{
		"anchor":       {"anyOf": idSchemas, "description": "A note's id, or an ISO 8601 time."},
		"query":        typed("string", "Words whose best match is the anchor."),
		"depth_before": typed("integer", "Earlier notes to list. Default 3."),
		"depth_after":  typed("integer", "Later notes to list. Default 3."),
	}),
}, {
	name: "get_observations", scope: auth.Read, run: getObservations, required: []string{"ids"},
	description: "Read whole notes by their ids.",
	parameters: withSelection(map[string]schema{
		"ids": {
			"type": "array", "items": schema{"anyOf": idSchemas},
			"description": "Ids from save_memory, search or timeline.",
		},
		"orderBy": typed("string", "date_desc (the default) or date_asc."),
		"limit":   typed("integer", "The most notes to return."),
	}),
}}

func (t tool) definition() *sdk.Tool {
	input := schema{"type": "object", "properties": t.parameters, "additionalProperties": t.scope == auth.Read}
	if t.required != nil {
		input["required"] = t.required
	}
	return &sdk.Tool{Name: t.name, Description: t.description, InputSchema: input, Annotations: &sdk.ToolAnnotations{
		ReadOnlyHint: t.scope == auth.Read, IdempotentHint: true,
		DestructiveHint: new(false), OpenWorldHint: new(false),
	}}
}
