package wire

import "time"

// Note is a handoff note. Metadata is as its first save gave it.
type Note struct {
	ID       int64     `json:"id"`
	Project  string    `json:"project"`
	Title    string    `json:"title"`
	Text     string    `json:"text"`
	Metadata Metadata  `json:"metadata"`
	SavedAt  time.Time `json:"saved_at"`
}

// NotePage is some notes, oldest first. Count is of all selected notes, on any page.
type NotePage struct {
	Notes      []Note `json:"notes"`
	NextCursor *int64 `json:"next_cursor"`
	Count      int    `json:"count"`
}

// NoteDeletion asks for the notes that have one of IDs and one of Projects to be deleted, or
// with DryRun only counted. It must have one of those lists, or All.
type NoteDeletion struct {
	IDs      []int64  `json:"ids,omitzero"`
	Projects []string `json:"projects,omitzero"`
	All      bool     `json:"all,omitzero"`
	DryRun   bool     `json:"dry_run,omitzero"`
}
