package history

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
)

// ErrRunNotFound means that no run has an id, or that its writes are no longer listed.
var ErrRunNotFound = errors.New("there is no such run")

// View reads a journal. It shows nothing that is past its time, whether or not that has been trimmed.
type View struct {
	Journal store.JournalReader
	Now     time.Time
	// Keep is the tenant's Batch.KeepHistory.
	Keep time.Duration
}

// Page asks for the part of a list that follows Cursor. A cursor that no page gave is record.ErrInvalid.
type Page struct {
	Cursor string
	// Limit must be positive.
	Limit int
	// MaxBytes ends a page of changes once their texts and metadata reach it. Zero means no bound.
	MaxBytes int64
}

// Changes is a page of a run's changes.
type Changes struct {
	wire.RunChanges
	// Numbers has the latest number of each change's record, or 0 if it has been erased.
	Numbers []int64
}

// cursor is the first item of a page: a write, and for a list of changes, a place in it. The first page's is zero.
type cursor struct{ seq, highest, offset int64 }

func (c *cursor) fields(codec *codec) { codec.numbers(&c.seq, &c.highest, &c.offset) }

func (c *cursor) String() string { return base64.RawURLEncoding.EncodeToString(encode(c)) }

func parseCursor(text string) (c cursor, _ error) {
	if text == "" {
		return c, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || decode(data, &c) != nil || c.String() != text || c.seq <= first || min(c.highest, c.offset) < 0 {
		return c, record.Invalidf("the cursor is not one that this server gave")
	}
	return c, nil
}

func (v View) cutoffs() cutoffs { return cutoffsAt(v.Now, v.Keep) }

// NextTrim returns the earliest TrimAt that would drop anything, or zero if there is none. It ignores Now, and reads
// at most three entries.
func (v View) NextTrim(ctx context.Context) (time.Time, error) {
	h, err := readHead(ctx, v.Journal)
	if err != nil || h.writes == 0 {
		return time.Time{}, err
	}
	if h.states > 0 && v.Keep <= 0 {
		return timeOf(0), nil
	}
	oldestWrite, err := firstIn(ctx, v.Journal, writes().all())
	next := timeOf(lastNumberIn(oldestWrite.Key)).Add(listedFor(v.Keep))
	if err != nil || h.states == 0 || v.Keep == listedFor(v.Keep) {
		return next, err
	}
	oldestBody, err := firstIn(ctx, v.Journal, bodies().all())
	if due := timeOf(numberAt(oldestBody.Key, 16)).Add(v.Keep); due.Before(next) {
		next = due
	}
	return next, err
}

// Runs lists runs, by their first write, newest first.
func (v View) Runs(ctx context.Context, page Page) (wire.Runs, error) {
	from, err := parseCursor(page.Cursor)
	if err != nil {
		return wire.Runs{}, err
	}
	keys := runList().all()
	keys.Reverse, keys.Limit = true, page.Limit+1
	if page.Cursor != "" {
		keys.To = runList().number(from.seq).letter(0)
	}
	list := wire.Runs{Runs: []wire.Run{}}
	err = scanPages(ctx, v.Journal, keys, func(listings []store.Entry) error {
		found, err := getEach[run](ctx, v.Journal, listings, func(listing store.Entry) key {
			var h hash
			copy(h[:], listing.Value)
			return runKey(h)
		})
		if err != nil {
			return err
		}
		for _, r := range present(found) {
			if r.last <= v.cutoffs().writes {
				continue
			}
			if len(list.Runs) == page.Limit {
				list.Next = (&cursor{seq: r.started}).String()
				return errStop
			}
			list.Runs = append(list.Runs, describeRun(r))
		}
		return fair.Yield(ctx)
	})
	return list, err
}

func describeRun(r *run) wire.Run {
	described := wire.Run{
		ID: r.label.ID, Name: r.label.Name, Key: r.keyID, Started: timeOf(r.started), LastWrite: timeOf(r.last),
		Added: r.added, Changed: r.changed, Removed: r.removed,
	}
	if r.label.UserDigest != "" {
		described.User = &r.label.User
	}
	if r.isRevert {
		described.Reverts = &wire.RevertTarget{Run: r.revertsRun}
		if r.revertsRun == "" {
			described.Reverts.Since = new(timeOf(r.revertsSince))
		}
	}
	return described
}

func (v View) readRun(ctx context.Context, id string) (*run, error) {
	r, err := get[run](ctx, v.Journal, runKey(hashOf(id)))
	if err == nil && (r == nil || r.last <= v.cutoffs().writes) {
		return nil, ErrRunNotFound
	}
	return r, err
}

// visitWrites visits a run's writes in order, even those that are past their time, until visit returns errStop.
func (v View) visitWrites(ctx context.Context, id string, from cursor, visit func(*write) error) error {
	h := hashOf(id)
	keys := membersOf(h).all()
	keys.From = memberKey(h, from.highest, from.seq)
	return scanPages(ctx, v.Journal, keys, func(members []store.Entry) error {
		return visitMembers(ctx, v.Journal, members, visit)
	})
}

// listedChange is a change to one record, of which only the write has been read.
type listedChange struct {
	span
	at    cursor
	keyID string
}

// Changes lists what a run's writes did, in order. A record that is neither live nor in history has no id.
// A note has the id and the metadata of its record. It may return ErrRunNotFound.
func (v View) Changes(ctx context.Context, id string, page Page) (Changes, error) {
	from, err := parseCursor(page.Cursor)
	if err != nil {
		return Changes{}, err
	}
	r, err := v.readRun(ctx, id)
	if err != nil {
		return Changes{}, err
	}
	listed, err := v.listChanges(ctx, id, from, page.Limit+1)
	if err != nil {
		return Changes{}, err
	}
	changes := Changes{RunChanges: wire.RunChanges{Run: describeRun(r), Changes: []wire.RecordChange{}}}
	var bytes int64
	isFull := func() bool { return page.MaxBytes > 0 && bytes >= page.MaxBytes }
	// Few at once, since each may have two states of the largest size.
	const atOnce = 8
	for part := range slices.Chunk(listed[:min(len(listed), page.Limit)], atOnce) {
		if isFull() {
			break
		}
		err := v.describeChanges(ctx, part, func(c wire.RecordChange, number int64) {
			if !isFull() {
				changes.Changes, changes.Numbers = append(changes.Changes, c), append(changes.Numbers, number)
				bytes += sizeOf(c.Before) + sizeOf(c.After)
			}
		})
		if err != nil {
			return Changes{}, err
		}
	}
	if shown := len(changes.Changes); shown < len(listed) {
		changes.Next = listed[shown].at.String()
	}
	return changes, nil
}

func sizeOf(state *wire.RecordState) int64 {
	if state == nil {
		return 0
	}
	return int64(len(state.Text) + len(state.Metadata))
}

func (v View) listChanges(ctx context.Context, id string, from cursor, limit int) (listed []listedChange, err error) {
	err = v.visitWrites(ctx, id, from, func(w *write) error {
		if w.seq <= v.cutoffs().writes {
			return fair.Yield(ctx)
		}
		var start, skip int64
		if w.seq == from.seq {
			skip = from.offset
		}
		for _, s := range w.spans {
			for i := max(0, skip-start); i < s.count; i++ {
				at := cursor{seq: w.seq, highest: w.highest, offset: start + i}
				c := listedChange{span: s, at: at, keyID: w.keyID}
				c.lineage += i
				if listed = append(listed, c); len(listed) == limit {
					return errStop
				}
			}
			start += s.count
		}
		return nil
	})
	return listed, err
}

func (v View) describeChanges(ctx context.Context, listed []listedChange, visit func(wire.RecordChange, int64)) error {
	var lineages []int64
	var refs []stateRef
	for _, c := range listed {
		lineages = append(lineages, c.lineage)
		refs = append(refs, stateRef{c.lineage, c.before}, stateRef{c.lineage, c.after})
	}
	texts := map[stateRef]*wire.RecordState{}
	present, err := v.readPresent(ctx, lineages, func(ref stateRef, live record.Record) {
		texts[ref] = &wire.RecordState{Text: live.Text, Metadata: live.Metadata}
	})
	if err != nil {
		return err
	}
	err = v.readKept(ctx, refs, func(ref stateRef, old record.Record) error {
		texts[ref] = &wire.RecordState{Text: old.Text, Metadata: old.Metadata}
		present[ref.lineage].key = old.Key
		return nil
	})
	if err != nil {
		return err
	}
	for _, c := range listed {
		id, number, err := v.identify(ctx, present[c.lineage])
		if err != nil {
			return err
		}
		visit(wire.RecordChange{
			Kind: kindName(c.kind), ID: id, Action: actionName(c.span), Time: timeOf(c.at.seq), Key: c.keyID,
			Before: texts[stateRef{c.lineage, c.before}], After: texts[stateRef{c.lineage, c.after}],
		}, number)
	}
	return fair.Yield(ctx)
}

func kindName(kind record.Kind) string {
	if kind == record.Note {
		return wire.KindNote
	}
	return wire.KindDocument
}

func actionName(s span) string {
	switch {
	case s.before == absent:
		return wire.ActionAdded
	case s.after == absent:
		return wire.ActionRemoved
	}
	return wire.ActionChanged
}

// lineageNow is what has become of a lineage. It is zero if the lineage has been erased.
type lineageNow struct {
	trace         *trace
	state, number int64
	// key is known if the record is live.
	key record.Key
}

// readPresent returns what has become of each lineage, and visits those that are live, without their vectors.
func (v View) readPresent(
	ctx context.Context, lineages []int64, visit func(stateRef, record.Record),
) (map[int64]*lineageNow, error) {
	found, err := tracesOfNumbers(ctx, v.Journal, lineages)
	if err != nil {
		return nil, err
	}
	present := make(map[int64]*lineageNow, len(lineages))
	var numbers []int64
	lineageOf := map[int64]int64{}
	for _, lineage := range lineages {
		if present[lineage] != nil {
			continue
		}
		now, number := &lineageNow{}, lineage
		if t := found[lineage]; t != nil {
			number = 0
			if t.lineage == lineage {
				now.trace, now.number, number = t, t.number, t.liveNumber()
			}
		}
		present[lineage] = now
		if number != 0 {
			numbers, lineageOf[number] = append(numbers, number), lineage
		}
	}
	err = fetchEach(ctx, v.Journal, numbers, false, func(live record.Record) error {
		lineage := lineageOf[live.Number]
		now := present[lineage]
		now.state, now.number, now.key = first, live.Number, live.Key
		if now.trace != nil {
			now.state = now.trace.state
		}
		visit(stateRef{lineage, now.state}, live)
		return nil
	})
	return present, err
}

// readKept visits those of the states that are kept, and within their time.
func (v View) readKept(ctx context.Context, refs []stateRef, visit func(stateRef, record.Record) error) error {
	refs = slices.DeleteFunc(slices.Clone(refs), func(ref stateRef) bool { return ref.state == absent })
	found, err := getEach[kept](ctx, v.Journal, refs, stateRef.key)
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, func(k *kept) bool { return k == nil || k.superseded <= v.cutoffs().states })
	return visitBodies(ctx, v.Journal, found, func(k *kept, whole record.Record) error {
		return visit(stateRef{k.lineage, k.state}, whole)
	})
}

// identify returns the id and latest number of a record that is live, or has a state within its time.
func (v View) identify(ctx context.Context, now *lineageNow) (id string, number int64, _ error) {
	if now.key.ID != "" {
		return now.key.ID, now.number, nil
	}
	if now.trace == nil || !now.trace.mayHaveStates {
		return "", 0, nil
	}
	keys := statesOf(now.trace.lineage).all()
	keys.Reverse, keys.Limit = true, 4
	err := scanValues(ctx, v.Journal, keys, func(k *kept) error {
		if k.superseded <= v.cutoffs().states {
			return nil
		}
		id, number = k.key.ID, now.number
		return errStop
	})
	return id, number, err
}
