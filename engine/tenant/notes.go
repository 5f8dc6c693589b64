package tenant

import (
	"context"
	"errors"
	"math"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// These are the index's, under names that package notes may use.
type (
	// NoteSelection picks notes.
	NoteSelection = index.NoteSelection
	// NoteListing asks for one page of notes.
	NoteListing = index.NoteListing
	// NoteOrder is the order of a NoteListing.
	NoteOrder = index.NoteOrder
	// NoteWindow asks for the neighbours of a note, or of a time.
	NoteWindow = index.NoteWindow
)

// The orders of notes.
const (
	BestFirst   = index.BestFirst
	NewestFirst = index.NewestFirst
	OldestFirst = index.OldestFirst
)

// NotePage is the answer to a NoteListing.
type NotePage struct {
	Records []record.Record
	// Total counts all selected notes, on any page.
	Total   int
	HasMore bool
}

func (r *resident) chooseNotes(ctx context.Context, pick func(*index.Notes) []index.Ref) (choice, error) {
	chosen, err := r.choose(ctx, func(x *index.Index) []index.Ref { return pick(x.Notes()) })
	chosen.kind = record.Note
	return chosen, err
}

// InsertNote stores a note unless one has its id, and returns the number of the one that
// then does, once that is durable.
func (t Tenant) InsertNote(ctx context.Context, note record.Record, quota Quota) (number int64, isNew bool, err error) {
	if err := note.Validate(0); err != nil {
		return 0, false, err
	}
	result, err := t.write(ctx, WriteOptions{Quota: quota}, false, func(*resident) (store.Batch, error) {
		return store.Batch{Inserts: []record.Record{note}}, nil
	})
	if err == nil {
		return result.Numbers[0], result.Inserted > 0, nil
	} else if errors.Is(err, record.ErrMemoryFull) {
		// The index does not know notes by id, so it asked for room that a repeat does not need.
		if number = t.numberOf(ctx, note.Key); number > 0 {
			// An empty commit waits until that note has reached the database's standbys.
			_, err = t.Write(ctx, Change{}, WriteOptions{})
		}
	}
	return number, false, err
}

// numberOf is 0 if the record cannot be had.
func (t Tenant) numberOf(ctx context.Context, key record.Key) (number int64) {
	_ = t.use(ctx, func(r *resident) error {
		if opened, _ := r.current(); opened != nil {
			if found, _ := opened.Fetch(ctx, []record.Key{key}, false); len(found) > 0 {
				number = found[0].Number
			}
		}
		return nil
	})
	return number
}

// ListNotes returns a page, which ends before the listing's limit if no more would fit in
// memory. Unless words is empty, only the notes that hold one of them count.
func (t Tenant) ListNotes(ctx context.Context, words string, listing NoteListing) (page NotePage, err error) {
	limit := listing.Limit
	listing.Limit++
	keep := func(refs []index.Ref, total int) []index.Ref {
		kept := t.fitting(refs[:min(limit, len(refs))], wholeNotes)
		page.Total, page.HasMore = total, len(kept) < len(refs)
		return kept
	}
	page.Records, err = t.read(ctx, wholeNotes, func(r *resident) (choice, error) {
		if words == "" {
			return r.chooseNotes(ctx, func(n *index.Notes) []index.Ref { return keep(n.List(listing)) })
		}
		query := keyword.ParseQuery(words)
		r.noteWords.mu.Lock()
		defer r.noteWords.mu.Unlock()
		searched, err := r.noteWordsFor(ctx, query)
		if err != nil {
			return choice{}, err
		}
		scores := searched.Scores(query)
		return r.chooseNotes(ctx, func(n *index.Notes) []index.Ref { return keep(n.Rank(scores, listing)) })
	})
	return page, err
}

// Neighbours is the answer to a NoteWindow.
type Neighbours struct {
	// Records are oldest first, and Before of them come before the middle.
	Records []record.Record
	Before  int
	IsCut   bool
}

// NotesAround returns a window, which is cut if it would not fit in memory.
func (t Tenant) NotesAround(ctx context.Context, window NoteWindow) (found Neighbours, err error) {
	found.Records, err = t.read(ctx, wholeNotes, func(r *resident) (choice, error) {
		return r.chooseNotes(ctx, func(n *index.Notes) (refs []index.Ref) {
			for {
				if refs, found.Before = n.Around(window); len(t.fitting(refs, wholeNotes)) == len(refs) {
					return refs
				}
				depth := max(window.Before, window.After) / 2
				window.Before, window.After, found.IsCut = min(window.Before, depth), min(window.After, depth), true
			}
		})
	})
	return found, err
}

// CountNotes returns the number of selected notes.
func (t Tenant) CountNotes(ctx context.Context, selection NoteSelection) (count int, err error) {
	err = t.use(ctx, func(r *resident) error {
		_, _, err := r.view(ctx, func(x *index.Index) { _, count = x.Notes().List(NoteListing{NoteSelection: selection}) })
		return err
	})
	return count, err
}

// DeleteNotes deletes all of the selected notes or none.
func (t Tenant) DeleteNotes(ctx context.Context, selection NoteSelection, terms WriteOptions) (Result, error) {
	return t.write(ctx, terms, true, func(r *resident) (store.Batch, error) {
		chosen, err := r.chooseNotes(ctx, func(n *index.Notes) []index.Ref {
			refs, _ := n.List(NoteListing{NoteSelection: selection, Limit: math.MaxInt})
			return refs
		})
		return store.Batch{Deletes: chosen.keys()}, err
	})
}
