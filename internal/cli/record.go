package cli

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"k8s.io/apimachinery/pkg/util/duration"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/wire"
)

// The metadata in which the Python package lays out a record.
const (
	collectionKey = "_warm_collection"
	scopeKey      = "crew_scope"
	categoriesKey = "crew_categories"
	createdAtKey  = "crew_created_at"
	sourceKey     = "crew_source"
)

// The kinds of record. A document is one that a client wrote in some other layout.
const (
	kindMemory    = "memory"
	kindKnowledge = "knowledge"
	kindDocument  = "document"
)

// record is a stored document, as a crew would know it.
type record struct {
	ID           string    `json:"id"`
	Kind         string    `json:"kind"`
	Score        float32   `json:"score,omitzero"`
	Collection   string    `json:"collection,omitzero"`
	Scope        string    `json:"scope,omitzero"`
	Categories   []string  `json:"categories,omitzero"`
	Importance   *float64  `json:"importance,omitzero"`
	Source       string    `json:"source,omitzero"`
	Private      bool      `json:"private,omitzero"`
	CreatedAt    time.Time `json:"createdAt,omitzero"`
	LastAccessed time.Time `json:"lastAccessed,omitzero"`
	Text         string    `json:"text"`
	// Metadata is the crew's own, without the layout's.
	Metadata metadata `json:"metadata"`
}

type metadata map[string]jsontext.Value

func recordOf(document wire.Listed) (record, error) {
	var stored metadata
	if err := json.Unmarshal(document.Metadata, &stored, wire.StoredMetadata); err != nil {
		return record{}, err
	}
	r := record{
		ID: document.ID, Kind: kindDocument, Text: *cmp.Or(document.Text, new("")),
		Collection: field[string](stored, collectionKey), Metadata: stored,
	}
	switch {
	case stored[collectionKey] == nil:
	case stored[scopeKey] == nil:
		r.Kind, r.Metadata = kindKnowledge, stored.under("k_")
	default:
		r.Kind, r.Metadata = kindMemory, stored.under("crew_m_")
		r.Scope, r.Categories = field[string](stored, scopeKey), field[[]string](stored, categoriesKey)
		r.Source, r.Private = field[string](stored, sourceKey), field[bool](stored, "crew_private")
		r.Importance = field[*float64](stored, "crew_importance")
		r.CreatedAt, _ = filter.ParseTimestamp(field[string](stored, createdAtKey))
		r.LastAccessed, _ = filter.ParseTimestamp(field[string](stored, "crew_last_accessed"))
	}
	return r, nil
}

// field gives zero for a value of another type: any client can write these keys, and one odd
// record must not hide the rest.
func field[T any](stored metadata, key string) (zero T) {
	var value T
	if json.Unmarshal(stored[key], &value, wire.StoredMetadata) != nil {
		return zero
	}
	return value
}

func (m metadata) under(prefix string) metadata {
	found := metadata{}
	for key, value := range m {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			found[name] = value
		}
	}
	return found
}

// recordColumns describes records in a table. Unless it is wide, excerpt shortens their text.
func (p *plugin) recordColumns(excerpt func(text string) string) []column[record] {
	isNarrow := p.format != formatWide
	return []column[record]{
		{"ID", false, func(r record) string { return r.ID }},
		{"KIND", false, func(r record) string {
			if r.Private {
				return r.Kind + ",private"
			}
			return r.Kind
		}},
		{"SCOPE", false, func(r record) string { return r.Scope }},
		{"AGE", false, func(r record) string { return age(r.CreatedAt) }},
		{"SOURCE", isNarrow, func(r record) string { return r.Source }},
		{"CATEGORIES", isNarrow, func(r record) string { return strings.Join(r.Categories, ",") }},
		{"IMPORTANCE", isNarrow, func(r record) string {
			if r.Importance == nil {
				return ""
			}
			return strconv.FormatFloat(*r.Importance, 'g', 3, 64)
		}},
		{"TEXT", !isNarrow, func(r record) string { return excerpt(r.Text) }},
		{"TEXT", isNarrow, func(r record) string { return r.Text }},
	}
}

const excerptLength = 72

func beginning(text string) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > excerptLength {
		return string(runes[:excerptLength-1]) + "…"
	}
	return string(runes)
}

func age(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	// The laptop's clock may be behind the cluster's.
	return duration.HumanDuration(max(0, time.Since(since)))
}
