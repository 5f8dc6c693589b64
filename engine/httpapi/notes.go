package httpapi

import (
	"cmp"
	"math"
	"net/http"
	"strconv"

	"crewmemory.dev/warm-operator/engine/notes"
	"crewmemory.dev/warm-operator/engine/tenant"
	"crewmemory.dev/warm-operator/engine/wire"
)

func (c *call) book() notes.Service { return notes.Service{Tenant: c.tenant, Quota: c.recordQuota()} }

func (c *call) listNotes() (any, error) {
	parameters, err := c.parameters()
	if err != nil {
		return nil, err
	}
	for name := range parameters {
		if name != "project" && name != "after" && name != "limit" {
			return nil, invalid("unknown parameter %.64q; there are only project, after and limit", name)
		}
	}
	limit, limitErr := wholeParameter(parameters, "limit", defaultPage, 1, wire.MaxPage)
	after, afterErr := wholeParameter(parameters, "after", 0, 0, math.MaxInt64)
	if err := cmp.Or(limitErr, afterErr); err != nil {
		return nil, err
	}
	page, err := c.book().List(c.Context(), "", tenant.NoteListing{
		NoteSelection: tenant.NoteSelection{Projects: parameters["project"]}, Order: tenant.OldestFirst, After: after, Limit: int(limit),
	})
	reply := wire.NotePage{Notes: make([]wire.Note, len(page.Notes)), Count: page.Total}
	for i, note := range page.Notes {
		if reply.Notes[i] = wireNote(note); page.HasMore {
			reply.NextCursor = &note.ID
		}
	}
	return reply, err
}

func wireNote(note notes.Note) wire.Note {
	return wire.Note{ID: note.ID, Project: note.Project, Title: note.Title, Text: note.Text, Metadata: note.Metadata, SavedAt: note.SavedAt}
}

func (c *call) noteInPath() (tenant.NoteSelection, error) {
	id, err := strconv.ParseInt(c.PathValue("note"), 10, 64)
	if err != nil {
		err = invalid("a note's id is a whole number")
	}
	return tenant.NoteSelection{Numbers: []int64{id}}, err
}

func (c *call) fetchNote() (any, error) {
	selection, err := c.noteInPath()
	if err != nil {
		return nil, err
	}
	page, err := c.book().List(c.Context(), "", tenant.NoteListing{NoteSelection: selection, Limit: 1})
	if err != nil || len(page.Notes) == 0 {
		return nil, cmp.Or(err, noSuchNote())
	}
	return wireNote(page.Notes[0]), nil
}

func noSuchNote() error { return problem(http.StatusNotFound, "not_found", "no such note") }

func (c *call) deleteNote() (any, error) {
	selection, err := c.noteInPath()
	if err != nil {
		return nil, err
	}
	deleted, err := c.deleteNotes(selection)
	if err == nil && deleted == 0 {
		err = noSuchNote()
	}
	return wire.DeletedOne{Deleted: true}, err
}

func (c *call) deleteSelectedNotes() (any, error) {
	var deletion wire.NoteDeletion
	switch err := c.decode(&deletion, strict); {
	case err != nil:
		return nil, err
	case deletion.All == (deletion.IDs != nil || deletion.Projects != nil):
		return nil, invalid(`name the notes, either with ids or projects, or with "all": true`)
	}
	selection := tenant.NoteSelection{Numbers: deletion.IDs, Projects: deletion.Projects}
	if deletion.DryRun {
		count, err := c.tenant.CountNotes(c.Context(), selection)
		return wire.DeletedMany{Deleted: count, DryRun: true}, err
	}
	deleted, err := c.deleteNotes(selection)
	return wire.DeletedMany{Deleted: deleted}, err
}

func (c *call) deleteNotes(selection tenant.NoteSelection) (int, error) {
	result, err := c.commit(func(terms tenant.WriteOptions) (tenant.Result, error) {
		return c.tenant.DeleteNotes(c.Context(), selection, terms)
	})
	return result.Deleted, err
}
