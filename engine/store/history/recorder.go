package history

import (
	"cmp"
	"context"
	"math"
	"slices"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// fullWrite is the number of spans at which a batch goes on in another write, so that no entry is large.
const fullWrite = 1000

// Recorder writes one batch's history, inside its commit. A back end calls Record for each of the batch's Parts, even
// if the plan is empty, and then Finish. After an error it must roll back. Batches that share a transaction each
// have a Recorder, one after the other.
type Recorder struct {
	journal store.Journal
	batch   store.Batch
	mode    store.HistoryMode
	// editor is nil until the first read, and tally is nil if no run counts the batch.
	editor *editor
	tally  *tally
	// write is the one that is being filled, or nil. firstSeq is that of the batch's first, and names its merge.
	write    *write
	firstSeq int64
	// hasSources means that the batch has removed records, which count as merged into those that it writes.
	hasSources bool
	// hasUnkept means that it has superseded a state without keeping it.
	hasUnkept bool
}

// Outcome takes the place of the last plan's Totals and Result. If the journal has changed, they have the new version.
type Outcome struct {
	Effect
	Totals store.Totals
	Result store.Result
}

// change is what a batch does to one record. A number is 0 where the record is absent.
type change struct {
	key                  record.Key
	oldNumber, newNumber int64
	// isPatch means that the text stays.
	isPatch bool
	// trace is nil if the record has none.
	trace *trace
}

// NewRecorder takes the whole batch. It does no I/O.
func NewRecorder(journal store.Journal, batch store.Batch) *Recorder {
	r := &Recorder{journal: journal, batch: batch, mode: store.SkipRevert}
	if batch.Origin != nil {
		r.mode = batch.Origin.History
	}
	return r
}

// FirstKeys returns the journal keys that a small batch reads first. A plain add reads no others, and scans nothing.
func FirstKeys(batch store.Batch) [][]byte {
	const small = 64
	keys := openingKeys(batch)
	if batch.KeyCount() <= small {
		for k := range batch.Keys() {
			keys = append(keys, traceKey(hashOfKey(k)))
		}
	}
	return keys
}

func openingKeys(batch store.Batch) [][]byte {
	if origin := batch.Origin; origin != nil && origin.Run.ID != "" && origin.History != store.SkipRevert {
		return [][]byte{headKey(), runKey(hashOf(origin.Run.ID))}
	}
	return [][]byte{headKey()}
}

// open reads the head and the run, the first time that it is called.
func (r *Recorder) open(ctx context.Context) error {
	if r.editor != nil {
		return nil
	}
	found, err := r.journal.Get(ctx, openingKeys(r.batch))
	if err != nil {
		return err
	}
	var h head
	if found[0] != nil {
		if err := decode(found[0], &h); err != nil {
			return err
		}
	}
	r.editor = newEditor(r.journal, h)
	if len(found) == 1 {
		return nil
	}
	var stored *run
	if found[1] != nil {
		stored = new(run)
		err = decode(found[1], stored)
	}
	r.tally = newTally(r.editor, r.batch, stored)
	return err
}

// Record must come before the back end writes the plan, since it fetches the records that the plan supersedes.
// It returns store.ErrConflict if the batch is a revert, and a write has changed what it was planned from.
func (r *Recorder) Record(ctx context.Context, part store.Batch, plan store.Plan) error {
	if err := r.open(ctx); err != nil {
		return err
	}
	if r.batch.Revert != nil && len(plan.Deletes) != len(part.Deletes) {
		return store.ErrConflict
	}
	// With no writes there is nothing to erase, and no revert that must learn of an unlisted change.
	if r.batch.Origin == nil && r.editor.head.writes == 0 {
		return nil
	}
	if err := r.apply(ctx, deletions(plan)); err != nil {
		return err
	}
	if r.mode != store.KeepOld && len(plan.Deletes) != len(part.Deletes) {
		// The others may be in history alone.
		if err := eraseKeys(ctx, r.editor, part.Deletes, func(*trace) bool { return true }); err != nil {
			return err
		}
	}
	if err := eraseKeys(ctx, r.editor, part.Purges, func(t *trace) bool { return t.state == absent }); err != nil {
		return err
	}
	if r.batch.Origin == nil {
		plan.Patches = nil // these are touches
	}
	return r.apply(ctx, updates(plan))
}

func deletions(plan store.Plan) []change {
	changes := make([]change, len(plan.Deletes))
	for i, number := range plan.Deletes {
		changes[i] = change{key: plan.DeletedKeys[i], oldNumber: number}
	}
	return changes
}

// updates returns one change for each record that a plan puts or patches, however often it does.
func updates(plan store.Plan) []change {
	changes := make([]change, 0, len(plan.Puts)+len(plan.Patches))
	seen := make(map[int64]bool, cap(changes))
	add := func(c change) {
		if !seen[c.newNumber] {
			seen[c.newNumber] = true
			changes = append(changes, c)
		}
	}
	for i := range plan.Puts {
		put := &plan.Puts[i]
		c := change{key: put.Key, newNumber: put.Number}
		if put.Replaces {
			c.oldNumber = put.Number
		}
		add(c)
	}
	for _, patch := range plan.Patches {
		add(change{key: patch.Key, oldNumber: patch.Number, newNumber: patch.Number, isPatch: true})
	}
	return changes
}

// apply records changes to different records.
func (r *Recorder) apply(ctx context.Context, changes []change) error {
	for part := range slices.Chunk(changes, pageEntries) {
		if err := r.readTraces(ctx, part); err != nil {
			return err
		}
		if err := r.applyTraced(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (r *Recorder) readTraces(ctx context.Context, changes []change) error {
	if r.editor.head.traces == 0 {
		return nil
	}
	found, err := getEach[trace](ctx, r.editor, changes, func(c change) key { return traceKey(hashOfKey(c.key)) })
	for i, t := range found {
		changes[i].trace = t
	}
	return err
}

// applyTraced is apply for a page of changes whose traces have been read.
func (r *Recorder) applyTraced(ctx context.Context, changes []change) error {
	if err := r.checkRevert(ctx, changes); err != nil {
		return err
	}
	if err := r.eraseOld(ctx, changes); err != nil {
		return err
	}
	r.beginWrite()
	if err := r.keepOld(ctx, changes); err != nil {
		return err
	}
	spans := make([]span, 0, len(changes))
	for _, c := range changes {
		s, err := r.advance(ctx, c)
		if err != nil {
			return err
		}
		if s.isTraced || r.batch.Origin != nil {
			spans = append(spans, s)
			r.write.add(s)
		}
	}
	if r.tally != nil {
		if err := r.tally.count(ctx, spans, r.write.seq); err != nil {
			return err
		}
	}
	if len(r.write.spans) >= fullWrite {
		r.endWrite()
	}
	return r.editor.flushIfLarge(ctx)
}

// before returns the record's lineage, and its state before the change.
func (c change) before() (lineage, state int64) {
	switch {
	case c.trace != nil:
		return c.trace.lineage, c.trace.state
	case c.oldNumber != 0:
		return c.oldNumber, first
	}
	return c.newNumber, absent
}

// isOutOfStep means that the trace is not of the stored record. Only an import or a missed commit can leave one so.
func (c change) isOutOfStep() bool { return c.trace != nil && c.trace.liveNumber() != c.oldNumber }

// checkRevert checks that the records are as they were planned, and drops the kept states that become live again.
func (r *Recorder) checkRevert(ctx context.Context, changes []change) error {
	if r.batch.Revert == nil {
		return nil
	}
	var restored []stateRef
	for _, c := range changes {
		step := r.batch.Revert.Steps[c.key]
		if lineage, state := c.before(); lineage != step.Lineage || state != step.From || c.isOutOfStep() {
			return store.ErrConflict
		}
		if step.To != absent {
			restored = append(restored, stateRef{step.Lineage, step.To})
		}
	}
	found, err := getEach[kept](ctx, r.editor, restored, stateRef.key)
	for _, k := range found {
		if k == nil {
			return store.ErrConflict
		}
		r.editor.removeState(k)
	}
	return err
}

// eraseOld erases the history of the records that are changed on purpose.
func (r *Recorder) eraseOld(ctx context.Context, changes []change) error {
	var roots []*trace
	for _, c := range changes {
		if c.isOutOfStep() || (c.trace != nil && c.oldNumber != 0 && r.mode != store.KeepOld) {
			roots = append(roots, c.trace)
		}
	}
	if len(roots) == 0 {
		return nil
	}
	x, err := erase(ctx, r.editor, roots)
	if err != nil {
		return err
	}
	for i := range changes {
		c := &changes[i]
		if c.trace != nil && x.traces[c.trace.key] != nil {
			c.trace = x.traces[c.trace.key]
		}
		if c.isOutOfStep() {
			if err := r.editor.removeTrace(ctx, c.trace); err != nil {
				return err
			}
			c.trace = nil
		}
	}
	return nil
}

// keeps reports whether the state before a change is kept.
func (r *Recorder) keeps(c change) bool {
	return r.batch.KeepsStates() && c.oldNumber != 0 && (c.trace == nil || !c.trace.holdsErased)
}

func (r *Recorder) keepOld(ctx context.Context, changes []change) error {
	var numbers []int64
	byNumber := map[int64]change{}
	for _, c := range changes {
		if r.keeps(c) {
			numbers = append(numbers, c.oldNumber)
			byNumber[c.oldNumber] = c
		} else if c.oldNumber != 0 {
			r.hasUnkept = true
		}
	}
	return fetchEach(ctx, r.editor, numbers, true, func(old record.Record) error {
		lineage, state := byNumber[old.Number].before()
		r.editor.add(stateEntries(old, lineage, state, r.write.seq)...)
		r.editor.head.states++
		return r.editor.flushIfLarge(ctx)
	})
}

// advance takes a record's lineage to its next state.
func (r *Recorder) advance(ctx context.Context, c change) (span, error) {
	s := span{kind: c.key.Kind, count: 1}
	s.lineage, s.before = c.before()
	switch {
	case c.newNumber == 0 && r.mode != store.KeepOld:
		if c.trace == nil {
			return s, nil
		}
		return s, r.editor.removeTrace(ctx, c.trace)
	case c.oldNumber == 0 && c.trace == nil && !r.hasSources:
		s.after = first
		return s, nil
	case r.batch.Revert != nil:
		s.after = r.batch.Revert.Steps[c.key].To
	case c.newNumber != 0:
		s.after = r.write.seq
	}
	s.isTraced = true
	t := trace{lineage: s.lineage}
	if c.trace == nil {
		t.key = hashOfKey(c.key)
	} else {
		t = *c.trace
	}
	if r.mode != store.KeepOld && c.oldNumber != 0 && !c.isPatch {
		// The old text has been erased wherever it went, and the new one is from no merge.
		if err := r.editor.removeLinks(ctx, &t); err != nil {
			return s, err
		}
		t.mayHaveLinks, t.mayHaveStates = false, false
	}
	t.number, t.state, t.last = max(c.oldNumber, c.newNumber), s.after, r.write.seq
	t.mayHaveStates = t.mayHaveStates || r.keeps(c)
	t.holdsErased = t.holdsErased && c.isPatch
	r.link(c, &t)
	if c.trace == nil {
		r.editor.addTrace(&t)
	} else {
		r.editor.replace(c.trace.entries(), t.entries())
	}
	return s, nil
}

// link makes the record a party to the batch's merge, if it has one. A batch's deletes come before its other changes.
func (r *Recorder) link(c change, t *trace) {
	l := link{merge: r.firstSeq, role: target}
	if c.newNumber == 0 {
		l.role = source
		r.hasSources = r.batch.Revert == nil && r.batch.KeyCount() > len(r.batch.Deletes)
	}
	if r.hasSources {
		t.mayHaveLinks = true
		r.editor.add(l.entries(t)...)
	}
}

func (r *Recorder) beginWrite() {
	if r.write != nil {
		return
	}
	r.write = &write{seq: max(r.editor.head.last, first) + 1, isPassedOver: r.mode == store.SkipRevert}
	if origin := r.batch.Origin; origin != nil {
		r.write.seq, r.write.keyID = max(r.write.seq, seqAt(origin.Time)), origin.KeyID
	}
	if r.firstSeq == 0 {
		r.firstSeq = r.write.seq
	}
}

func (r *Recorder) endWrite() {
	w := r.write
	r.write = nil
	if w == nil || len(w.spans) == 0 {
		return
	}
	if r.tally != nil {
		r.tally.include(w)
	}
	r.editor.add(w.entries()...)
	r.editor.head.last = w.seq
	r.editor.head.writes++
}

// Finish takes the plan of the last part, and the version that was given to the Planner. It reads no records.
func (r *Recorder) Finish(ctx context.Context, last store.Plan, version store.Version) (Outcome, error) {
	if err := r.open(ctx); err != nil {
		return Outcome{}, err
	}
	r.endWrite()
	e, batch := r.editor, r.batch
	outcome := Outcome{Totals: last.Totals, Result: last.Result}
	if !batch.ExpiredAt.IsZero() && last.Result.Deleted > 0 {
		e.head.expired += int64(last.Result.Deleted)
		e.head.lastExpiry = seqAt(batch.ExpiredAt)
	}
	err := eraseRuns(ctx, e, batch.ForgetUser)
	if err == nil && !batch.TrimAt.IsZero() {
		err = trimByAge(ctx, e, cutoffsAt(batch.TrimAt, batch.KeepHistory))
	}
	if err == nil {
		err = r.fitQuota(ctx, last.Totals.Bytes)
	}
	if err != nil {
		return Outcome{}, err
	}
	outcome.Result.Revertible = batch.Revert != nil && batch.KeepHistory > 0 && !r.hasUnkept
	if outcome.Effect, err = e.finish(ctx); outcome.Changed {
		outcome.Totals.Version, outcome.Result.Version = version, version
	}
	return outcome, err
}

// fitQuota trims the journal to what the records leave of the quota.
func (r *Recorder) fitQuota(ctx context.Context, recordBytes int64) error {
	e, room := r.editor, r.batch.Quota.Bytes-recordBytes
	if r.batch.Quota.Bytes == 0 || e.head.bytes <= room {
		return nil
	}
	// Older writes give up a little more than they must, so that the next few saves need not trim.
	const spare = 64
	t := trimmer{editor: e, isEnough: func() bool { return e.head.bytes <= room-room/spare }}
	if err := t.dropWrites(ctx, cmp.Or(r.firstSeq, math.MaxInt64)-1); err != nil || e.head.bytes <= room {
		return err
	}
	r.hasUnkept = r.hasUnkept || r.firstSeq != 0
	return trimToSize(ctx, e, room)
}
