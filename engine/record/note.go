package record

import "github.com/go-json-experiment/json/jsontext"

// NoteDetails is the metadata of a note's record. Its JSON is part of the stored format.
type NoteDetails struct {
	Project string `json:"project"`
	// Title is empty if the author gave none.
	Title string `json:"title,omitzero"`
	// Source is the platform that saved the note, in the form in which it is compared.
	Source string `json:"source"`
	// SavedAt is in Unix milliseconds.
	SavedAt int64 `json:"saved_at"`
	// Metadata is the author's own object.
	Metadata jsontext.Value `json:"metadata,omitzero"`
}

// SearchableText takes the note's text.
func (d NoteDetails) SearchableText(text string) string { return d.Title + "\n" + text }
