package tenant

import (
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/keyword"
)

// noteWords is the keyword index of a tenant's notes. It follows the index of notes and not
// the store's changes, so that a crew's documents and their vectors cost it nothing.
type noteWords struct {
	keywords
	// last is the highest number that it has read, and removals the count of those that it has seen.
	last, removals int64
}

// noteWordsFor returns an index that can score the query against every acknowledged note.
// It needs the lock of noteWords.
func (r *resident) noteWordsFor(ctx context.Context, query keyword.Query) (*keyword.Index, error) {
	w := &r.noteWords
	if isCurrent, err := r.updateKeywords(&w.keywords, r.followNotes); isCurrent || err != nil {
		return w.index, err
	}
	passing := keyword.NewFor(query)
	_, err := r.readNotesInto(ctx, passing, 0, func(int64) error { return nil })
	return passing, err
}

func (r *resident) followNotes(ctx context.Context) (err error) {
	w := &r.noteWords
	if w.index == nil {
		w.index, w.last = keyword.New(), 0
	}
	grown := r.registry.reserveAsItGrows(ctx, r, w.purpose, w.index.Footprint())
	var removed []int64
	if _, _, err := r.view(ctx, func(x *index.Index) {
		if notes := x.Notes(); notes.Removals() != w.removals {
			w.removals, removed = notes.Removals(), slices.DeleteFunc(w.index.Numbers(), notes.Has)
		}
	}); err != nil {
		return err
	}
	for _, number := range removed {
		w.index.Remove(number)
	}
	w.last, err = r.readNotesInto(ctx, w.index, w.last, grown)
	return err
}

// readNotesInto adds the notes with numbers above last, and returns the highest.
func (r *resident) readNotesInto(ctx context.Context, into *keyword.Index, last int64, grown func(size int64) error) (int64, error) {
	for {
		chosen, err := r.chooseNotes(ctx, func(n *index.Notes) (refs []index.Ref) {
			refs, last = n.Following(last, readStep)
			return refs
		})
		if err != nil || len(chosen.refs) == 0 {
			return last, err
		}
		notes, err := chosen.store.Fetch(ctx, chosen.keys(), false)
		if err != nil {
			return last, err
		}
		for _, note := range notes {
			details, err := note.NoteDetails()
			if err != nil {
				return last, err
			}
			into.Put(note.Number, "", details.Title+"\n"+note.Text)
			if err := grown(into.Footprint()); err != nil {
				return last, err
			}
		}
		// Going on until there are none might never catch up with a busy writer.
		if len(chosen.refs) < readStep {
			return last, nil
		}
	}
}
