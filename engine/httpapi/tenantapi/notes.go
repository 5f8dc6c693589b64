package tenantapi

import (
	"context"
	"math"
	"net/url"
	"strconv"

	"crewmemory.dev/warm-operator/engine/httpapi/input"
	"crewmemory.dev/warm-operator/engine/httpapi/problem"
	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

// ListNotes returns a page of notes, oldest first.
func ListNotes(ctx context.Context, r *Request) (any, error) {
	query, err := r.Params.Query()
	if err != nil {
		return nil, err
	}
	listing, err := parseNoteListing(query)
	if err != nil {
		return nil, err
	}
	found, err := r.Notes().List(ctx, "", listing)
	if err != nil {
		return nil, err
	}
	page := wire.NotePage{Notes: make([]wire.Note, len(found.Notes)), Count: found.Total}
	for i, note := range found.Notes {
		page.Notes[i] = noteOf(note)
	}
	if found.HasMore && len(found.Notes) > 0 {
		page.NextCursor = &found.Notes[len(found.Notes)-1].ID
	}
	return page, nil
}

func parseNoteListing(query url.Values) (tenant.NoteListing, error) {
	for name, values := range query {
		switch {
		case name == "project":
		case name != "after" && name != "limit":
			const detail = "unknown parameter %.64q; there are only project, after and limit"
			return tenant.NoteListing{}, problem.Invalid(detail, name)
		case len(values) > 1:
			return tenant.NoteListing{}, problem.Invalid("%s must be given only once", name)
		}
	}
	limit, err := parseIntParam(query, "limit", defaultPageSize, 1, wire.MaxPage)
	if err != nil {
		return tenant.NoteListing{}, err
	}
	after, err := parseIntParam(query, "after", 0, 0, math.MaxInt64)
	if err != nil {
		return tenant.NoteListing{}, err
	}
	selection := tenant.NoteSelection{Projects: query["project"]}
	return tenant.NoteListing{NoteSelection: selection, Order: tenant.OldestFirst, After: after, Limit: int(limit)}, nil
}

func noteOf(note notes.Note) wire.Note {
	return wire.Note{
		ID: note.ID, Project: note.Project, Title: note.Title, Text: note.Text,
		Metadata: note.Metadata, SavedAt: note.SavedAt,
	}
}

// FetchNote reads the note that the path names.
func FetchNote(ctx context.Context, r *Request) (any, error) {
	selection, err := noteInPath(r.Params)
	if err != nil {
		return nil, err
	}
	found, err := r.Notes().List(ctx, "", tenant.NoteListing{NoteSelection: selection, Limit: 1})
	if err != nil {
		return nil, err
	}
	if len(found.Notes) == 0 {
		return nil, noSuchNote()
	}
	return noteOf(found.Notes[0]), nil
}

// DeleteNote deletes the note that the path names.
func DeleteNote(ctx context.Context, r *Request, w *Writer) (any, error) {
	selection, err := noteInPath(r.Params)
	if err != nil {
		return nil, err
	}
	result, err := w.deleteNotes(ctx, selection)
	if err == nil && result.Deleted == 0 {
		return nil, noSuchNote()
	}
	return wire.DeletedOne{Deleted: true}, err
}

// DeleteSelectedNotes deletes the selected notes, or in a dry run counts them.
func DeleteSelectedNotes(ctx context.Context, r *Request, w *Writer) (any, error) {
	if err := refuseQuery(r.Params); err != nil {
		return nil, err
	}
	var request wire.NoteDeletion
	if err := input.Decode(ctx, r.Body, &request, input.Strict); err != nil {
		return nil, err
	}
	namesSome := request.IDs != nil || request.Projects != nil
	if request.All == namesSome {
		return nil, problem.Invalid(`name the notes, either with ids or projects, or with "all": true`)
	}
	selection := tenant.NoteSelection{Numbers: request.IDs, Projects: request.Projects}
	if request.DryRun {
		count, err := r.Tenant.CountNotes(ctx, selection)
		return wire.DeletedMany{Deleted: count, DryRun: true}, err
	}
	result, err := w.deleteNotes(ctx, selection)
	return wire.DeletedMany{Deleted: result.Deleted}, err
}

func noteInPath(params input.Params) (tenant.NoteSelection, error) {
	if err := refuseQuery(params); err != nil {
		return tenant.NoteSelection{}, err
	}
	id, err := strconv.ParseInt(params.Path("note"), 10, 64)
	if err != nil {
		return tenant.NoteSelection{}, problem.Invalid("a note's id is a whole number")
	}
	return tenant.NoteSelection{Numbers: []int64{id}}, nil
}

func noSuchNote() error { return problem.NotFound("no such note") }
