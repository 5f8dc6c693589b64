package history

import (
	"context"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
)

// Import adds the next items of an Export to the journal of a draft. Call it for about a megabyte of them at a time.
// It trusts nothing in them, and returns record.ErrInvalid for an item that is malformed, repeated or out of order.
// Each kept state may become a record again, so check must refuse any that the draft's records would be refused for.
func Import(ctx context.Context, journal store.Journal, items [][]byte, check func(record.Record) error) error {
	_, err := edit(ctx, journal, func(e *editor) error {
		im := importer{editor: e, check: check, highestNumber: store.HighestNumber(time.Now())}
		for len(items) > 0 {
			count := 1
			for count < len(items) && letterOf(items[count]) == letterOf(items[0]) {
				count++
			}
			if err := im.load(ctx, items[:count]); err != nil {
				return err
			}
			items = items[count:]
		}
		return nil
	})
	return err
}

func letterOf(item []byte) byte {
	if len(item) == 0 {
		return 0
	}
	return item[0]
}

// importer checks what erasure and trimming depend on. The rest of the package takes a reference to something that
// is not there as one to something that has been erased. Items that contradict each other can make the count of bytes
// inexact, until the last write has gone.
type importer struct {
	*editor
	check         func(record.Record) error
	highestNumber int64
	// entries are those of the items that it is loading.
	entries []store.Entry
}

func badItem(what string) error { return record.Invalidf("the history has %s", what) }

// load takes items with the same letter.
func (im *importer) load(ctx context.Context, items [][]byte) (err error) {
	im.entries = nil
	letter := letterOf(items[0])
	if letter != headLetter && letter != writeLetter && im.head.writes == 0 {
		return badItem("an item that comes before any write")
	}
	switch letter {
	case headLetter:
		err = loadEach(items, im.loadHead)
	case writeLetter:
		err = loadEach(items, im.loadWrite)
	case runLetter:
		err = loadEach(items, im.loadRun)
	case markLetter:
		err = loadEach(items, im.loadMark)
	case traceLetter:
		err = loadEach(items, im.loadTrace)
	case stateLetter:
		err = loadWithTraces(ctx, im, items, func(i *stateItem) hash { return hashOfKey(i.record.Key) }, im.loadState)
	case linkLetter:
		err = loadWithTraces(ctx, im, items, func(i *linkItem) hash { return i.key }, im.loadLink)
	default:
		err = badItem("an item of an unknown kind")
	}
	if err != nil {
		return err
	}
	return im.addNew(ctx)
}

func loadEach[T any, P pointer[T]](items [][]byte, load func(*T) error) error {
	for _, data := range items {
		item := new(T)
		if len(data) > MaxItemBytes || decode(data[1:], P(item)) != nil {
			return badItem("a malformed item")
		}
		if err := load(item); err != nil {
			return err
		}
	}
	return nil
}

func loadWithTraces[T any, P pointer[T]](
	ctx context.Context, im *importer, items [][]byte, keyOf func(*T) hash, load func(*T, *trace) error,
) error {
	var decoded []*T
	err := loadEach[T, P](items, func(item *T) error {
		decoded = append(decoded, item)
		return nil
	})
	if err != nil {
		return err
	}
	found, err := getEach[trace](ctx, im, decoded, func(item *T) key { return traceKey(keyOf(item)) })
	for i, t := range found {
		if t == nil {
			return badItem("an item of an unknown record")
		}
		if err := load(decoded[i], t); err != nil {
			return err
		}
	}
	return err
}

// nothing is for a read that only asks whether a key is there.
type nothing struct{ _ byte }

func (*nothing) fields(*codec) {}

// addNew adds the entries, if no key is taken.
func (im *importer) addNew(ctx context.Context) error {
	found, err := getEach[nothing](ctx, im, im.entries, func(e store.Entry) key { return e.Key })
	for i, old := range found {
		if old != nil || im.pending[string(im.entries[i].Key)] != nil {
			return badItem("a repeated item")
		}
		im.add(im.entries[i])
	}
	return err
}

