// Package notes is handoff notes: what makes two saves the same, and the ways to read them back.
//
// A note is a record with no vector, and it never changes. Its number is the note id that clients see. Its
// record's id is a hash of what makes it the same, so the store's insert-if-absent both
// finds a repeat and saves a new note, in one transaction.
package notes

import (
	"context"
	"time"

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
	Quota  tenant.Quota
}

// Page is the answer to a listing.
type Page struct {
	Notes []Note
	// Total counts the notes on all pages.
	Total   int
	HasMore bool
}

// List returns a page of notes. Unless words is empty, they hold at least one of its words.
func (s Service) List(ctx context.Context, words string, listing tenant.NoteListing) (Page, error) {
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
	}
	return notes, nil
}
