// Package crewlayout reads the layout in which the Python package stores CrewAI's records as documents.
//
// The Python package writes the records, so its _storage/layout.py defines the layout. The tests of
// both sides read the fixtures in testdata. To change the layout, change a fixture first.
package crewlayout

import (
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/wire"
)

// The metadata keys by which callers sort and count records.
const (
	CollectionKey = "_warm_collection"
	// UserCollectionKey takes the place of CollectionKey in an end user's memory. So a client that knows nothing of
	// users never selects one.
	UserCollectionKey = "warm_user_collection"
	ScopeKey          = "crew_scope"
	CreatedAtKey      = "crew_created_at"
	LastAccessedKey   = "crew_last_accessed"
)

const (
	categoriesKey = "crew_categories"
	importanceKey = "crew_importance"
	sourceKey     = "crew_source"
	privateKey    = "crew_private"

	// The user's own metadata is stored with a prefix on each key.
	memoryMetadataPrefix    = "crew_m_"
	knowledgeMetadataPrefix = "k_"

	// defaultImportance is that of a memory that was stored with none, as WARM's adapter may do.
	defaultImportance = 0.5
)

// Kind says what a document is to a crew.
type Kind string

const (
	// Memory is a document with a collection and a scope.
	Memory Kind = "memory"
	// Knowledge is a document with a collection and no scope.
	Knowledge Kind = "knowledge"
	// Document is one with no collection, which a client wrote in some other layout.
	Document Kind = "document"
)

// Record is a stored document, as a crew would see it.
type Record struct {
	// ID is the document's id in the engine, which begins with its user and its collection, if it has them.
	ID   string `json:"id"`
	Kind Kind   `json:"kind"`
	// Score is set by a search.
	Score      float32 `json:"score,omitzero"`
	Collection string  `json:"collection,omitzero"`
	// UserDigest is set if the record is an end user's. The name itself is not stored with it.
	UserDigest string `json:"userDigest,omitzero"`

	// Only a memory has these.
	Scope        string    `json:"scope,omitzero"`
	Categories   []string  `json:"categories,omitzero"`
	Importance   *float64  `json:"importance,omitzero"`
	Source       string    `json:"source,omitzero"`
	Private      bool      `json:"private,omitzero"`
	CreatedAt    time.Time `json:"createdAt,omitzero"`
	LastAccessed time.Time `json:"lastAccessed,omitzero"`

	Text string `json:"text"`
	// Metadata is the user's own, without the keys of the layout.
	Metadata Metadata `json:"metadata"`
}

// Metadata holds each value as it was stored, so that no number is rounded.
type Metadata map[string]jsontext.Value

// Decode reads a document. It fails only if the metadata is not a JSON object.
func Decode(document wire.Listed) (Record, error) {
	var stored Metadata
	if err := json.Unmarshal(document.Metadata, &stored, wire.StoredMetadata); err != nil {
		return Record{}, err
	}
	collectionKey := CollectionKey
	if stored[collectionKey] == nil {
		collectionKey = UserCollectionKey
	}
	r := Record{
		ID:         document.ID,
		Collection: field[string](stored, collectionKey),
		UserDigest: field[string](stored, record.UserKey),
	}
	if document.Text != nil {
		r.Text = *document.Text
	}
	switch {
	case stored[collectionKey] == nil:
		r.Kind = Document
		r.Metadata = stored
	case stored[ScopeKey] == nil:
		r.Kind = Knowledge
		r.Metadata = withPrefix(stored, knowledgeMetadataPrefix)
	default:
		r.Kind = Memory
		r.Metadata = withPrefix(stored, memoryMetadataPrefix)
		r.Scope = field[string](stored, ScopeKey)
		r.Categories = field[[]string](stored, categoriesKey)
		r.Importance = importance(stored)
		r.Source = field[string](stored, sourceKey)
		r.Private = field[bool](stored, privateKey)
		r.CreatedAt = timeField(stored, CreatedAtKey)
		r.LastAccessed = timeField(stored, LastAccessedKey)
	}
	return r, nil
}

// field returns zero for a value of another type. Any client can write these keys, and one odd
// record must not hide the rest.
func field[T any](stored Metadata, key string) T {
	var value, zero T
	if json.Unmarshal(stored[key], &value, wire.StoredMetadata) != nil {
		return zero
	}
	return value
}

func timeField(stored Metadata, key string) time.Time {
	parsed, ok := filter.ParseTimestamp(field[string](stored, key))
	if !ok {
		return time.Time{}
	}
	return parsed.UTC()
}

func importance(stored Metadata) *float64 {
	if stored[importanceKey] == nil {
		return new(defaultImportance)
	}
	return field[*float64](stored, importanceKey)
}

// withPrefix returns the entries whose keys have a prefix, with the prefix removed.
func withPrefix(stored Metadata, prefix string) Metadata {
	found := Metadata{}
	for key, value := range stored {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			found[name] = value
		}
	}
	return found
}
