package history

import (
	"bytes"
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/store"
)

// pageBytes is about how much is read or written at once.
const pageBytes = 1 << 20

// Effect is what a call has done to a journal.
type Effect struct {
	// Changed means that the transaction must commit, and take a version, even if no record has changed.
	Changed bool
	// Erased means that a text, an id or a run's label has gone, so no old value may stay in the store's files.
	// Every save replaces a few counters, which alone needs no such cleanup.
	Erased bool
}

// editor changes a journal, and keeps the head's counters true. It holds changes back until the next read, so that
// they reach the back end together. To replace an entry, remove the old one and add the new.
type editor struct {
	store.Journal
	head, storedHead head
	effect           Effect
	// pending has nil for a key to remove.
	pending      map[string][]byte
	pendingBytes int64
	// removals counts the entries that have been removed.
	removals int
}

func newEditor(journal store.Journal, h head) *editor {
	return &editor{Journal: journal, head: h, storedHead: h, pending: map[string][]byte{}}
}

// edit runs work on a journal, and saves what it does.
func edit(ctx context.Context, journal store.Journal, work func(*editor) error) (Effect, error) {
	h, err := readHead(ctx, journal)
	if err != nil {
		return Effect{}, err
	}
	e := newEditor(journal, h)
	if err := work(e); err != nil {
		return Effect{}, err
	}
	return e.finish(ctx)
}

func (e *editor) Get(ctx context.Context, keys [][]byte) ([][]byte, error) {
	if err := e.flush(ctx); err != nil {
		return nil, err
	}
	return e.Journal.Get(ctx, keys)
}

func (e *editor) Scan(ctx context.Context, keys store.KeyRange) ([]store.Entry, error) {
	if err := e.flush(ctx); err != nil {
		return nil, err
	}
	return e.Journal.Scan(ctx, keys)
}

func (e *editor) add(entries ...store.Entry) {
	for _, entry := range entries {
		e.pending[string(entry.Key)] = entry.Value
		e.pendingBytes += entry.Size()
		e.head.bytes += entry.Size()
	}
}

func (e *editor) remove(entries ...store.Entry) {
	for _, entry := range entries {
		e.removeKey(entry.Key, entry.Size())
	}
}

func (e *editor) removeKey(k []byte, size int64) {
	e.pending[string(k)] = nil
	e.pendingBytes += int64(len(k))
	e.head.bytes -= size
	e.removals++
}

// replace leaves alone the entries that are the same in both lists.
func (e *editor) replace(old, updated []store.Entry) {
	isIn := func(list []store.Entry, entry store.Entry) bool {
		return slices.ContainsFunc(list, func(other store.Entry) bool {
			return bytes.Equal(entry.Key, other.Key) && bytes.Equal(entry.Value, other.Value)
		})
	}
	for _, entry := range old {
		if !isIn(updated, entry) {
			e.remove(entry)
		}
	}
	for _, entry := range updated {
		if !isIn(old, entry) {
			e.add(entry)
		}
	}
}

func (e *editor) addTrace(t *trace) {
	e.add(t.entries()...)
	e.head.traces++
}

func (e *editor) updateTrace(t *trace, update func()) {
	old := t.entries()
	update()
	e.replace(old, t.entries())
}

// removeTrace takes the trace's links with it. Its kept states must have gone.
func (e *editor) removeTrace(ctx context.Context, t *trace) error {
	if err := e.removeLinks(ctx, t); err != nil {
		return err
	}
	e.remove(t.entries()...)
	e.head.traces--
	return nil
}

func (e *editor) removeLinks(ctx context.Context, t *trace) error {
	if !t.mayHaveLinks {
		return nil
	}
	return scanValues(ctx, e, linksOf(t.lineage).all(), func(l *link) error {
		e.remove(l.entries(t)...)
		return nil
	})
}

func (e *editor) removeState(k *kept) {
	e.remove(k.entry())
	e.remove(k.listings()...)
	e.removeKey(bodyKey(k.superseded, k.lineage), k.bodySize)
	e.head.states--
	e.effect.Erased = true
}

// removeRun removes the run's own entry and its listings.
func (e *editor) removeRun(r *run) {
	e.remove(r.entry())
	e.remove(r.listings()...)
	e.effect.Erased = true
}

func (e *editor) flushIfLarge(ctx context.Context) error {
	if e.pendingBytes < pageBytes {
		return nil
	}
	return e.flush(ctx)
}

func (e *editor) flush(ctx context.Context) error {
	if len(e.pending) == 0 {
		return nil
	}
	var deletes [][]byte
	puts := make([]store.Entry, 0, len(e.pending))
	for k, v := range e.pending {
		if v == nil {
			deletes = append(deletes, []byte(k))
		} else {
			puts = append(puts, store.Entry{Key: []byte(k), Value: v})
		}
	}
	// A b-tree takes keys fastest in order.
	slices.SortFunc(deletes, bytes.Compare)
	slices.SortFunc(puts, func(a, b store.Entry) int { return bytes.Compare(a.Key, b.Key) })
	clear(e.pending)
	e.pendingBytes = 0
	e.effect.Changed = true
	return e.Write(ctx, deletes, puts)
}

func (e *editor) finish(ctx context.Context) (Effect, error) {
	if e.head != e.storedHead {
		e.pending[string(headKey())] = encode(&e.head)
	}
	err := e.flush(ctx)
	return e.effect, err
}
