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

// Neighbours is the answer to a NoteWindow.
type Neighbours struct {
	// Records are oldest first, and Before of them come before the middle.
	Records []record.Record
	Before  int
	IsCut   bool
}

// wholeNotes includes the vector, since a note's size has none to take off.
var wholeNotes = Include{Text: true, Vector: true}

// Notes is the part of a Tenant that stores and reads notes.
type Notes struct{ request request }

// InsertNote stores a note unless one has its id, and returns the number of the one that
// then does, once that is durable.
func (n Notes) InsertNote(
	ctx context.Context, note record.Record, options WriteOptions,
) (number int64, isNew bool, err error) {
	if err := note.Validate(0); err != nil {
		return 0, false, err
	}
	result, err := n.request.write(ctx, options, writePlan{
		makeBatch: func(*Open) (store.Batch, error) { return store.Batch{Inserts: []record.Record{note}}, nil },
	})
	if err == nil {
		return result.Numbers[0], result.Inserted > 0, nil
	}
	if !errors.Is(err, record.ErrMemoryFull) {
		return 0, false, err
	}
	// The index does not know notes by id, so the write asked for room that a repeat does not need.
	number = n.numberOf(ctx, note.Key)
	if number > 0 {
		// An empty commit waits until that note has reached the database's standbys.
		_, err = Writer(n).Write(ctx, Change{}, WriteOptions{})
	}
	return number, false, err
}

// numberOf is 0 if the record cannot be had, for whatever reason.
func (n Notes) numberOf(ctx context.Context, key record.Key) int64 {
	var found []record.Record
	err := n.request.use(ctx, func(o *Open) (err error) {
		found = nil
		if o.store.exists() {
			found, err = o.store.fetch(ctx, []record.Key{key}, false)
		}
		return err
	})
	if err != nil || len(found) == 0 {
		return 0
	}
	return found[0].Number
}

// ListNotes returns a page, which ends before the listing's limit if no more would fit in
// memory. Unless words is empty, only the notes that hold one of them count.
func (n Notes) ListNotes(ctx context.Context, words string, listing NoteListing) (page NotePage, err error) {
	limit := listing.Limit
	listing.Limit++ // one more shows whether there is another page
	keep := func(refs []index.Ref, total int) []index.Ref {
		kept := n.request.fetcher(wholeNotes).fitting(refs[:min(limit, len(refs))])
		page = NotePage{Total: total, HasMore: len(kept) < len(refs)}
		return kept
	}
	if words == "" {
		page.Records, err = n.request.readPicked(ctx, record.Note, wholeNotes, func(x *index.Index) []index.Ref {
			return keep(x.Notes().List(listing))
		})
		return page, err
	}
	work := func(x *index.Index) int64 { return x.Notes().RankBytes(listing) + keyword.QueryBytes(words) }
	page.Records, err = n.request.read(ctx, wholeNotes, func(o *Open) (chosen choice, err error) {
		if err := n.request.reserve(ctx, o, Selection{}, work); err != nil {
			return choice{}, err
		}
		query := keyword.ParseQuery(words)
		chosen.kind = record.Note
		search := wordSearch{tenant: o, reply: n.request.reply, kind: chosen.kind, query: query}
		chosen.version, err = search.run(ctx, func(x *index.Index, words *keyword.Index) {
			chosen.refs = keep(x.Notes().Rank(words, query, listing))
		})
		return chosen, err
	})
	return page, err
}

// NotesAround returns a window, which is cut if it would not fit in memory.
func (n Notes) NotesAround(ctx context.Context, window NoteWindow) (found Neighbours, err error) {
	f := n.request.fetcher(wholeNotes)
	found.Records, err = n.request.readPicked(ctx, record.Note, wholeNotes, func(x *index.Index) (refs []index.Ref) {
		for {
			refs, found.Before = x.Notes().Around(window)
			if len(f.fitting(refs)) == len(refs) {
				return refs
			}
			depth := max(window.Before, window.After) / 2
			window.Before = min(window.Before, depth)
			window.After = min(window.After, depth)
			found.IsCut = true
		}
	})
	return found, err
}

// CountNotes returns the number of selected notes.
func (n Notes) CountNotes(ctx context.Context, selection NoteSelection) (count int, err error) {
	listing := NoteListing{NoteSelection: selection}
	err = n.request.query(ctx, func(x *index.Index) { _, count = x.Notes().List(listing) })
	return count, err
}

// DeleteNotes deletes all of the selected notes or none.
func (n Notes) DeleteNotes(ctx context.Context, selection NoteSelection, options WriteOptions) (Result, error) {
	plan := writePlan{isConditional: true}
	plan.reserve = func(o *Open) error {
		var count int
		o.view.peek(func(x *index.Index) { _, count = x.Notes().List(NoteListing{NoteSelection: selection}) })
		return n.request.reserveForKeys(ctx, o, count, 0)
	}
	plan.makeBatch = func(o *Open) (store.Batch, error) {
		chosen, err := chooseNotes(ctx, o, NoteListing{NoteSelection: selection, Limit: math.MaxInt})
		batch := store.Batch{Deletes: chosen.keys()}
		if err != nil || options.keepsOld() {
			return batch, err
		}
		err = findNotes(ctx, o, selection, func(selected target) (err error) {
			batch.Purges, _, err = selected.findKept(ctx, o)
			return err
		})
		return batch, err
	}
	if !options.keepsOld() {
		plan.findCopies = func(o *Open) ([]record.Key, error) {
			var copies Copies
			err := findNotes(ctx, o, selection, func(selected target) (err error) {
				copies, err = n.request.findReplaced(ctx, o, selected)
				return err
			})
			return copies.keys, err
		}
	}
	return n.request.write(ctx, options, plan)
}

func chooseNotes(ctx context.Context, o *Open, listing NoteListing) (choice, error) {
	return o.choose(ctx, record.Note, func(x *index.Index) []index.Ref {
		refs, _ := x.Notes().List(listing)
		return refs
	})
}
