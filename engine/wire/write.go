package wire

import (
	"github.com/go-json-experiment/json/jsontext"

	"crewmemory.dev/warm-operator/engine/record"
)

// Document is a document to store.
type Document struct {
	ID       *string  `json:"id"`
	Text     string   `json:"text"`
	Metadata Metadata `json:"metadata,omitzero"`
	Vector   Vector   `json:"vector"`
}

// Record converts a document that has an id.
func (d Document) Record() record.Record {
	return record.Record{
		Key:  record.Key{Kind: record.Document, ID: *d.ID},
		Text: d.Text, Metadata: d.Metadata.OrEmpty(), Vector: d.Vector,
	}
}

// Metadata is a compact JSON object, with its numbers as they were written.
type Metadata []byte

// OrEmpty gives the empty object for nil.
func (m Metadata) OrEmpty() Metadata {
	if m == nil {
		return Metadata("{}")
	}
	return m
}

// MarshalJSON implements json.Marshaler.
func (m Metadata) MarshalJSON() ([]byte, error) { return m.OrEmpty(), nil }

// UnmarshalJSON drops white space and needless escapes, so that a client's habits do not count against the limit.
func (m *Metadata) UnmarshalJSON(data []byte) (err error) {
	switch jsontext.Value(data).Kind() {
	case 'n':
		*m = nil
	case '{':
		var compact jsontext.Value
		compact, err = jsontext.AppendFormat(nil, data)
		*m = Metadata(compact)
	default:
		err = record.Invalidf("metadata must be a JSON object")
	}
	return err
}

// Added is the reply to storing documents.
type Added struct {
	Added int `json:"added"`
}

// Target is the documents that a write applies to. It must have ids, a filter with a condition, or All.
type Target struct {
	Selection
	All bool `json:"all,omitzero"`
}

// Deletion asks for documents to be deleted, or with DryRun only counted.
type Deletion struct {
	Target
	DryRun bool `json:"dry_run,omitzero"`
}

// DeletedOne is the reply to deleting a document by its path.
type DeletedOne struct {
	Deleted bool `json:"deleted"`
}

// DeletedMany is the reply to a Deletion.
type DeletedMany struct {
	Deleted int  `json:"deleted"`
	DryRun  bool `json:"dry_run,omitzero"`
}

// Change asks for a delete and then some puts, as one atomic write.
type Change struct {
	// RequireIDs names documents that must exist just before the write, or it is refused.
	RequireIDs []string `json:"require_ids,omitzero"`
	// RequireFilter must then also select each of them.
	RequireFilter jsontext.Value `json:"require_filter,omitzero"`
	Delete        *Target        `json:"delete,omitzero"`
	Put           []Document     `json:"put,omitzero"`
}

// Changed is the reply to a Change.
type Changed struct {
	Added   int `json:"added"`
	Deleted int `json:"deleted"`
}

// Patch asks for top-level keys of metadata to be set and removed.
type Patch struct {
	Target
	Set   Metadata `json:"set,omitzero"`
	Unset []string `json:"unset,omitzero"`
}

// Patched is the reply to a Patch.
type Patched struct {
	Patched int `json:"patched"`
}

// Touch asks for one metadata key of some documents to be set to a timestamp, cheaply and with no promise.
type Touch struct {
	DocumentIDs []string `json:"document_ids"`
	// Filter leaves out the documents that it does not select.
	Filter jsontext.Value `json:"filter,omitzero"`
	Set    Metadata       `json:"set"`
}

// Touched is the reply to a Touch.
type Touched struct {
	Touched int `json:"touched"`
}
