// Package record defines what a tenant stores, its limits, and the classes of error
// that the engine's layers share.
package record

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
)

// Limits on one record.
const (
	MaxIDBytes       = 256
	MaxTextBytes     = 1 << 20
	MaxMetadataBytes = 64 << 10
	MaxDimension     = 65536
	// MaxNoteTextBytes is lower because notes are read whole into a model's context, several at a time.
	MaxNoteTextBytes = 64 << 10
)

// reservedIDPrefix is refused by WARM's server and clients, so a record that had it
// could not be read through them.
const reservedIDPrefix = "hms:"

// Kind separates the id spaces of a tenant. Its values are part of the stored format.
type Kind uint8

// The kinds of record.
const (
	Document Kind = 1
	Note     Kind = 2
)

// Key names a record within a tenant.
type Key struct {
	Kind Kind
	ID   string
}

// Record is one stored item.
type Record struct {
	Key
	// Number is given by the store at first insertion. It never changes or recurs.
	Number int64
	// Version is that of the commit that last wrote the record. The store gives it too.
	Version int64
	Text    string
	// Metadata is a compact JSON object, with its numbers as the client wrote them.
	Metadata []byte
	// Vector is as the client sent it, not normalised. A note has none.
	Vector []float32
}

// Size is the number of bytes that the record counts against a quota.
func (r Record) Size() int64 {
	return int64(len(r.ID) + len(r.Text) + len(r.Metadata) + 4*len(r.Vector))
}

// Validate checks the record against the limits and the server's dimension.
func (r Record) Validate(dimension int) error {
	if err := ValidateID(r.ID); err != nil {
		return err
	}
	textLimit := MaxTextBytes
	if r.Kind == Note {
		textLimit = MaxNoteTextBytes
	}
	if len(r.Text) > textLimit {
		return Invalidf("text has %d bytes; the limit is %d", len(r.Text), textLimit)
	}
	if err := ValidateMetadata(r.Metadata); err != nil {
		return err
	}
	if r.Kind == Document {
		return ValidateVector(r.Vector, dimension)
	}
	return nil
}

// NoteDetails decodes the metadata of a note.
func (r Record) NoteDetails() (details NoteDetails, err error) {
	if json.Unmarshal(r.Metadata, &details) != nil {
		return details, fmt.Errorf("%w: the metadata of record %d is not that of a note", ErrDamaged, r.Number)
	}
	return details, nil
}

// SearchableText is what a search by words looks in: a document's text, or a note's title and text.
func (r Record) SearchableText() (string, error) {
	if r.Kind == Document {
		return r.Text, nil
	}
	details, err := r.NoteDetails()
	return details.SearchableText(r.Text), err
}

// ValidateID checks that id can name a record.
func ValidateID(id string) error {
	switch {
	case id == "" || len(id) > MaxIDBytes:
		return Invalidf("id has %d bytes; it must have 1 to %d", len(id), MaxIDBytes)
	case !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl):
		return Invalidf("id must be UTF-8 with no control characters")
	case strings.HasPrefix(id, reservedIDPrefix):
		return Invalidf("id must not begin with %q", reservedIDPrefix)
	}
	return nil
}

// ValidateMetadata checks the size of compact metadata.
func ValidateMetadata(metadata []byte) error {
	if len(metadata) > MaxMetadataBytes {
		return Invalidf("metadata has %d bytes; the limit is %d", len(metadata), MaxMetadataBytes)
	}
	return nil
}

// ValidateVector checks that a vector has the server's dimension.
func ValidateVector(vector []float32, dimension int) error {
	if len(vector) != dimension {
		return Invalidf("vector has %d dimensions, but this server takes %d", len(vector), dimension)
	}
	return nil
}
