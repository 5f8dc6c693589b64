package commands

import (
	"bytes"
	"fmt"
	"maps"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/wire"
	"crewmemory.dev/warm-operator/internal/terminal"
)

// describeChange returns the lines that show a record before and after a change. They are not yet escaped.
//
// Most metadata is bookkeeping, so it is shown only if isWide is set or the text stayed the same.
func describeChange(change wire.RecordChange, isWide bool) []string {
	before, after := change.Before, change.After
	hasMetadata := isWide || (before != nil && after != nil && before.Text == after.Text)
	lines := []string{
		fmt.Sprintf("%s %s %s at %s", change.Action, change.Kind, change.ID, terminal.FormatTime(change.Time)),
	}
	add := func(label string, state, other *wire.RecordState) {
		if state == nil {
			lines = append(lines, "  "+label+" is no longer kept")
			return
		}
		lines = append(lines, fmt.Sprintf("  %-7s %s", label+":", state.Text))
		if hasMetadata {
			lines = append(lines, "          metadata "+metadataNotIn(state, other))
		}
	}
	if change.Action != wire.ActionAdded {
		add("before", before, after)
	}
	if change.Action != wire.ActionRemoved {
		add("after", after, before)
	}
	return lines
}

// metadataNotIn returns, as JSON, the members of a state's metadata that another state, which may be nil, lacks.
func metadataNotIn(state, other *wire.RecordState) string {
	var members, others map[string]jsontext.Value
	if other == nil || json.Unmarshal(state.Metadata, &members, wire.StoredMetadata) != nil ||
		json.Unmarshal(other.Metadata, &others, wire.StoredMetadata) != nil {
		return string(state.Metadata)
	}
	maps.DeleteFunc(members, func(key string, value jsontext.Value) bool { return bytes.Equal(value, others[key]) })
	encoded, err := json.Marshal(members, wire.StoredMetadata, json.Deterministic(true))
	if err != nil {
		return string(state.Metadata)
	}
	return string(encoded)
}
