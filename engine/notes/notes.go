// Package notes is handoff notes: what makes two saves the same, and the ways to read them back.
//
// A note is a record with no vector, and it never changes. Its number is the note id that clients see. Its
// record's id is a hash of what makes it the same, so the store's insert-if-absent both
// finds a repeat and saves a new note, in one transaction.
package notes

import (
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/tenant"
)

// Note is a saved note.
type Note struct {
	ID                   int64
	Project, Title, Text string
	SavedAt              time.Time
	// Metadata is a JSON object, or nil.
	Metadata []byte
}

// Service is one request's access to a tenant's notes.
type Service struct {
	Tenant tenant.Tenant
	// Options are for a save.
	Options tenant.WriteOptions
}

// Outcome says whether a save added a note, and if not, why.
type Outcome int

// The outcomes of a save.
const (
	Added Outcome = iota
	SameFingerprint
	SameContent
)

// SaveResult describes a note that is durable.
type SaveResult struct {
	ID      int64
	Outcome Outcome
	// Title is the draft's, or else made from its text.
	Title string
}

// Save stores a note, unless the same one is there already: that one stays as it is.
func (s Service) Save(ctx context.Context, draft Draft) (SaveResult, error) {
	draft.Title, draft.Text = strings.TrimSpace(draft.Title), strings.TrimSpace(draft.Text)
	if err := draft.validate(); err != nil {
		return SaveResult{}, err
	}
	source, fingerprint := draft.provenance()
	if err := within("metadata.platformSource", len(source), maxSourceBytes); err != nil {
		return SaveResult{}, err
	}
	details, err := json.Marshal(record.NoteDetails{
		Project: draft.Project, Title: draft.Title, Source: source,
		SavedAt: time.Now().UnixMilli(), Metadata: draft.Metadata,
	})
	if err != nil {
		return SaveResult{}, err
	}
	result := SaveResult{Outcome: SameFingerprint, Title: titleOf(draft.Title, draft.Text)}
	id := identity("fingerprint", draft.Project, source, fingerprint)
	if fingerprint == "" {
		result.Outcome = SameContent
		id = identity("content", draft.Project, result.Title, draft.Text)
	}
	note := record.Record{Key: record.Key{Kind: record.Note, ID: id}, Text: draft.Text, Metadata: details}
	var isNew bool
	result.ID, isNew, err = s.Tenant.InsertNote(ctx, note, s.Options)
	if isNew {
		result.Outcome = Added
	}
	return result, err
}

// Page is the answer to a listing.
type Page struct {
	Notes []Note
	// Total counts the notes on all pages.
	Total   int
	HasMore bool
}

// List returns a page of notes. Unless words is empty or "*", they hold at least one of its words.
func (s Service) List(ctx context.Context, words string, listing tenant.NoteListing) (Page, error) {
	if words == "*" {
		words = ""
	}
	page, err := s.Tenant.ListNotes(ctx, words, listing)
	if err != nil {
		return Page{}, err
	}
	notes, err := notesOf(page.Records)
	return Page{Notes: notes, Total: page.Total, HasMore: page.HasMore}, err
}

// Timeline is some notes that were saved one after another. Each part is oldest first.
type Timeline struct {
	Before []Note
	// Anchor is nil around a time.
	Anchor *Note
	After  []Note
	// IsCut means that the window was narrowed to fit in memory.
	IsCut bool
}

// Around returns the neighbours of a note or a time. An anchor that is not selected gets
// the same error as one that does not exist.
func (s Service) Around(ctx context.Context, window tenant.NoteWindow) (Timeline, error) {
	found, err := s.Tenant.NotesAround(ctx, window)
	before := found.Before
	if err != nil {
		return Timeline{}, err
	}
	switch notes, err := notesOf(found.Records); {
	case err != nil:
		return Timeline{}, err
	case window.At != nil:
		return Timeline{Before: notes[:before], After: notes[before:], IsCut: found.IsCut}, nil
	case len(notes) == 0:
		return Timeline{}, record.Invalidf("Observation #%d not found", window.Anchor)
	default:
		anchor := &notes[before]
		return Timeline{Before: notes[:before], Anchor: anchor, After: notes[before+1:], IsCut: found.IsCut}, nil
	}
}

func notesOf(records []record.Record) ([]Note, error) {
	notes := make([]Note, len(records))
	for i, r := range records {
		details, err := r.NoteDetails()
		if err != nil {
			return nil, err
		}
		notes[i] = Note{
			ID: r.Number, Project: details.Project, Title: titleOf(details.Title, r.Text), Text: r.Text,
			SavedAt: time.UnixMilli(details.SavedAt).UTC(), Metadata: details.Metadata,
		}
		records[i] = record.Record{} // the reservation does not cover both copies of the metadata
	}
	return notes, nil
}
