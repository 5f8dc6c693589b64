package history

import (
	"bytes"
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// MaxItemBytes is the most that an exported item can have.
const MaxItemBytes = record.MaxIDBytes + record.MaxTextBytes + record.MaxMetadataBytes + 4*record.MaxDimension + 128

// An exported item is one of these letters, and then its fields as the journal encodes them. The head comes first, then
// the writes, and a trace comes before its states and links. What only serves to find an item is rebuilt by Import.
const (
	headLetter  = 'h'
	writeLetter = 'w'
	runLetter   = 'r'
	markLetter  = 'm'
	traceLetter = 't'
	stateLetter = 's'
	linkLetter  = 'l'
)

type headItem struct{ last, dropped, expired, lastExpiry int64 }

func (i *headItem) fields(c *codec) { c.numbers(&i.last, &i.dropped, &i.expired, &i.lastExpiry) }

type writeItem struct{ write }

func (i *writeItem) fields(c *codec) {
	c.numbers(&i.seq)
	i.write.fields(c)
}

type markItem struct {
	run     hash
	lineage int64
	mark
}

func (i *markItem) fields(c *codec) {
	i.run.fields(c)
	c.numbers(&i.lineage)
	i.mark.fields(c)
}

type stateItem struct {
	lineage, state, superseded int64
	record                     record.Record
	vector                     []byte
}

func (i *stateItem) fields(c *codec) {
	c.kind(&i.record.Kind)
	c.numbers(&i.lineage, &i.state, &i.superseded, &i.record.Number)
	c.strings(&i.record.ID, &i.record.Text)
	c.bytes(&i.record.Metadata)
	c.bytes(&i.vector)
}

type linkItem struct {
	key hash
	link
}

func (i *linkItem) fields(c *codec) {
	i.key.fields(c)
	i.link.fields(c)
}

// Export visits the history as items for Import, but for the states that are past their time. A store that has
// never had a listed write has none. The items go with the records of the same version, under the same numbers.
func (v View) Export(ctx context.Context, visit func(item []byte) error) error {
	h, err := readHead(ctx, v.Journal)
	if err != nil || h == (head{}) {
		return err
	}
	x := exporter{v, visit}
	if err := x.emit(headLetter, &headItem{h.last, h.dropped, h.expired, h.lastExpiry}); err != nil {
		return err
	}
	err = scan(ctx, v.Journal, writes().all(), func(entry store.Entry) error {
		w, err := decodeWrite(entry)
		if err != nil {
			return err
		}
		return x.emit(writeLetter, &writeItem{*w})
	})
	if err != nil {
		return err
	}
	if err := scan(ctx, v.Journal, runsData().all(), x.emitRunData); err != nil {
		return err
	}
	err = scanValues(ctx, v.Journal, traces().all(), func(t *trace) error { return x.emit(traceLetter, t) })
	if err != nil {
		return err
	}
	err = scanPages(ctx, v.Journal, states().all(), func(page []store.Entry) error { return x.emitStates(ctx, page) })
	if err != nil {
		return err
	}
	return scan(ctx, v.Journal, parties().all(), x.emitLink)
}

type exporter struct {
	View
	visit func([]byte) error
}

func (x exporter) emit(letter byte, item value) error {
	c := codec{data: []byte{letter}}
	item.fields(&c)
	return x.visit(c.data)
}

func (x exporter) emitRunData(entry store.Entry) error {
	var run hash
	copy(run[:], entry.Key[1:])
	item := markItem{run: run, lineage: lastNumberIn(entry.Key)}
	switch {
	case bytes.Equal(entry.Key, runKey(run)):
		return x.visit(slices.Concat([]byte{runLetter}, entry.Value))
	case !bytes.Equal(entry.Key, markKey(run, item.lineage)):
		return nil
	}
	if err := decode(entry.Value, &item.mark); err != nil {
		return err
	}
	return x.emit(markLetter, &item)
}

func (x exporter) emitStates(ctx context.Context, page []store.Entry) error {
	var current []*kept
	for _, entry := range page {
		k := new(kept)
		if err := decode(entry.Value, k); err != nil {
			return err
		}
		if k.superseded > x.cutoffs().states {
			current = append(current, k)
		}
	}
	return visitBodies(ctx, x.Journal, current, func(k *kept, whole record.Record) error {
		vector := record.EncodeVector(whole.Vector)
		return x.emit(stateLetter, &stateItem{k.lineage, k.state, k.superseded, whole, vector})
	})
}

// emitLink takes an entry that lists a party to a merge.
func (x exporter) emitLink(entry store.Entry) error {
	const roleFromEnd = 1 + 8
	if len(entry.Key) != len(partiesTo(0, source).number(0)) {
		return errUnreadable
	}
	var item linkItem
	item.merge, item.role = numberAt(entry.Key, 8+roleFromEnd), role(entry.Key[len(entry.Key)-roleFromEnd])
	copy(item.key[:], entry.Value)
	return x.emit(linkLetter, &item)
}
