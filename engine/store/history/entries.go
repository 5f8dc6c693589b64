package history

import (
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// The states that no write has made. Every other state is a seq, and higher than these.
const (
	absent int64 = 0
	first  int64 = 1
)

// head has the journal's counters. It is zero in a store with no journal.
type head struct {
	// last is the seq of the newest write that there has been, and dropped that of the newest one that has gone.
	last, dropped          int64
	bytes                  int64
	writes, traces, states int64
	expired, lastExpiry    int64
}

func (h *head) fields(c *codec) {
	c.numbers(&h.last, &h.dropped, &h.bytes, &h.writes, &h.traces, &h.states, &h.expired, &h.lastExpiry)
}

func (h *hash) fields(c *codec) { c.fixed(h[:]) }

// write is what one batch did. A large batch has several.
type write struct {
	seq   int64
	keyID string
	run   hash
	// highest is its run's highest after this write. It is in the key that lists the write under the run.
	highest int64
	// isPassedOver means that no revert takes it back.
	isPassedOver bool
	spans        []span
}

// span is the same change to lineages with consecutive numbers.
type span struct {
	kind           record.Kind
	lineage, count int64
	before, after  int64
	// isTraced means that the write left a trace, and that count is 1. Any other span is plain adds or erasures.
	isTraced bool
}

// maxSpan bounds a span's count, and so the work that a few bytes of an import can stand for.
const maxSpan = 4096

func (w *write) fields(c *codec) {
	hasRun := w.hasRun()
	c.flags(&hasRun, &w.isPassedOver)
	c.strings(&w.keyID)
	if hasRun {
		w.run.fields(c)
		c.numbers(&w.highest)
	}
	spanFields(c, &w.spans)
}

// spanFields stores each lineage as its distance from the one before, which is small in a mass delete.
func spanFields(c *codec, spans *[]span) {
	if length := c.length(len(*spans)); c.isDecoding {
		*spans = make([]span, length)
	}
	var previous int64
	for i := range *spans {
		s := &(*spans)[i]
		distance := s.lineage - previous
		c.kind(&s.kind)
		c.flags(&s.isTraced)
		c.numbers(&distance, &s.count, &s.before, &s.after)
		s.lineage = previous + distance
		previous = s.lineage
	}
}

func (w *write) hasRun() bool { return w.run != hash{} }

// add appends a span of one, or lengthens the last.
func (w *write) add(s span) {
	if len(w.spans) > 0 && !s.isTraced {
		last := &w.spans[len(w.spans)-1]
		next := *last
		next.lineage, next.count = last.lineage+last.count, 1
		if s == next && last.count < maxSpan {
			last.count++
			return
		}
	}
	w.spans = append(w.spans, s)
}

func (w *write) changeCount() (count int64) {
	for _, s := range w.spans {
		count += s.count
	}
	return count
}

// entries returns the write, and what lists it under its run.
func (w *write) entries() []store.Entry {
	entries := []store.Entry{{Key: writeKey(w.seq), Value: encode(w)}}
	if !w.hasRun() {
		return entries
	}
	var m member
	for _, s := range w.spans {
		if s.isPlainAdd() {
			m.adds = append(m.adds, s)
		}
	}
	return append(entries, store.Entry{Key: memberKey(w.run, w.highest, w.seq), Value: encode(&m)})
}

func decodeWrite(entry store.Entry) (*write, error) {
	w := &write{seq: lastNumberIn(entry.Key)}
	return w, decode(entry.Value, w)
}

func (s span) isPlainAdd() bool { return !s.isTraced && s.before == absent }
func (s span) isErasure() bool  { return !s.isTraced && s.after == absent }

// member lists a write under its run. The keys are in order of both seq and number, so one seek tells whether the run
// has added a number.
type member struct{ adds []span }

func (m *member) fields(c *codec) { spanFields(c, &m.adds) }

// run is the writes that had one id.
type run struct {
	label store.RunLabel
	keyID string
	// started and last are the seqs of its first and latest writes.
	started, last           int64
	added, changed, removed int64
	// lost counts the changes of its writes that have been dropped.
	lost int64
	// lowest and highest bound the numbers of its plain adds.
	lowest, highest int64
	hasMarks        bool
	// If isRevert, it took back revertsRun, or if that is empty, the writes from revertsSince on.
	isRevert     bool
	revertsRun   string
	revertsSince int64
}

func (r *run) fields(c *codec) {
	c.flags(&r.hasMarks, &r.isRevert)
	c.strings(&r.label.ID, &r.label.Name, &r.label.User, &r.label.UserDigest, &r.keyID, &r.revertsRun)
	c.numbers(&r.started, &r.last, &r.added, &r.changed, &r.removed, &r.lost, &r.lowest, &r.highest, &r.revertsSince)
}

func (r *run) entry() store.Entry {
	return store.Entry{Key: runKey(hashOf(r.label.ID)), Value: encode(r)}
}

// listings returns the entries that list the run, which never change.
func (r *run) listings() []store.Entry {
	h := hashOf(r.label.ID)
	entries := []store.Entry{{Key: runList().number(r.started), Value: h[:]}}
	if r.label.UserDigest != "" {
		entries = append(entries, store.Entry{Key: runsOf(r.label.UserDigest).number(r.started), Value: h[:]})
	}
	return entries
}

// count adds n to the count that a mark belongs in. A record that the run both added and removed is in none.
func (r *run) count(m mark, n int64) {
	switch {
	case m.existed && m.exists:
		r.changed += n
	case m.existed:
		r.removed += n
	case m.exists:
		r.added += n
	}
}

// mark says whether a record existed before a run's first write to it, and after its latest, which had this seq.
type mark struct {
	existed, exists bool
	seq             int64
}

func (m *mark) fields(c *codec) {
	c.flags(&m.existed, &m.exists)
	c.numbers(&m.seq)
}

func (m *mark) entry(run hash, lineage int64) store.Entry {
	return store.Entry{Key: markKey(run, lineage), Value: encode(m)}
}

// trace is the present state of a lineage.
type trace struct {
	key hash
	// number is the latest that the record has had, and last the seq of the latest write to it.
	lineage, number, state, last int64
	// mayHaveStates and mayHaveLinks spare scans that would find nothing.
	mayHaveStates, mayHaveLinks bool
	// holdsErased means that the live state may hold the text of an erased record, and so must not be kept.
	holdsErased bool
}

func (t *trace) fields(c *codec) {
	c.flags(&t.mayHaveStates, &t.mayHaveLinks, &t.holdsErased)
	t.key.fields(c)
	c.numbers(&t.lineage, &t.number, &t.state, &t.last)
}

// liveNumber is 0 if the record is absent.
func (t *trace) liveNumber() int64 {
	if t.state == absent {
		return 0
	}
	return t.number
}

// entries returns the trace, and what finds it by number.
func (t *trace) entries() []store.Entry {
	h := t.key
	entries := []store.Entry{{Key: traceKey(h), Value: encode(t)}, {Key: numberKey(t.lineage), Value: h[:]}}
	if t.number != t.lineage {
		entries = append(entries, store.Entry{Key: numberKey(t.number), Value: h[:]})
	}
	return entries
}

// stateRef names one state of one record.
type stateRef struct{ lineage, state int64 }

func (ref stateRef) key() key { return stateKey(ref.lineage, ref.state) }

// kept is an earlier state of a record, but for its body. A delete by filter may read all of these.
type kept struct {
	lineage, state int64
	// superseded is the seq of the write that kept it.
	superseded int64
	key        record.Key
	number     int64
	metadata   []byte
	// bodySize is the Size of the body's entry, so that it can be dropped unread.
	bodySize int64
}

func (k *kept) fields(c *codec) {
	c.kind(&k.key.Kind)
	c.numbers(&k.lineage, &k.state, &k.superseded, &k.number, &k.bodySize)
	c.strings(&k.key.ID)
	c.bytes(&k.metadata)
}

func (k *kept) entry() store.Entry {
	return store.Entry{Key: stateKey(k.lineage, k.state), Value: encode(k)}
}

// record returns the state with no text or vector.
func (k *kept) record() record.Record {
	return record.Record{Key: k.key, Number: k.number, Metadata: k.metadata}
}

// body is the large part of a kept state.
type body struct {
	state  int64
	text   string
	vector []byte
}

func (b *body) fields(c *codec) {
	c.numbers(&b.state)
	c.strings(&b.text)
	c.bytes(&b.vector)
}

// stateEntries returns the entries that keep a record as a state of a lineage.
func stateEntries(r record.Record, lineage, state, superseded int64) []store.Entry {
	b := body{state: state, text: r.Text, vector: record.EncodeVector(r.Vector)}
	bodyEntry := store.Entry{Key: bodyKey(superseded, lineage), Value: encode(&b)}
	k := kept{
		lineage: lineage, state: state, superseded: superseded,
		key: r.Key, number: r.Number, metadata: r.Metadata, bodySize: bodyEntry.Size(),
	}
	return append(k.listings(), k.entry(), bodyEntry)
}

// role is the part that a record has in a merge.
type role byte

const (
	source role = 's'
	target role = 't'
)

// link joins a record to a merge. Records are not linked in pairs, since a batch may have thousands of each role.
type link struct {
	merge int64
	role  role
}

func (l *link) fields(c *codec) {
	isTarget := l.role == target
	c.flags(&isTarget)
	c.numbers(&l.merge)
	l.role = source
	if isTarget {
		l.role = target
	}
}

func (l *link) entries(t *trace) []store.Entry {
	h := t.key
	return []store.Entry{
		{Key: linkKey(t.lineage, l.merge, l.role), Value: encode(l)},
		{Key: partiesTo(l.merge, l.role).number(t.lineage), Value: h[:]},
	}
}