func (im *importer) isNumber(n int64) bool { return n > 0 && n <= im.highestNumber }
func (im *importer) isSeq(n int64) bool    { return n > first && n <= im.head.last }
func (im *importer) isState(n int64) bool  { return n >= absent && n <= im.head.last }

func isKind(kind record.Kind) bool { return kind == record.Document || kind == record.Note }

func areLabels(labels ...string) bool {
	isBad := func(label string) bool { return len(label) > wire.MaxLabelBytes || !utf8.ValidString(label) }
	return !slices.ContainsFunc(labels, isBad)
}

func (im *importer) loadHead(i *headItem) error {
	if im.head != (head{}) || min(i.dropped, i.expired, i.lastExpiry) < 0 || i.last < i.dropped || i.last > maxSeq {
		return badItem("a bad or repeated head")
	}
	im.head = head{last: i.last, dropped: i.dropped, expired: i.expired, lastExpiry: i.lastExpiry}
	return nil
}

func (im *importer) loadWrite(i *writeItem) error {
	isBad := func(s span) bool {
		isShaped := s.count == 1 && s.isTraced || s.isErasure() || s.isPlainAdd() && s.after == first
		return !isShaped || !isKind(s.kind) || !im.isNumber(s.lineage) || s.count < 1 || s.count > maxSpan ||
			!im.isState(s.before) || !im.isState(s.after)
	}
	if !im.isSeq(i.seq) || !areLabels(i.keyID) || i.highest < 0 || len(i.spans) > fullWrite+pageEntries ||
		slices.ContainsFunc(i.spans, isBad) {
		return badItem("a bad write")
	}
	im.entries = append(im.entries, i.entries()...)
	im.head.writes++
	return nil
}

func (im *importer) loadRun(r *run) error {
	label, least := r.label, min(r.added, r.changed, r.removed, r.lost, r.lowest, r.highest)
	if label.ID == "" || !areLabels(label.ID, label.Name, label.User, label.UserDigest, r.keyID, r.revertsRun) ||
		!im.isSeq(r.started) || !im.isSeq(r.last) || least < 0 {
		return badItem("a bad run")
	}
	im.entries = append(append(im.entries, r.entry()), r.listings()...)
	return nil
}

func (im *importer) loadMark(i *markItem) error {
	if !im.isNumber(i.lineage) || !im.isSeq(i.seq) {
		return badItem("a bad mark")
	}
	im.entries = append(im.entries, i.entry(i.run, i.lineage))
	return nil
}

func (im *importer) loadTrace(t *trace) error {
	if !im.isNumber(t.lineage) || !im.isNumber(t.number) || !im.isState(t.state) || !im.isSeq(t.last) {
		return badItem("a bad trace")
	}
	im.entries = append(im.entries, t.entries()...)
	im.head.traces++
	return nil
}

func (im *importer) loadState(i *stateItem, t *trace) error {
	if !t.mayHaveStates || i.lineage != t.lineage || i.state == absent || i.state == t.state || !im.isState(i.state) ||
		!im.isSeq(i.superseded) || i.superseded > t.last || !isKind(i.record.Kind) || !im.isNumber(i.record.Number) ||
		len(i.vector)%4 != 0 {
		return badItem("a bad state")
	}
	i.record.Vector = record.DecodeVector(i.vector)
	if err := im.check(i.record); err != nil {
		return fmt.Errorf("an earlier state of record %d: %w", i.record.Number, err)
	}
	im.entries = append(im.entries, stateEntries(i.record, i.lineage, i.state, i.superseded)...)
	im.head.states++
	return nil
}

func (im *importer) loadLink(i *linkItem, t *trace) error {
	if !t.mayHaveLinks || !im.isSeq(i.merge) {
		return badItem("a bad link")
	}
	im.entries = append(im.entries, i.entries(t)...)
	return nil
}
