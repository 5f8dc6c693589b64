package history

import (
	"context"
	"slices"
	"time"

	"crewmemory.dev/warm-operator/engine/fair"
	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
	"crewmemory.dev/warm-operator/engine/wire"
)

// The memory that a plan takes for each record that it looks at, and then for each that it changes, besides the
// record's own bytes.
const (
	bytesPerUndo    = 96
	bytesPerStep    = 120
	bytesPerRestore = 160
)

// RevertOptions says what to take back, and within which limits.
type RevertOptions struct {
	// Run is empty for a revert of every write at or after Since.
	Run   string
	Since time.Time
	Force bool
	// Reserve, unless it is nil, is told of the memory that the plan takes as it grows. Its error ends the planning.
	Reserve func(moreBytes int64) error
}

// RevertPlan is a revert that has yet to be committed.
type RevertPlan struct {
	// Batch has Deletes, Puts and Revert. The caller adds an Origin with KeepOld and a run, and KeepHistory, Quota and
	// Idempotency. If the commit returns store.ErrConflict, plan again.
	Batch store.Batch
	// Reply has the counts and the skipped records. Its Revertible takes no account of the quota,
	// and the commit's Result has the last word.
	Reply wire.Reverted
	// SkippedNumbers has the latest number of each of Reply.SkippedRecords, or 0 if it has been erased.
	SkippedNumbers []int64
}

// PlanRevert may return ErrRunNotFound, or record.ErrInvalid if some of the writes since a time are no longer known.
// Each change by those of a run's writes that are no longer known counts as skipped, and is not listed.
func (v View) PlanRevert(ctx context.Context, options RevertOptions) (RevertPlan, error) {
	p := revertPlanner{view: v, options: options, places: map[int64]int{}}
	steps := map[record.Key]store.RevertStep{}
	p.plan.Batch.Revert = &store.Revert{Run: options.Run, Since: options.Since, Steps: steps}
	p.plan.Reply = wire.Reverted{SkippedRecords: []wire.SkippedRecord{}, Revertible: v.Keep > 0}
	gather := p.gatherSince
	if options.Run != "" {
		gather = p.gatherRun
	}
	if err := gather(ctx); err != nil {
		return RevertPlan{}, err
	}
	p.places = nil
	for undos := range slices.Chunk(p.undos, pageEntries) {
		if err := p.decide(ctx, undos); err != nil {
			return RevertPlan{}, err
		}
	}
	return p.plan, nil
}

// undo is what the reverted writes, taken together, did to one lineage.
type undo struct {
	lineage, before, after int64
	kind                   record.Kind
	// isInterleaved means that another write changed the record between two of them.
	isInterleaved bool
}

// revertPlanner first gathers an undo for each record from the writes, and then decides what to do with each.
type revertPlanner struct {
	view    View
	options RevertOptions
	undos   []undo
	// places has the index in undos of each lineage.
	places map[int64]int
	plan   RevertPlan
}

func (p *revertPlanner) reserve(bytes int64) error {
	if p.options.Reserve == nil || bytes == 0 {
		return nil
	}
	return p.options.Reserve(bytes)
}

func (p *revertPlanner) gatherRun(ctx context.Context) error {
	r, err := p.view.readRun(ctx, p.options.Run)
	if err != nil {
		return err
	}
	p.plan.Reply.Skipped = r.lost
	return p.view.visitWrites(ctx, p.options.Run, cursor{}, func(w *write) error {
		if w.seq <= p.view.cutoffs().writes {
			p.plan.Reply.Skipped += w.changeCount()
			return nil
		}
		return p.gather(ctx, w)
	})
}

func (p *revertPlanner) gatherSince(ctx context.Context) error {
	since := seqAt(p.options.Since)
	if err := p.checkSince(ctx, since); err != nil {
		return err
	}
	keys := writes().all()
	keys.From = writeKey(since)
	return scan(ctx, p.view.Journal, keys, func(entry store.Entry) error {
		w, err := decodeWrite(entry)
		if err != nil || w.isPassedOver {
			return err
		}
		return p.gather(ctx, w)
	})
}

// checkSince refuses a revert that would leave out some of its writes, since they have gone or are past their time.
func (p *revertPlanner) checkSince(ctx context.Context, since int64) error {
	h, err := readHead(ctx, p.view.Journal)
	if err != nil {
		return err
	}
	expired := oldest(writes, p.view.cutoffs().writes)
	expired.Reverse = true
	newest, err := firstIn(ctx, p.view.Journal, expired)
	if lost := max(h.dropped, lastNumberIn(newest.Key)); err == nil && lost > 0 && since <= lost {
		earliest := timeOf(lost).Truncate(time.Microsecond).Add(time.Microsecond)
		return record.Invalidf("history does not go back that far; the earliest time to revert to is %s",
			earliest.Format(time.RFC3339Nano))
	}
	return err
}

