package history

import (
	"bytes"
	"context"
	"slices"

	"crewmemory.dev/warm-operator/engine/record"
	"crewmemory.dev/warm-operator/engine/store"
)

// Erase is for a replaced store, whose records with these keys the caller deletes. It erases their history, and
// the runs of the user with this digest, unless that is empty. It reads no records, and needs no plan.
func Erase(ctx context.Context, journal store.Journal, keys []record.Key, user string) (Effect, error) {
	return edit(ctx, journal, func(e *editor) error {
		if err := eraseKeys(ctx, e, keys, func(*trace) bool { return true }); err != nil {
			return err
		}
		return eraseRuns(ctx, e, user)
	})
}

// CountErased returns how many kept states a batch would erase if it deleted or purged these keys.
func CountErased(ctx context.Context, journal store.JournalReader, keys []record.Key) (count int64, err error) {
	if h, err := readHead(ctx, journal); err != nil || h.states == 0 {
		return 0, err
	}
	roots, err := tracesOfKeys(ctx, journal, keys)
	if err != nil {
		return 0, err
	}
	x, err := findErasure(ctx, journal, present(roots))
	if err != nil {
		return 0, err
	}
	err = x.visitStates(ctx, func(*kept) { count++ })
	return count, err
}

// eraseKeys erases the history of these keys, and ends the lineages that are gone.
func eraseKeys(ctx context.Context, e *editor, keys []record.Key, isGone func(*trace) bool) error {
	for part := range slices.Chunk(keys, pageEntries) {
		if e.head.traces == 0 {
			return nil
		}
		roots, err := tracesOfKeys(ctx, e, part)
		if err != nil {
			return err
		}
		x, err := erase(ctx, e, present(roots))
		if err != nil {
			return err
		}
		for _, t := range x.roots {
			if isGone(t) {
				if err := e.removeTrace(ctx, t); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// erase drops the kept states that may hold the text of the roots. It updates the roots, but may leave any other
// trace that the caller has read out of date.
func erase(ctx context.Context, e *editor, roots []*trace) (*erasure, error) {
	x, err := findErasure(ctx, e, roots)
	if err != nil {
		return nil, err
	}
	if err := x.visitStates(ctx, e.removeState); err != nil {
		return nil, err
	}
	for h, since := range x.mergedInto {
		if t := x.traces[h]; t.state >= since {
			e.updateTrace(t, func() { t.holdsErased = true })
		}
	}
	return x, nil
}

// erasure is how far the text of some lineages may have spread. The package comment has the rule.
type erasure struct {
	journal store.JournalReader
	// roots has no repeats. traces has them, and all that is reached from them.
	roots  []*trace
	traces map[hash]*trace
	// whole has the roots and all that was merged into them.
	whole map[hash]bool
	// mergedInto has the lineages that a root's text may have gone into, with the first merge that took it there.
	mergedInto map[hash]int64
	// followed has each merge whose parties in a role have been read.
	followed map[link]bool
}

func findErasure(ctx context.Context, journal store.JournalReader, roots []*trace) (*erasure, error) {
	x := &erasure{
		journal: journal, traces: map[hash]*trace{},
		whole: map[hash]bool{}, mergedInto: map[hash]int64{}, followed: map[link]bool{},
	}
	for _, t := range roots {
		if !x.whole[t.key] {
			x.roots = append(x.roots, t)
			x.traces[t.key], x.whole[t.key] = t, true
		}
	}
	if err := x.walkToSources(ctx); err != nil {
		return nil, err
	}
	return x, x.walkToTargets(ctx)
}

func (x *erasure) walkToSources(ctx context.Context) error {
	for queue := slices.Clone(x.roots); len(queue) > 0; queue = queue[1:] {
		err := x.follow(ctx, queue[0], source, 0, func(t *trace, _ int64) {
			if !x.whole[t.key] {
				x.whole[t.key] = true
				queue = append(queue, t)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// walkToTargets follows only merges that came after the text had reached their source.
func (x *erasure) walkToTargets(ctx context.Context) error {
	type step struct {
		from  *trace
		since int64
	}
	var queue []step
	for _, t := range x.roots {
		queue = append(queue, step{from: t})
	}
	for ; len(queue) > 0; queue = queue[1:] {
		err := x.follow(ctx, queue[0].from, target, queue[0].since, func(t *trace, merge int64) {
			if since, isKnown := x.mergedInto[t.key]; !isKnown || merge < since {
				x.mergedInto[t.key] = merge
				queue = append(queue, step{t, merge})
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// follow visits the parties in a role to the merges, from a seq on, in which a trace had the other role.
func (x *erasure) follow(ctx context.Context, from *trace, to role, since int64, visit func(*trace, int64)) error {
	if !from.mayHaveLinks {
		return nil
	}
	return scanValues(ctx, x.journal, linksOf(from.lineage).all(), func(l *link) error {
		if l.role == to || l.merge < since || x.followed[link{l.merge, to}] {
			return nil
		}
		x.followed[link{l.merge, to}] = true
		return scanPages(ctx, x.journal, partiesTo(l.merge, to).all(), func(page []store.Entry) error {
			found, err := getEach[trace](ctx, x.journal, page, func(e store.Entry) key {
				return append(traces(), e.Value...)
			})
			for _, t := range present(found) {
				if x.traces[t.key] == nil {
					x.traces[t.key] = t
				}
				visit(x.traces[t.key], l.merge)
			}
			return err
		})
	})
}

// visitStates visits each kept state that must go.
func (x *erasure) visitStates(ctx context.Context, visit func(*kept)) error {
	var ranges []store.KeyRange
	for h, t := range x.traces {
		if !t.mayHaveStates {
			continue
		}
		keys := statesOf(t.lineage).all()
		if !x.whole[h] {
			keys.From = stateKey(t.lineage, x.mergedInto[h])
		}
		ranges = append(ranges, keys)
	}
	return scanKept(ctx, x.journal, ranges, visit)
}

// eraseRuns erases a user's runs. Their writes stay, in no run, so that a revert since a time still has every write.
func eraseRuns(ctx context.Context, e *editor, user string) error {
	if user == "" || e.head.writes == 0 {
		return nil
	}
	return scanValues(ctx, e, runsOf(user).all(), func(h *hash) error {
		r, err := get[run](ctx, e, runKey(*h))
		if r == nil {
			return err
		}
		e.removeRun(r)
		return scanPages(ctx, e, runData(*h).all(), func(page []store.Entry) error {
			e.remove(page...)
			members := slices.DeleteFunc(slices.Clone(page), func(entry store.Entry) bool {
				return !bytes.HasPrefix(entry.Key, membersOf(*h))
			})
			return visitMembers(ctx, e, members, func(w *write) error {
				e.remove(w.entries()[0])
				w.run = hash{}
				e.add(w.entries()...)
				return nil
			})
		})
	})
}

// visitMembers visits the writes that these entries list under a run.
func visitMembers(
	ctx context.Context, journal store.JournalReader, members []store.Entry, visit func(*write) error,
) error {
	const atOnce = 64
	writeOf := func(member store.Entry) key { return writeKey(lastNumberIn(member.Key)) }
	for part := range slices.Chunk(members, atOnce) {
		found, err := getEach[write](ctx, journal, part, writeOf)
		if err != nil {
			return err
		}
		for i, w := range found {
			if w == nil {
				return errUnreadable
			}
			w.seq = lastNumberIn(part[i].Key)
			if err := visit(w); err != nil {
				return err
			}
		}
	}
	return nil
}
