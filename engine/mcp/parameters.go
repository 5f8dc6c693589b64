package mcp

import (
	"maps"
	"slices"
)

// A parameter is an argument that a tool takes.
type parameter struct {
	name string
	// aliases are Claude-Mem's other spellings. If a call has several, the name wins, and then the earlier alias.
	aliases     []string
	kind        schema
	description string
}

func (p parameter) spellings() []string { return slices.Concat([]string{p.name}, p.aliases) }

// A schema is JSON Schema. Its types only guide a model: the arguments take all that Claude-Mem's do, which is more.
type schema = map[string]any

var (
	stringKind  = schema{"type": "string"}
	integerKind = schema{"type": "integer"}
	objectKind  = schema{"type": "object"}
	idKind      = schema{"anyOf": []schema{integerKind, stringKind}}
	idsKind     = schema{"type": "array", "items": idKind}
	stringsKind = schema{"anyOf": []schema{{"type": "array", "items": stringKind}, stringKind}}
)

func define(name string, kind schema, description string, aliases ...string) parameter {
	return parameter{name: name, aliases: aliases, kind: kind, description: description}
}

// These have several spellings, so the tools ask arguments.spelling which one a call uses.
var (
	platformSource = define("platformSource", stringKind,
		"Read only the notes that were saved with this metadata.platformSource.", "platform_source")
	dateStart = define("dateStart", stringKind,
		"The earliest ISO 8601 date or time of saving.", "date_start", "date_from")
	dateEnd  = define("dateEnd", stringKind, "The latest ISO 8601 date or time of saving.", "date_end", "date_to")
	files    = define("files", stringsKind, "Leave out: notes have no files, so none would match.", "filePath")
	concepts = define("concepts", stringsKind, "Leave out: notes have no concepts, so none would match.", "concept")
)

// withSelection adds the parameters that every read has.
func withSelection(parameters ...parameter) []parameter {
	return append(parameters,
		define("project", stringKind,
			"Read only this project. The name must match exactly. With no project or projects, all are read."),
		define("projects", stringsKind, "Read only these projects, in place of project."),
		platformSource,
	)
}

// propertiesOf declares the aliases too. A CrewAI agent drops an argument that is not declared, which
// would widen the read before the server could see it.
func propertiesOf(parameters []parameter) map[string]schema {
	properties := map[string]schema{}
	for _, p := range parameters {
		properties[p.name] = described(p.kind, p.description)
		for _, alias := range p.aliases {
			properties[alias] = described(p.kind, "Same as "+p.name+".")
		}
	}
	return properties
}

func described(kind schema, description string) schema {
	property := maps.Clone(kind)
	property["description"] = description
	return property
}
