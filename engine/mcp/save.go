package mcp

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/wire"
)

func saveMemory(ctx context.Context, service notes.Service, a *arguments) (string, error) {
	var metadata wire.Metadata
	// Some clients send an object as a string of JSON.
	if a.has("metadata") && json.Unmarshal([]byte(literal(a.values["metadata"])), &metadata) != nil {
		a.fail("metadata must be an object")
	}
	draft := notes.Draft{Text: a.text("text"), Title: a.text("title"), Project: a.text("project"), Metadata: metadata}
	if a.err != nil {
		return "", a.err
	}
	saved, err := service.Save(ctx, draft)
	if err != nil {
		return "", err
	}
	project := inline(draft.Project, maxNameCharacters)
	if saved.Outcome == notes.SameFingerprint {
		return fmt.Sprintf("Memory already saved as #%d. Project: %s.", saved.ID, project), nil
	}
	title := inline(saved.Title, maxNameCharacters)
	text := fmt.Sprintf("Saved memory #%d: %s. Project: %s.", saved.ID, title, project)
	if saved.Outcome == notes.SameContent {
		text += " Matched an existing note; counted as a repeat."
	}
	return text, nil
}