func (p *revertPlanner) gather(ctx context.Context, w *write) error {
	for _, s := range w.spans {
		known := len(p.undos)
		for lineage := s.lineage; lineage < s.lineage+s.count; lineage++ {
			place, isKnown := p.places[lineage]
			switch {
			case isKnown:
				u := &p.undos[place]
				u.isInterleaved = u.isInterleaved || u.after != s.before
				u.after = s.after
			case s.isErasure():
				// The lineage has ended, so a mass delete need take no memory.
				p.skip(wire.SkippedRecord{Kind: kindName(s.kind), Reason: wire.SkippedNotKept}, 0)
			default:
				p.places[lineage] = len(p.undos)
				p.undos = append(p.undos, undo{lineage: lineage, before: s.before, after: s.after, kind: s.kind})
			}
		}
		if err := p.reserve(int64(len(p.undos)-known) * bytesPerUndo); err != nil {
			return err
		}
		if err := fair.Yield(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *revertPlanner) decide(ctx context.Context, undos []undo) error {
	lineages := make([]int64, len(undos))
	for i, u := range undos {
		lineages[i] = u.lineage
	}
	present, err := p.view.readPresent(ctx, lineages, func(stateRef, record.Record) {})
	if err != nil {
		return err
	}
	var wanted []stateRef
	for _, u := range undos {
		if now := present[u.lineage]; now.state != u.before && !p.isBlocked(u, now) {
			wanted = append(wanted, stateRef{u.lineage, u.before})
		}
	}
	isMergedAway, err := p.findMergedAway(ctx, undos, present)
	if err != nil {
		return err
	}
	isRestored := map[int64]bool{}
	err = p.view.readKept(ctx, wanted, func(ref stateRef, old record.Record) error {
		isRestored[ref.lineage] = true
		return p.restore(ref, present[ref.lineage], old)
	})
	for _, u := range undos {
		if err != nil {
			return err
		}
		switch now := present[u.lineage]; {
		case isMergedAway[u.lineage]:
			err = p.leave(ctx, u, now, wire.SkippedChanged)
		case now.state == u.before || isRestored[u.lineage]:
		case p.isBlocked(u, now):
			err = p.leave(ctx, u, now, wire.SkippedChanged)
		case u.before == absent:
			err = p.remove(u, now)
		default:
			err = p.leave(ctx, u, now, wire.SkippedNotKept)
		}
	}
	if err != nil {
		return err
	}
	return fair.Yield(ctx)
}

// findMergedAway finds the records that the writes added, and that another write has since merged into others.
// They are absent, as the revert would leave them. But their text lives on, so the revert must report them.
func (p *revertPlanner) findMergedAway(
	ctx context.Context, undos []undo, present map[int64]*lineageNow,
) (map[int64]bool, error) {
	var gone []*trace
	for _, u := range undos {
		now := present[u.lineage]
		if u.before == absent && u.after != absent && now.state == absent && p.isBlocked(u, now) {
			gone = append(gone, now.trace)
		}
	}
	asLastSource := func(t *trace) key { return linkKey(t.lineage, t.last, source) }
	links, err := getEach[link](ctx, p.view.Journal, gone, asLastSource)
	isMergedAway := map[int64]bool{}
	for i, l := range links {
		isMergedAway[gone[i].lineage] = l != nil
	}
	return isMergedAway, err
}

// isBlocked reports whether another write has changed the record, and the revert must leave it for that.
func (p *revertPlanner) isBlocked(u undo, now *lineageNow) bool {
	return !p.options.Force && now.trace != nil && (u.isInterleaved || now.state != u.after)
}

func (p *revertPlanner) restore(ref stateRef, now *lineageNow, old record.Record) error {
	if now.state == absent {
		p.plan.Reply.Added++
	} else {
		p.plan.Reply.Changed++
	}
	old.Number = 0
	p.plan.Batch.Puts = append(p.plan.Batch.Puts, old)
	p.addStep(old.Key, ref, now)
	return p.reserve(bytesPerStep + bytesPerRestore + old.Size())
}

func (p *revertPlanner) remove(u undo, now *lineageNow) error {
	p.plan.Reply.Removed++
	p.plan.Batch.Deletes = append(p.plan.Batch.Deletes, now.key)
	p.addStep(now.key, stateRef{u.lineage, absent}, now)
	return p.reserve(bytesPerStep + int64(len(now.key.ID)))
}

func (p *revertPlanner) addStep(key record.Key, to stateRef, now *lineageNow) {
	p.plan.Batch.Revert.Steps[key] = store.RevertStep{Lineage: to.lineage, From: now.state, To: to.state}
	if now.trace != nil && now.trace.holdsErased {
		p.plan.Reply.Revertible = false
	}
}

// leave skips a record. It looks up who the record is only if the reply has room to list it.
func (p *revertPlanner) leave(ctx context.Context, u undo, now *lineageNow, reason string) (err error) {
	skipped := wire.SkippedRecord{Kind: kindName(u.kind), Reason: reason}
	var number int64
	if len(p.plan.Reply.SkippedRecords) < wire.MaxPage {
		if skipped.ID, number, err = p.view.identify(ctx, now); err != nil {
			return err
		}
		switch {
		case skipped.ID == "" && u.before != absent:
			skipped.Reason = wire.SkippedNotKept // nothing is left of it, so force would not help
		case reason == wire.SkippedChanged:
			skipped.Run, err = p.otherRun(ctx, now.trace.last)
		}
	}
	p.skip(skipped, number)
	return err
}

func (p *revertPlanner) skip(skipped wire.SkippedRecord, number int64) {
	reply := &p.plan.Reply
	reply.Skipped++
	if len(reply.SkippedRecords) < wire.MaxPage {
		reply.SkippedRecords = append(reply.SkippedRecords, skipped)
		p.plan.SkippedNumbers = append(p.plan.SkippedNumbers, number)
	}
}

// otherRun returns the id of a write's run, unless it has none, or is the one to revert.
func (p *revertPlanner) otherRun(ctx context.Context, seq int64) (string, error) {
	w, err := get[write](ctx, p.view.Journal, writeKey(seq))
	if w == nil || !w.hasRun() {
		return "", err
	}
	r, err := get[run](ctx, p.view.Journal, runKey(w.run))
	if r == nil || r.label.ID == p.options.Run {
		return "", err
	}
	return r.label.ID, nil
}
