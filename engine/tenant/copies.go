package tenant

import (
	"cmp"
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/filter"
	"crewmemory.dev/warm-operator/engine/index"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/store/history"
)

// This file finds what a delete selects outside the index: in the tenant's history, and in its replaced stores and
// their history. A store erases from those the keys that it deletes, but they may hold selected records under other
// keys. They are read whole, except that history lists its states by end user.

// A target is what a delete selects.
type target struct {
	// documents and isNote are nil if it selects none of that kind.
	documents *Selection
	isNote    func(record.Record) bool
}

// A scan visits some records. It may leave out those that have none of the keys, unless keys is nil.
type scan func(keys []record.Key, visit func(record.Record)) error

// A keySet holds each key once, however many stores and states have it. It keeps them in the order in which they
// were found, which is the order in which a journal erases them fastest.
type keySet struct {
	keys []record.Key
	has  map[record.Key]bool
}

func newKeySet() *keySet { return &keySet{has: map[record.Key]bool{}} }

func (s *keySet) add(key record.Key) {
	if !s.has[key] {
		s.has[key] = true
		s.keys = append(s.keys, key)
	}
}

// find adds to found the keys of the selected records among those of a scan, and counts the records.
func (t target) find(ctx context.Context, o *Open, found *keySet, from scan) (count int64, err error) {
	keep := func(key record.Key) {
		found.add(key)
		count++
	}
	var keys []record.Key
	if t.documents != nil && t.documents.IDs != nil && t.isNote == nil {
		keys = documentKeys(t.documents.IDs)
	}
	sieve := index.NewSieve(o.resources.Cache, *cmp.Or(t.documents, &Selection{}), keep)
	err = from(keys, func(r record.Record) {
		if r.Kind == record.Document && t.documents != nil {
			sieve.Offer(r)
		} else if r.Kind == record.Note && t.isNote != nil && t.isNote(r) {
			keep(r.Key)
		}
	})
	sieve.Flush()
	return count, cmp.Or(err, ctx.Err())
}

func (t target) findInJournal(ctx context.Context, o *Open, found *keySet, journal store.JournalReader) (int64, error) {
	return t.find(ctx, o, found, func(keys []record.Key, visit func(record.Record)) error {
		if keys == nil && t.documents != nil {
			return history.VisitSelectable(ctx, journal, t.documents.Filter, visit)
		}
		return history.VisitKept(ctx, journal, keys, visit)
	})
}

// findKept returns the keys of the selected states in the tenant's history, and counts those states. A delete calls it
// with other writes locked out. One of them could otherwise move a selected record to history, where it would stay.
func (t target) findKept(ctx context.Context, o *Open) (keys []record.Key, states int64, err error) {
	found := newKeySet()
	err = o.readJournal(ctx, func(journal store.JournalReader) (err error) {
		states, err = t.findInJournal(ctx, o, found, journal)
		return err
	})
	return found.keys, states, err
}

// Copies is what a selection finds outside the tenant's present records.
type Copies struct {
	keys []record.Key
	// Count is of records in the replaced stores. It counts each once, however many of them hold it.
	Count int
	// History counts earlier states.
	History int64
	// Unreadable names the replaced stores that are damaged or of a newer format. They may hold more.
	Unreadable []string
}

// findReplaced finds the target in the replaced stores, and in their history.
func (r request) findReplaced(ctx context.Context, o *Open, t target) (copies Copies, err error) {
	backend, found := r.resources.Backend, newKeySet()
	if stores, err := backend.Replaced(ctx, r.id); err != nil || len(stores) == 0 {
		return Copies{}, err
	}
	err = o.withReplacedScan(ctx, func() error {
		_, err := t.find(ctx, o, found, func(keys []record.Key, visit func(record.Record)) (err error) {
			var overlayBytes int64
			if t.documents != nil && filter.DependsOnTouches(t.documents.Filter) {
				keys = nil
				overlayBytes = r.maxOverlayBytes()
			}
			copies.Unreadable, err = backend.ScanReplaced(ctx, r.id, keys, overlayBytes, visit)
			return err
		})
		if err != nil {
			return err
		}
		copies.Count = len(found.keys)
		unreadable, err := backend.ReadReplacedJournals(ctx, r.id, func(journal store.JournalReader) error {
			states, err := t.findInJournal(ctx, o, found, journal)
			copies.History += states
			return err
		})
		copies.Unreadable = slices.Compact(slices.Sorted(slices.Values(append(copies.Unreadable, unreadable...))))
		return err
	})
	copies.keys = found.keys
	return copies, err
}

// FindCopies finds the selected documents in the replaced stores and in history.
func (w Writer) FindCopies(ctx context.Context, selection Selection) (copies Copies, err error) {
	selected := target{documents: &selection}
	err = w.request.use(ctx, func(o *Open) (err error) {
		if err := w.request.reserveForKeys(ctx, o, 0, 0); err != nil {
			return err
		}
		if copies, err = w.request.findReplaced(ctx, o, selected); err != nil {
			return err
		}
		_, states, err := selected.findKept(ctx, o)
		copies.History += states
		return err
	})
	return copies, err
}

// DeleteCopies erases what FindCopies finds, and leaves the tenant's present documents.
func (w Writer) DeleteCopies(
	ctx context.Context, selection Selection, options WriteOptions,
) (copies Copies, err error) {
	selected := target{documents: &selection}
	var states int64
	_, err = w.request.write(ctx, options, writePlan{
		reserve: func(o *Open) error { return w.request.reserveForKeys(ctx, o, 0, 0) },
		findCopies: func(o *Open) (_ []record.Key, err error) {
			copies, err = w.request.findReplaced(ctx, o, selected)
			return copies.keys, err
		},
		makeBatch: func(o *Open) (batch store.Batch, err error) {
			batch.Purges, states, err = selected.findKept(ctx, o)
			return batch, err
		},
		isConditional: true,
	})
	copies.History += states
	return copies, err
}

// findNotes calls find with what a selection means outside the index, unless that is nothing.
func findNotes(ctx context.Context, o *Open, selection NoteSelection, find func(target) error) error {
	// An id that the tenant has means that note, though a replaced store may have given it to another.
	if selection.Numbers != nil {
		_, err := o.follower.readLatest(ctx, func(x *index.Index) {
			selection.Numbers = slices.DeleteFunc(slices.Clone(selection.Numbers), x.Notes().Has)
		})
		if err != nil || len(selection.Numbers) == 0 {
			return err
		}
	}
	return find(target{isNote: selection.Matcher()})
}
